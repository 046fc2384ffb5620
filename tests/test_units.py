"""The defaults learn the same in any units, and hooks and exports keep the environment's."""

import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers
from hypothesis import given
from hypothesis import strategies as st
from kit import AGENTS, REPLAY, ROOT, TEXTBOOK, agents, linear, make
from numpy.testing import assert_allclose
from probes import UNIT, Chain, Gauge, Wander

import tfrl
from tfrl.math.precision import split_float64
from tfrl.models.networks import Dueling, RootMeanSquareNorm
from tfrl.models.values import ValueHead, Values, bin_probabilities
from tfrl.spaces.observations import Observed
from tfrl.training.exploration import EpsilonGreedy, held, zeta_lengths

UNITS = [
    {"centre": 5e6, "spread": 1e3, "pay": 30_000.0},
    {"centre": -2e-6, "spread": 1e-8, "pay": 1e-4},
]


def share_of_the_pay(agent, env, steps):
    agent.fit(env, steps, verbose=0)
    return agent.evaluate(env, 10, seed=0).mean_return / env.unwrapped.pay


@agents()
def test_any_units_give_the_same_score(name):
    scores = []
    for units, (low, high) in zip(UNITS, [(2e4, 9e4), (-3e-5, -1e-5)]):
        env = Gauge(**units, action_space=None if "discrete" in AGENTS[name][0] else spaces.Box(low, high, (1,)))
        scores.append(share_of_the_pay(make(name, env, learning_rate=0.01, jit_compile="auto"), env, 800))
    assert min(scores) > 0.8 and abs(scores[0] - scores[1]) < 0.1


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("example", ["custom_network", "custom_algorithm"])
def test_a_users_network_and_algorithm_learn_values_in_any_units(example, units, tmp_path):
    keras.utils.set_random_seed(0)
    env = Gauge(**units)
    agent = runpy.run_path(ROOT / "examples" / f"{example}.py")["make_agent"](env, seed=0, learning_rate=0.01, **REPLAY)
    assert share_of_the_pay(agent, env, 600) == pytest.approx(1)
    agent.export(tmp_path)
    served = tfrl.ExportedPolicy(tmp_path).serve(Observed([np.float32([[env.centre + env.spread]])]))
    assert_allclose(served["q_values"] / env.pay, [[0, 1]], atol=0.15)


def test_hooks_see_the_environments_units():
    class Watching(tfrl.DQN):
        def train_step(self, batch):
            return {**super().train_step(batch), "reward": batch.rewards, "target": self.compute_targets(batch)}

    env = wrappers.TransformReward(Chain(length=1, terminates=False, blind=True), lambda _: 700.0)
    agent = Watching(env.observation_space, env.action_space, gamma=0.9, tau=0.2, learning_rate=0.01, seed=0, **REPLAY)
    history = agent.fit(env, 900, epoch_steps=100, verbose=0).history
    # Through time limits, the value grows to ten times any episode's return.
    assert history["reward"][-1] == pytest.approx(700) and history["target"][-1] == pytest.approx(7_000, rel=0.03)


@pytest.mark.parametrize(
    "arguments",
    [
        {"centre": 1.7e9, "spread": 1.0, "dtype": np.float64},
        {"centre": 1.7e9, "spread": 1.0, "dtype": np.int64},
        {"shape": (5, 6, 7)},
    ],
)
def test_wide_numbers_and_tables_that_look_like_images(arguments, tmp_path):
    env = Gauge(**arguments)
    agent = make("DQN", env, learning_rate=0.01)
    assert share_of_the_pay(agent, env, 200) == 1
    for path in (tmp_path / "1", tmp_path / "policy.tflite"):
        agent.export(path)
        assert tfrl.ExportedPolicy(path).evaluate(env, 10).mean_return == env.pay


def test_a_grid_of_codes_also_gives_its_bits(tmp_path):
    env = Wander(spaces.Box(-1, 4, (2, 5, 6), np.int8))
    agent, grid = make("PPO", env), np.full((1, 2, 5, 6), -1, np.int8)
    grid[0, :, 3, 4] = [2, 4]
    assert agent.encoder.encode([grid])[0, 3, 4].numpy().tolist() == [2, 4, 1, 1, 0, 1, 0, 1]
    assert not any(isinstance(layer, keras.layers.Conv2D) for layer in agent.actor.layers)
    agent.policy.save(tmp_path / "policy.keras")
    assert keras.saving.load_model(tmp_path / "policy.keras").encoder.example().shape[1:] == (5, 6, 8)


@pytest.mark.parametrize("given", [{"code_bits": False}, {"revision": 3}, {"normalize_observations": False}, None])
def test_a_grid_keeps_its_own_channels_where_a_network_may_expect_them(given):
    env = Wander(spaces.Box(0, 9, (5, 6, 2), np.uint8))
    own = keras.Sequential([keras.Input((5, 6, 2)), keras.layers.Flatten(), keras.layers.Dense(3)])
    agent = make("PPO", env, **given or {"actor": own})
    assert agent.encoder.example().shape[1:] == (5, 6, 2)
    assert agent.settings.code_bits is False


def test_a_feature_and_a_reward_that_first_come_late():
    class Late(Gauge):
        episodes = 0

        def reset(self, **options):
            self.episodes += 1
            self.spread, self.pay = (0.0, 0.0) if self.episodes < 200 else (1e-3, 1e6)
            return super().reset(**options)

    env = Late(centre=1.0)
    assert share_of_the_pay(make("DQN", env, learning_rate=0.01), env, 500) == 1


def test_a_box_with_one_bound_far_from_zero():
    class Far(Chain):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, -abs(float(action[0]) - 5_002), *rest

    env = Far(spaces.Box(5_000, np.inf, (1,)), length=1)
    agent = make("PPO", env, learning_rate=0.02)
    agent.fit(env, 600, verbose=0)
    assert_allclose(agent.act([0]), 5_002, atol=0.3)


@given(st.floats(1e-20, 1e20), st.sampled_from([-1, 1, 0]))
def test_two_float32s_hold_a_float64(size, sign):
    value = sign * size * 1.234567891234
    assert sum(map(float, split_float64(tf.constant(value, tf.float64)))) == pytest.approx(value, rel=1e-13, abs=0)


def test_a_target_is_a_gaussian_over_the_bins():
    # Ten bins of width 1, and a deviation of 0.75: the normal distribution has 0.4088 from 0 to 4/3, then 0.0874.
    middle, beyond = bin_probabilities(tf.constant([0.0, 99.0]), 10).numpy()
    assert_allclose(middle[3:7], [0.0874, 0.4088, 0.4088, 0.0874], atol=1e-4)
    assert beyond.argmax() == 9 and beyond.sum() == pytest.approx(1)


def test_binned_and_scalar_values_and_their_losses():
    def ending_in_values(body, bins):
        return keras.Model(body.input, Values(bins, keras.Variable(100.0, trainable=False))(body.output))

    one, actions = tf.ones([1, 1]), tf.constant([1])
    # Two actions of two bins, whose centres are -2.5 and 2.5.
    binned = ending_in_values(linear([[0, 0, 0, np.log(3)]]), 2)
    assert_allclose(binned(one), [[0, 125]], atol=1e-4)
    assert_allclose(ValueHead(binned).loss(one, tf.zeros([1]), actions), [-np.log(0.25 * 0.75) / 2], rtol=1e-6)
    scalar = ending_in_values(linear([[1, 3]]), None)
    assert_allclose(scalar(one), [[100, 300]])
    assert_allclose(ValueHead(scalar).loss(one, tf.constant([500.0]), actions), [4])
    assert_allclose(ValueHead(scalar).loss(one, tf.constant([500.0])), [(16 + 4) / 2])
    assert_allclose(Dueling(2)(np.float32([[10, 20, 1, 2, 3, 6]])), [[9, 18, 11, 22]])


def test_normalised_layers_keep_their_weights_at_length_one():
    assert_allclose(RootMeanSquareNorm()(np.float32([[1, -7]])), [[0.2, -1.4]], rtol=1e-6)
    agent = make("SAC", Chain(UNIT), learning_rate=0.1)
    agent.fit(Chain(UNIT), 40, verbose=0)
    assert_allclose(np.linalg.norm(agent.actor.weights[0].numpy(), axis=0), 1, rtol=1e-5)


def test_noise_is_held():
    table = np.arange(8).reshape(4, 2, 1)
    assert held(table, np.array([[3, 1], [1, 2], [9, 1], [1, 1]]))[..., 0].T.tolist() == [[0, 0, 0, 2], [1, 3, 3, 5]]
    random = np.random.default_rng(0)
    assert_allclose(np.bincount(zeta_lengths(random, (9_000,), 3))[1:] / 9_000, np.array([36, 9, 4]) / 49, atol=0.02)
    exploration = EpsilonGreedy(0.1, hold=16)
    exploring = np.array([exploration.next(random, 0, np.array([False]), 2).any() for _ in range(9_000)])
    assert exploring[1:][exploring[:-1]].mean() > 0.4 and 0.15 < exploring.mean() < 0.25


@agents()
def test_with_the_three_switches_off_an_agent_is_the_textbook_one(name):
    agent = make(name, Chain(UNIT) if "box" in AGENTS[name][0] else Chain(), **TEXTBOOK)
    kinds = {type(layer).__name__ for layer in agent.policy.network.layers}
    assert kinds <= {"InputLayer", "QuickDense", "Activation", "AppendLogDeviation"} and not agent.encoder.weights
    assert agent.learning_rate_decay is None and getattr(agent, "policy_delay", 1) == (2 if name == "TD3" else 1)


@pytest.mark.parametrize(
    ("size", "given", "start"),
    [(4, {}, 2_000), (5, {}, 10_000), (8, {}, 2_000), (5, TEXTBOOK, 2_000), (5, {"learning_starts": 0}, 0)],
)
def test_sac_warms_up_for_longer_with_several_action_dimensions(size, given, start):
    assert tfrl.SAC(UNIT, spaces.Box(-1, 1, (size,)), **given).learning_starts == start
