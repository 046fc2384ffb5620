"""The suite that every agent in `kit.AGENTS` passes."""

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces
from kit import AGENTS, MEMORY, action_space, agents, assert_same_weights, make
from probes import Chain, Match, Wander

import tfrl
from tfrl.spaces.observations import Observed

NESTED = spaces.Dict(
    {
        "arm": spaces.Tuple([spaces.Box(-2, 9, (2, 2), np.float64), spaces.Discrete(3, start=4)]),
        "count": spaces.Box(0, 9, (), np.int16),
        "gear box": spaces.MultiDiscrete([2, 3], start=[1, -1]),
        "lights": spaces.MultiBinary(3),
        "view": spaces.Box(-3, 20, (2, 8, 9), np.int8),
    }
)


@agents("discrete")
def test_learns_discrete_actions_with_an_offset(name):
    env = Match(spaces.Discrete(3, start=-1), [1, -1])
    agent = make(name, env, learning_rate=0.02)
    agent.fit(env, 600, verbose=0)
    assert agent.predict([5, 6]).tolist() == [1, -1]


@agents("box")
def test_learns_actions_within_asymmetric_bounds(name):
    env = Match(spaces.Box(0.1, 4.1, (1,), np.float64), [3.0, 1.0])
    agent = make(name, env, learning_rate=0.01)
    agent.fit(env, 3_000 if name == "REINFORCE" else 1_500, verbose=0)
    np.testing.assert_allclose(agent.predict([5, 6]), [[3], [1]], atol=0.5)


@agents("multi")
@pytest.mark.parametrize(
    ("space", "answers"),
    [
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), [[2, -1], [1, 1]]),
        (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
    ],
)
def test_learns_several_choices_at_once(name, space, answers):
    env = Match(space, answers)
    agent = make(name, env, learning_rate=0.02)
    agent.fit(env, 900, verbose=0)
    assert agent.predict([5, 6]).tolist() == answers


@agents()
@pytest.mark.filterwarnings("error::UserWarning")
def test_nested_observations_through_training_saving_and_export(name, tmp_path):
    env = Wander(NESTED, action_space(name))
    agent = make(name, env, normalize_observations=True)
    agent.fit(env, 90, verbose=0)
    assert agent.updates
    assert any(isinstance(layer, keras.layers.Conv2D) for layer in agent.policy.network.layers)
    observations = [env.reset(seed=seed)[0] for seed in range(6)]
    expected = agent.predict(observations)
    assert all(map(env.action_space.contains, expected))
    leaves = [np.array([leaf.pick(one) for one in observations]) for leaf in agent.observations.leaves]
    agent.save(tmp_path / "agent")
    tfrl.load(tmp_path / "agent").export(tmp_path / "export")
    exported = tfrl.ExportedPolicy(tmp_path / "export")
    assert list(exported.info["inputs"]) == ["arm_0", "arm_1", "count", "gear_box", "lights", "view"]
    for actions in (
        exported.serve(Observed(leaves))["action"],
        agent.policy(agent.observations.nest(leaves)),
        [agent.act(observation) for observation in observations],
    ):
        np.testing.assert_allclose(actions, expected, atol=1e-5)


@agents("discrete")
def test_masks_are_obeyed_everywhere(name, tmp_path):
    env = Wander(action_space=spaces.Discrete(5, start=2), masked=True)
    agent = make(name, env)
    agent.fit(env, 200, validation_env=Wander(action_space=env.action_space, masked=True), verbose=0)
    agent.export(tmp_path / "policy.tflite")
    assert tfrl.ExportedPolicy(tmp_path / "policy.tflite").evaluate(env, 5).lengths.all()
    observations, masks = np.zeros((5, 3), np.float32), np.eye(5, dtype=np.int8)
    assert agent.predict(observations, masks).tolist() == [2, 3, 4, 5, 6]
    assert {agent.act(observations[0], explore=True, action_mask=masks[3]) for _ in range(20)} == {5}


@agents()
def test_xla_and_eager_make_the_same_updates(name):
    def train(**settings):
        env = Wander(action_space=action_space(name))
        agent = make(name, env, **settings)
        agent.fit(env, 24 if name != "REINFORCE" else 70, verbose=0)
        return agent

    compiled, eager = train(jit_compile="auto"), train(run_eagerly=True)
    assert compiled.updates
    assert compiled.trainer.learner.block.mode == ("graph" if name == "REINFORCE" else "xla block")
    assert_same_weights(compiled, eager, 2e-5)


@pytest.mark.parametrize("name", ["DQN", "SAC", "PPO"])
def test_large_batches_get_the_updates_of_keras_layers(name):
    def train(revision):
        env = Wander(action_space=action_space(name))
        settings = {"rollout_steps": 64} if name == "PPO" else {"learning_starts": 56}
        agent = make(name, env, batch_size=64, normalize_layers=False, revision=revision, **settings)
        agent.fit(env, 64, verbose=0)
        return agent

    quick, plain = train(4), train(3)
    assert quick.updates
    assert_same_weights(quick, plain, 2e-5)


@agents()
def test_resume_is_exact_wherever_the_pause_falls(name, tmp_path):
    def fresh_env():
        return gymnasium.vector.SyncVectorEnv([lambda: Wander(action_space=action_space(name))] * 3)

    settings = {"normalize_observations": True, "learning_rate": tfrl.Linear(0.01, 0.001, 200)}
    settings |= {"normalize_rewards": True} if name in ("PPO", "REINFORCE") else {"prioritized": True}
    straight, paused = make(name, fresh_env(), **settings), make(name, fresh_env(), **settings)
    straight.fit(fresh_env(), 250, verbose=0)
    for steps in (13, 160):
        paused.fit(fresh_env(), steps, verbose=0)
        paused.save(tmp_path)
        paused = tfrl.load(tmp_path)
    paused.fit(fresh_env(), 77, verbose=0)
    assert paused.episodes == straight.episodes
    assert_same_weights(straight, paused)


@pytest.mark.parametrize(("name", "settings"), [*((name, {}) for name in AGENTS), ("DDPG", MEMORY), ("PPO", MEMORY)])
def test_act_and_observe_learn_what_fit_does(name, settings):
    env = Chain(action_space(name))
    fitted, driven = make(name, env, **settings), make(name, env, **settings)
    fitted.fit(env, 50, verbose=0)
    observation, _ = env.reset()
    for _ in range(50):
        action = driven.act(observation, explore=True)
        following, reward, terminated, truncated, _ = env.step(action)
        driven.observe(observation, action, reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated else following
    assert driven.updates
    assert_same_weights(fitted, driven)


@pytest.mark.parametrize("name", ["DQN", "DDPG", "REINFORCE", "PPO"])
@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 2)])
def test_a_time_limit_is_no_termination(name, terminates, value):
    env = Chain(action_space(name), length=1, terminates=terminates, blind=True)
    agent = make(name, env, gamma=0.5, learning_rate=0.03)
    agent.fit(env, 1_000, verbose=0)
    zero = keras.ops.zeros((1, 1))
    learned = (
        agent.q_network(zero) if name == "DQN" else agent.critic([zero, agent.actor(zero)] if name == "DDPG" else zero)
    )
    np.testing.assert_allclose(learned, value, atol=0.1)


@pytest.mark.parametrize("space", [spaces.Box(-3, 4, (2, 2), np.int32), spaces.Box(0.1, 0.3, (), np.float64)])
def test_saturated_actions_stay_in_odd_boxes(space):
    env = Wander(action_space=space)
    agent = make("DDPG", env, noise_scale=50)
    agent.fit(env, 60, verbose=0)
    assert space.contains(np.asarray(agent.act(env.reset()[0])))


def test_a_gaussian_policy_takes_unbounded_actions():
    env = Match(spaces.Box(-np.inf, np.inf, (1,), np.float32), [2.0, -2.0])
    agent = make("PPO", env, learning_rate=0.01)
    agent.fit(env, 1_200, verbose=0)
    np.testing.assert_allclose(agent.predict([5, 6]), [[2], [-2]], atol=0.3)


@pytest.mark.parametrize("env_id", ["Blackjack-v1", "FrozenLake-v1", "Taxi-v4"])
def test_toy_text_trains_as_it_is(env_id):
    env = gymnasium.make(env_id)
    agent = make("DQN", env)
    assert np.isfinite(agent.fit(env, 100, verbose=0).history["loss"]).all()
    assert agent.replay.masked == (env_id == "Taxi-v4")
    assert len(agent.evaluate(env, 2).returns) == 2


def test_two_agents_do_not_disturb_each_other():
    alone, mixed, other = (make("DQN", Wander(), seed=seed) for seed in (0, 0, 1))
    alone.fit(Wander(), 80, verbose=0)
    for _ in range(2):
        mixed.fit(Wander(), 40, verbose=0)
        other.fit(Wander(), 40, verbose=0)
        keras.utils.set_random_seed(5)
    assert_same_weights(alone, mixed)
    assert not np.array_equal(alone.get_weights()[0], other.get_weights()[0])
