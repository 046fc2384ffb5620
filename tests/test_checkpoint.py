import errno
import json
import os
import tracemalloc
import zipfile

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces
from kit import ROOT, assert_same_weights, make, python
from probes import Chain, Wander

import tfrl


def rewrite(folder, change):
    """Edits a checkpoint's JSON in place."""
    with zipfile.ZipFile(folder / "agent.zip") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(state := json.loads(entries["state.json"]))
    with zipfile.ZipFile(folder / "agent.zip", "w") as archive:
        for name, data in (entries | {"state.json": json.dumps(state)}).items():
            archive.writestr(name, data)


@pytest.fixture
def saved(tmp_path):
    make("DQN", Chain()).save(tmp_path)
    return tmp_path


def test_resume_in_a_new_process_is_exact(tmp_path):
    straight, paused = (make("DQN", gymnasium.make("CartPole-v1"), jit_compile="auto") for _ in range(2))
    straight.fit(gymnasium.make("CartPole-v1"), 400, verbose=0)
    paused.fit(gymnasium.make("CartPole-v1"), 173, verbose=0)
    paused.save(tmp_path)
    script = "import gymnasium, sys, tfrl; a = tfrl.load(sys.argv[1])\n"
    script += "a.fit(gymnasium.make('CartPole-v1'), 227); a.save(sys.argv[1])"
    python("-c", script, tmp_path, check=True)
    assert_same_weights(straight, tfrl.load(tmp_path))


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_format_version_1_opens_whole(name):
    """Made by `tfrl train NAME CartPole-v1` with the folder's config.toml. Never write these again."""
    folder = ROOT / "tests/fixtures/format-1" / name
    agent, exported = tfrl.load(folder), tfrl.ExportedPolicy(folder / "savedmodel")
    env = gymnasium.make("CartPole-v1")
    assert (agent.steps, agent.updates) == {"dqn": (100, 64), "ppo": (100, 6)}[name]
    np.testing.assert_equal(agent.evaluate(env, 3, seed=0), exported.evaluate(env, 3, seed=0))
    from tfrl.runs.folder import RunFolder

    fresh = getattr(tfrl, name.upper())(
        env.observation_space, env.action_space, **RunFolder(folder).config().agent.to_dict()
    )
    fresh.fit(gymnasium.make("CartPole-v1"), 140, verbose=0)
    agent.fit(env, 40, verbose=0)
    assert_same_weights(fresh, agent, 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.update(format_version=99), "format version 99.*Upgrade"),
        (lambda state: state["settings"].update(hidden_units=[5]), "does not match"),
        (lambda state: state.update({"class": ["os", "system"]}), "holds a system. Import that class"),
        (
            lambda state: state["keywords"].update(
                q_network={"module": "os", "class_name": "function", "config": "getcwd"}
            ),
            "q_network",
        ),
    ],
)
def test_a_mismatched_or_newer_checkpoint_is_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.load(saved)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data.replace(b"0.99", b"0.98")])
def test_a_damaged_checkpoint_is_refused(saved, damage):
    (saved / "agent.zip").write_bytes(damage((saved / "agent.zip").read_bytes()))
    with pytest.raises(tfrl.CheckpointError, match=r"agent\.zip is truncated or damaged"):
        tfrl.load(saved)


def test_a_full_disk_leaves_the_last_checkpoint(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        make("DQN", Chain(), seed=7).save(saved)
    assert tfrl.load(saved).seed == 0
    assert not list(saved.glob("*.partial"))


def test_a_lambda_is_never_run_from_a_checkpoint(tmp_path):
    def network():
        return keras.Sequential([keras.layers.Dense(2), keras.layers.Lambda(lambda values: 2 * values)])

    agent = make("DQN", Chain(), q_network=network())
    agent.save(tmp_path)
    with pytest.raises(tfrl.CheckpointError, match=r"custom_objects=\{'q_network'"):
        tfrl.load(tmp_path)
    assert_same_weights(agent, tfrl.load(tmp_path, {"q_network": network()}))


def test_a_model_that_keras_rebuilds_wrongly_is_noticed(tmp_path):
    class Scaled(keras.Model):
        def __init__(self, scale=1.0, **kwargs):
            super().__init__(**kwargs)
            self.scale, self.dense = scale, keras.layers.Dense(2, kernel_initializer="ones")

        def call(self, observations):
            return self.scale * self.dense(observations)

    make("DQN", Chain(), q_network=Scaled(-1.0)).save(tmp_path)
    with pytest.raises(tfrl.CheckpointError, match=r"other outputs.*get_config"):
        tfrl.load(tmp_path, {"Scaled": Scaled})


def test_a_large_replay_is_saved_and_loaded_without_a_second_copy(tmp_path):
    agent = make("DQN", Wander(spaces.Box(0, 1, (1_000,))), replay_capacity=20_000)
    agent.replay.count = 20_000
    tracemalloc.start()
    agent.save(tmp_path)
    saving = tracemalloc.get_traced_memory()[1]
    tfrl.load(tmp_path)
    loading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert saving < 0.2 * agent.replay.nbytes and loading < 1.3 * agent.replay.nbytes
