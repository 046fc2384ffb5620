"""Every stored transition really happened, and every observation is in the form that its space declares."""

import contextlib
import copy
import os
import signal
import warnings

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from kit import action_space, agents, assert_same_weights, make
from probes import UNIT, Chain, Gauge, Wander

import tfrl
from tfrl.envs.source import EpisodeRestartWarning
from tfrl.spaces.observations import Observed

STORING = {"learning_starts": 999, "train_every": 1}


def stored(agent):
    """The pairs of a one-number observation and the next."""
    sides = (agent.replay.tensors()[name].numpy()[: len(agent.replay)].ravel() for name in ("before_0", "after_0"))
    return [(int(before), int(after)) for before, after in zip(*sides)]


class Shows(Chain):
    """Shows `good` at a reset and `bad` after a step."""

    def __init__(self, space, good, bad):
        super().__init__()
        self.observation_space, self.good, self.bad = space, good, bad

    def observe(self):
        return self.bad if self.time else self.good


BYTES = spaces.Box(0, 255, (1,), np.uint8)


@pytest.mark.parametrize(
    ("space", "good", "bad", "message"),
    [
        (spaces.Discrete(3, start=1), 1, 4, r"holds 4, which is not in its space Discrete\(3, start=1\)"),
        (spaces.MultiDiscrete([2, 5]), [1, 4], [2, 4], "holds 2"),
        (spaces.MultiBinary(2), [0, 1], [-1, 1], "holds -1"),
        (BYTES, [3.0], [0.5], "holds 0.5"),
        (BYTES, [255], [256], "holds 256"),
        (spaces.Dict(gear=spaces.Discrete(2)), {"gear": 0}, {"gear": 2}, "'gear' holds 2"),
        (spaces.Dict(gear=spaces.Discrete(2)), {"gear": 0}, {"gears": 0}, "does not fit"),
        (UNIT, np.float32([7]), np.float32([[0]]), r"observation must have shape \('batch', 1\)"),
        (UNIT, [0], ["fast"], "must hold real numbers"),
        (UNIT, [0], np.float32([np.nan]), "NaN or infinity in the observation"),
        (UNIT, [0], [None], "must hold real numbers"),
    ],
)
def test_an_observation_outside_its_space_is_refused_everywhere(space, good, bad, message):
    env = Shows(space, good, bad)
    agent = make("DQN", env, run_eagerly=True)
    agent.act(good)
    for call in (
        lambda: agent.fit(env, 5, verbose=0),
        lambda: agent.evaluate(env, 1),
        lambda: agent.act(bad),
        lambda: agent.predict([bad]),
        lambda: agent.observe(good, 0, 0.0, bad, False, False),
    ):
        with pytest.raises(tfrl.TfrlError, match=message):
            call()
    assert agent.steps == 0


def test_rewards_and_masks_of_odd_shapes():
    def paying(reward):
        return wrappers.TransformReward(Chain(), lambda _: reward)

    agent = make("DQN", Chain(), run_eagerly=True)
    history = agent.fit(paying(np.ones(1)), 3, validation_env=paying(np.ones((1, 1))), verbose=0).history
    assert history["mean_return"] == history["val_mean_return"] == [3]
    with pytest.raises(tfrl.UsageError, match="A reward must be one number"):
        agent.evaluate(paying(np.ones(2)))
    with pytest.raises(tfrl.UsageError, match="must have 2 entries"):
        agent.predict([[0], [0]], [[1, 1], [1, [0, 1]]])
    with pytest.raises(tfrl.UsageError, match="not in the action space"):
        agent.observe([0], 0.5, 0, [1], False, False)


@agents("discrete")
def test_a_mask_inside_the_observation_is_obeyed(name, tmp_path):
    class Inside(gymnasium.ObservationWrapper):
        observation_space = spaces.Dict(observation=Wander().observation_space, action_mask=spaces.MultiBinary(5))

        def observation(self, observation):
            return {"observation": observation, "action_mask": self.env.mask}

        def reset(self, **options):
            return super().reset(**options)[0], {}

        def step(self, action):
            return *super().step(action)[:4], {}

    env = Inside(Wander(action_space=spaces.Discrete(5), masked=True))  # It fails on an illegal action.
    agent = make(name, env)
    agent.fit(env, 100, verbose=0)
    for export in (tmp_path / "1", tmp_path / "policy.tflite"):
        agent.export(export)
        assert tfrl.ExportedPolicy(export).evaluate(env, 5).lengths.all()
    batch = {"observation": np.zeros((5, 3), np.float32), "action_mask": np.eye(5, dtype=np.int8)}
    assert agent.predict(batch).tolist() == agent.policy(batch).numpy().tolist() == [0, 1, 2, 3, 4]


def test_a_programs_own_loop_stores_what_act_saw():
    env = Chain(reuse=True)
    agent, (observation, _) = make("DQN", env, run_eagerly=True, **STORING), env.reset()
    for step in range(5):
        action = agent.act(observation, explore=step % 2) if step != 1 else 0
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated else following
    assert stored(agent) == [(0, 1), (1, 2), (2, 3), (0, 1), (1, 2)]
    with pytest.raises(tfrl.UsageError, match="same array"):
        make("DQN", env).observe(observation, 0, 1.0, env.step(0)[0], False, False)


def test_a_final_observation_that_gymnasium_overwrites_is_refused():
    def same_step(**arguments):
        return VectorWrapper(SyncVectorEnv([lambda: Chain(**arguments)], autoreset_mode=AutoresetMode.SAME_STEP))

    agent = make("DQN", Chain(), run_eagerly=True, **STORING)
    with pytest.raises(tfrl.UsageError, match="reuses the array"):
        agent.fit(same_step(reuse=True), 9, verbose=0)
    assert stored(agent) == [(0, 1), (1, 2)]
    assert agent.evaluate(same_step(blind=True), 2).returns.tolist() == [3, 3]


@pytest.mark.parametrize("vector", [False, True])
def test_playing_the_environment_between_steps_stores_nothing_false(vector):
    inner = Chain(length=9)
    env = SyncVectorEnv([lambda: inner]) if vector else inner
    agent = make("DQN", env, run_eagerly=True, **STORING)
    agent.fit(env, 2, verbose=0)
    copy.deepcopy(inner).step(0)
    inner.step(0)
    meddler = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: inner.reset())
    meddler.on_episode_end = lambda _: inner.step(0)
    agent.fit(env, 9, epoch_steps=4, callbacks=[meddler], verbose=0)
    assert stored(agent) == [(step % 9, step % 9 + 1) for step in range(11)]


def test_an_environment_that_was_played_and_cannot_be_restored_starts_anew():
    env = gymnasium.make_vec("CartPole-v1", 2)
    agent = make("DQN", env, run_eagerly=True, **STORING)
    agent.fit(env, 4, verbose=0)
    env.step(np.zeros(2, int))
    with pytest.warns(EpisodeRestartWarning):
        agent.fit(env, 2, verbose=0)


def test_workers_without_shared_memory():
    with contextlib.closing(AsyncVectorEnv([Chain], shared_memory=False, context="spawn")) as env:
        agent = make("DQN", env, run_eagerly=True, **STORING)
        np.testing.assert_equal(agent.evaluate(env, 2)[:2], ([3, 3], [3, 3]))
        agent.fit(env, 7, verbose=0)
    assert stored(agent) == [(step % 3, step % 3 + 1) for step in range(7)]


@agents()
@pytest.mark.parametrize("cause", [RuntimeError, KeyboardInterrupt])
def test_whatever_stops_fit_it_resumes_exactly(name, cause, tmp_path, request):
    # A process started in the background ignores SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    countdown = []

    class Breaking(Wander):
        def step(self, action):
            outcome = super().step(action)
            if countdown and countdown.pop():
                if cause is RuntimeError:
                    raise cause
                os.kill(os.getpid(), signal.SIGINT)
            return outcome

    def env():
        return SyncVectorEnv([lambda: Breaking(action_space=action_space(name))] * 2)

    settings = {} if name in ("PPO", "REINFORCE") else {"gradient_steps": 1}
    straight, stopped = (make(name, env(), run_eagerly=True, **settings) for _ in range(2))
    straight.fit(env(), 70, verbose=0)
    same = env()
    for calls in (21, 12):
        countdown[:] = [True] + [False] * calls
        with pytest.raises(cause):
            stopped.fit(same, 70 - stopped.steps, verbose=0)
    stopped.save(tmp_path)
    with warnings.catch_warnings(action="error", category=EpisodeRestartWarning):
        (stopped := tfrl.load(tmp_path)).fit(env(), 70 - stopped.steps, verbose=0)
    assert straight.updates
    assert_same_weights(straight, stopped)


def clipped_as_in_cleanrl():
    env = wrappers.NormalizeObservation(Gauge())
    env = wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))


def normalized_gauge():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(Gauge()))


@pytest.mark.parametrize(
    "wrapped",
    [
        clipped_as_in_cleanrl,
        lambda: SyncVectorEnv([normalized_gauge] * 2),
        lambda: wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(SyncVectorEnv([Gauge] * 2))),
        lambda: AsyncVectorEnv(
            [lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Gauge()))], context="spawn"
        ),
    ],
)
def test_gymnasiums_normalizers_give_raw_scores_and_an_export_for_raw_observations(wrapped, tmp_path):
    with contextlib.closing(wrapped()) as env, contextlib.closing(wrapped()) as other:
        agent = make("PPO", env, learning_rate=0.02, normalize_observations=True, normalize_rewards=True)
        history = agent.fit(env, 600, validation_env=other, epoch_steps=300, verbose=0).history
        assert history["val_mean_return"][-1] == 50 and history["mean_return"][-1] > 40
        agent.export(tmp_path)
        exported = tfrl.ExportedPolicy(tmp_path)
        assert exported.evaluate(Gauge(), 20).mean_return == exported.evaluate(env, 20).mean_return == 50
    assert exported.info["wrappers"] == []
    assert exported.serve(Observed([np.float32([[4_990], [5_010]])]))["action"].tolist() == [0, 1]


def test_a_run_with_normalizers_names_the_raw_task(cli):
    flags = "--wrappers gymnasium.wrappers.NormalizeObservation gymnasium.wrappers.NormalizeReward --steps 600"
    flags += " --rollout-steps 64 --jit-compile false --test-episodes 5 --seed 0 --quiet"
    assert "Mean return 50.0" in cli(f"train ppo probes:Gauge-v0 {flags} --out run")[1]
    assert tfrl.ExportedPolicy("run/savedmodel").info["wrappers"] == []
    assert "Mean return 50.0" in cli("evaluate run/savedmodel --env probes:Gauge-v0")[1]


def test_a_normalizer_that_the_agent_cannot_replace_is_refused():
    env = wrappers.NormalizeObservation(Gauge())
    with pytest.raises(tfrl.UsageError, match="normalize_observations=False"):
        make("DQN", env, normalize_observations=False).fit(env, 1)
