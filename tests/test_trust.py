"""What comes from a stranger runs no code, and what goes to one carries no secret."""

import json
import shlex
import shutil
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from kit import make
from run_kit import TRAIN, contents
from run_probes import Buttons

import tfrl
from tfrl.cli import main
from tfrl.envs.describe import describe_env
from tfrl.saving import archive

SECRETS = "url=https://host/v1?api_key=HUSH dsn=Server=x;Password=HUSH pwd=HUSH auth=HUSH,1 private_key={a='HUSH'}"
PLANTED = "open('ran', 'w').close()\n"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    wrapper = "{name='run_probes.Tagged',tag='HUSH',level=2}"
    command = f"{TRAIN} --steps 48 --env-args {SECRETS} pay=3 num_tokens=50 --wrappers {wrapper} --out"
    assert main([*command.split(), str(folder)]) == 0
    return folder


def rewrite(file, change):
    record = json.loads(Path(file).read_text())
    Path(file).write_text(json.dumps(record | change))


def test_text_stays_home_and_is_asked_for(cli, finished):
    assert [path.name for path, data in contents(finished).items() if b"HUSH" in data] == ["config.toml"]
    assert "Mean return 12.0" in cli("evaluate --episodes 1", finished)[1]
    shutil.copytree(finished / "savedmodel", "model")
    info = tfrl.ExportedPolicy("model").info
    assert info["env_args"] == {"pay": 3, "num_tokens": 50}
    assert info["withheld_args"] == ["auth", "dsn", "private_key", "pwd", "url"]
    assert info["wrappers"] == [{"name": "run_probes.Tagged", "level": 2, "withheld_args": ["tag"]}]

    status, _, error = cli("evaluate model")
    assert status == 2 and "--env run_probes:Buttons-v0 --env-args auth=..." in error
    assert "value of auth" in cli("evaluate model --env run_probes:Buttons-v0 --wrappers")[2]
    retry = shlex.split(error.partition("Run: tfrl ")[2].replace("...", '"x"'))
    assert "Mean return 12.0" in cli(*retry, "--episodes", 1)[1]


def test_what_an_earlier_release_stored_is_scrubbed_on_export(tmp_path):
    agent = make("DQN", Buttons())
    agent.env_info = {
        "env_id": "Gone-v0",
        "env_args": {"pwd": "HUSH", "size": 3},
        "wrappers": [{"name": "mine:Wrapper", "auth": ["HUSH"]}],
    }
    agent.export(tmp_path)
    assert not any(b"HUSH" in data for data in contents(tmp_path).values())
    assert tfrl.ExportedPolicy(tmp_path).info["env_args"] == {"size": 3}
    assert "HUSH" not in str(describe_env(Buttons(), agent.env_info))


def test_only_what_cannot_be_found_again_is_withheld():
    def described(env_id, **arguments):
        info = describe_env(gymnasium.make(env_id, **arguments))
        return info["env_args"], info["withheld_args"]

    assert described("FrozenLake-v1", map_name="8x8") == ({"map_name": "8x8"}, [])
    assert described("Hosted-v0", sizes=np.arange(2)) == ({"sizes": [0, 1]}, [])
    assert described("Hosted-v0", host="HUSH", client=object()) == ({}, ["client", "host"])


@pytest.mark.parametrize("kind", ["export", "checkpoint", "disguised export"])
@pytest.mark.parametrize("named", [{"env_id": "gift.planted:Buttons-v0"}, {"wrappers": ["gift.planted.Wrapper"]}])
def test_a_policy_imports_nothing_that_it_names(cli, finished, kind, named):
    record = {"env_id": "Buttons-v0", "env_args": {}, "withheld_args": [], "wrappers": []} | named
    if kind == "checkpoint":
        agent = tfrl.load(finished)
        agent.env_info = record
        agent.save("gift")
    else:
        shutil.copytree(finished / "savedmodel", "gift")
        rewrite("gift/assets.extra/policy.json", record)
    if kind == "disguised export":
        Path("gift/config.toml").write_text('algorithm = "dqn"\nenv = "gift.planted:Buttons-v0"')
    Path("gift/planted.py").write_text(PLANTED)
    for command in ("evaluate", "play"):
        status, _, error = cli(f"{command} gift")
        assert status == 2 and f"tfrl {command} gift --env " in error
    assert cli("evaluate gift --episodes 1 --env Buttons-v0")[0] == 2 * ("wrappers" in named)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["run_probes:Buttons-v0", "run_probes.Tagged"])
def test_nothing_inside_a_run_folder_is_imported(cli, finished, monkeypatch, name):
    shutil.copytree(finished, "gift")
    Path("gift/planted.py").write_text(PLANTED)
    Path("alias").symlink_to("gift")
    original = Path("gift/config.toml").read_text()
    for module, here, path in (("gift.planted", ".", "gift"), ("alias.planted", ".", "gift"), ("planted", "gift", ".")):
        monkeypatch.chdir(here)
        Path(path, "config.toml").write_text(original.replace(name, name.replace("run_probes", module)))
        for command in (f"evaluate {path}", f"evaluate {path}/checkpoint", f"train --steps 99 --resume {path}"):
            status, _, error = cli(command)
            assert status == 2 and "inside the run's folder" in error and not Path("ran").exists()


def test_a_stored_sweep_imports_no_agent_that_the_command_does_not_name(cli, finished):
    config = Path(shutil.copytree(finished, "gift/dqn/seed-0"), "config.toml")
    config.write_text(config.read_text().replace('"dqn"', '"gift.planted:Agent"'))
    Path("gift/planted.py").write_text(PLANTED)
    assert "holds a run with algorithm" in cli("sweep dqn CartPole-v1 --out gift")[2]
    assert cli("plot gift --out curves.png")[0] == 0 and not Path("ran").exists()


def test_a_graph_that_writes_files_is_not_loaded(finished, tmp_path):
    shutil.copytree(finished / "savedmodel", tmp_path / "gift")
    module = tf.Module()
    for write in (
        tf.io.write_file,
        lambda path, text: tf.raw_ops.SaveV2(prefix=path, tensor_names=[text], shape_and_slices=[""], tensors=[0]),
    ):

        @tf.function(input_signature=[tf.TensorSpec([None, 4])], autograph=False)
        def serve(observation, write=write):
            write(str(tmp_path / "ran"), "text")
            return {"action": tf.argmax(observation, 1)}

        tf.saved_model.save(module, tmp_path / "gift", serve)
        with pytest.raises(tfrl.UsageError, match="reaches outside itself"):
            tfrl.ExportedPolicy(tmp_path / "gift")


def test_any_flipped_bit_is_harmless_or_a_checkpoint_error(tmp_path):
    file, tree = tmp_path / "agent.zip", {"step": 7, "weights": np.arange(3.0)}
    archive.write(file, tree)
    whole, refused = file.read_bytes(), 0
    for bit in range(0, 8 * len(whole), 3):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        file.write_bytes(damaged)
        try:
            with archive.read(file) as found:
                np.testing.assert_equal(archive.loaded(found), tree)
        except tfrl.CheckpointError:
            refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("entries", "data"),
    [
        ([{"$array": "0", "dtype": "|u1", "shape": [10**7]}], bytes(10**7)),
        ([{"$array": "0", "dtype": "|u1", "shape": [10**15]}], b"1"),
        ([{"$array": "0", "dtype": "|u1", "shape": [1]}] * 2, b"1"),
    ],
    ids=["compressed", "overstated", "repeated"],
)
def test_a_checkpoint_cannot_expand(tmp_path, entries, data):
    with zipfile.ZipFile(tmp_path / "agent.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("state.json", json.dumps({"notes": entries}))
        file.writestr("0", data)
    with pytest.raises(tfrl.CheckpointError, match="damaged"):
        tfrl.load(tmp_path)
