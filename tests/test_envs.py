import contextlib
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from kit import TEXTBOOK, assert_same_weights, make
from probes import Chain, Faulty, Trap, Wander

import tfrl
from tfrl.envs.group import env_spaces
from tfrl.envs.source import EpisodeRestartWarning, Source
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import ObservationLayout
from tfrl.spaces.reader import Reader
from tfrl.spaces.rows import Room, Rows


def source_for(env):
    observation_space, action_space = env_spaces(env)
    return Source(Reader(ObservationLayout(observation_space), ActionLayout(action_space)), 0, ())


def first_legal(observed, first, step):
    actions = np.zeros(len(first), int) if observed.masks is None else observed.masks.argmax(axis=1)
    return actions, actions


def collect(env, ticks, source=None):
    source, parts = source or source_for(env), []
    source.attach(env, 0)
    while left := ticks * source.envs.count - sum(part.size for part in parts):
        parts += filter(None, [source.take(Room(left), 0, first_legal, lambda: False)])
    return Rows.concatenate(parts)


def masked_env():
    return Wander(masked=True)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_transitions(mode):
    # A wrapper hides the sub-environments, so the vector environment's own autoreset runs.
    found = collect(VectorWrapper(SyncVectorEnv([masked_env] * 3, autoreset_mode=mode)), 60)
    expected = collect(SyncVectorEnv([masked_env] * 3), 60)
    for env in range(3):
        one, other = (rows.select(np.flatnonzero(rows["envs"] == env)[:40]) for rows in (found, expected))
        np.testing.assert_equal(one, other)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_worker_episodes_are_restored_in_every_mode(mode):
    def workers():
        makers = [lambda: gymnasium.make("CartPole-v1")] * 2
        return contextlib.closing(AsyncVectorEnv(makers, context="spawn", autoreset_mode=mode))

    with workers() as env:
        source = source_for(env)
        collect(env, 33, source)
        with warnings.catch_warnings(action="error"):
            # Unless it has lent the environment, the source must assume that the environment was disturbed.
            env.reset(seed=9)
            found = collect(env, 20, source)
    np.testing.assert_equal(found, collect(tfrl.make_env("CartPole-v1", num_envs=2), 53).select(slice(66, None)))


def test_restoring_several_episodes_sends_no_illegal_action():
    expected, source = collect(SyncVectorEnv([masked_env] * 4), 30), source_for(masked_env())
    with warnings.catch_warnings(action="error"):
        found = Rows.concatenate([collect(SyncVectorEnv([masked_env] * 4), 3, source) for _ in range(10)])
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("vector", [False, True])
def test_a_reused_observation_array_corrupts_nothing(vector):
    env = (
        SyncVectorEnv([lambda: Chain(reuse=True)], autoreset_mode=AutoresetMode.SAME_STEP)
        if vector
        else Chain(reuse=True)
    )
    rows = collect(env, 5)
    assert rows["before_0"].ravel().tolist() == [0, 1, 2, 0, 1]
    assert rows["after_0"].ravel().tolist() == [1, 2, 3, 1, 2]


def test_the_native_vector_cartpole_gives_exact_steps_and_no_reset_rows():
    env = gymnasium.make_vec("CartPole-v1", 4)
    assert collect(env, 60)["rewards"].min() == 1
    agent = make("DQN", env)
    agent.fit(env, 101, verbose=0)
    with warnings.catch_warnings(action="error"):
        history = agent.fit(env, 50, verbose=0).history
    assert (agent.steps, agent.updates) == (151, 128)
    assert history["mean_return"] == history["mean_length"]


def test_a_simulator_that_cannot_be_restored_starts_a_new_episode_and_says_so():
    def noisy():
        return gymnasium.wrappers.TransformObservation(
            Chain(), lambda seen: np.float32(seen + np.random.random()), None
        )

    agent = make("DQN", noisy())
    agent.fit(noisy(), 2, verbose=0)
    with pytest.warns(EpisodeRestartWarning, match="step 2"):
        history = agent.fit(noisy(), 3, verbose=0).history
    assert history["mean_length"] == [3]


def test_bootstrap_ignores_illegal_actions():
    agent = make("DQN", Trap(), n_step=1, gamma=0.5, learning_rate=0.02, epsilon=1.0, **TEXTBOOK)
    agent.fit(Trap(), 800, verbose=0)
    np.testing.assert_allclose(agent.q_network(np.zeros((1, 1))), [[0.5, 5.5]], atol=0.1)


def test_evaluation_gives_each_environment_the_same_share():
    def env():
        return SyncVectorEnv([lambda n=n: gymnasium.wrappers.TimeLimit(Chain(length=20), n) for n in (10, 1)])

    agent = make("DQN", env())
    for vector in (env(), VectorWrapper(env())):
        assert agent.evaluate(vector, 5).returns.tolist() == [10, 1, 10, 1, 10]


def test_evaluation_does_not_depend_on_the_number_of_environments():
    agent = make("DQN", tfrl.make_env("CartPole-v1"))
    one, many = (agent.evaluate(tfrl.make_env("CartPole-v1", num_envs=count), 7, seed=3) for count in (1, 3))
    np.testing.assert_equal(one, many)


def test_evaluation_is_capped_only_without_a_time_limit():
    endless = Chain(length=10**6, blind=True)
    agent = make("DQN", endless)
    assert gymnasium.spec("CliffWalking-v1").max_episode_steps is None
    assert agent.evaluate(endless, 1).lengths.tolist() == [10_000]
    assert agent.evaluate(gymnasium.wrappers.TimeLimit(endless, 10_050), 1).lengths.tolist() == [10_050]


def test_evaluating_on_the_training_environment_disturbs_nothing():
    env = gymnasium.make("CartPole-v1")
    plain, evaluated = (make("DQN", env, normalize_observations=True) for _ in range(2))
    plain.fit(env, 150, verbose=0)
    evaluated.fit(env, 100, validation_env=env, epoch_steps=30, verbose=0)
    env.reset()
    evaluated.fit(env, 50, verbose=0)
    assert_same_weights(plain, evaluated)


@pytest.mark.parametrize("source", ["observation", "reward"])
def test_a_nan_is_named_before_it_is_stored(source):
    env = Faulty(source, at=40)
    agent = make("DQN", env)
    with pytest.raises(tfrl.NonFiniteError, match=f"{source} at step 40"):
        agent.fit(env, 100, verbose=0)
    assert agent.steps == 39


def test_workers_do_not_import_tensorflow():
    with contextlib.closing(tfrl.make_env("probes:Worker-v0", num_envs=2, workers=True, env_args={"length": 2})) as env:
        assert make("DQN", env).fit(env, 8, verbose=0).history["mean_return"] == [0]


def test_a_spec_of_another_library_is_no_gymnasium_spec():
    env = gymnasium.make_vec("CartPole-v1", 2)
    env.spec = object()  # As EnvPool has.
    assert make("DQN", env).fit(env, 4, verbose=0).history["steps"] == [4]
