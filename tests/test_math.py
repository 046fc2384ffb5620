import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from kit import linear
from numpy.testing import assert_allclose

from tfrl import Linear
from tfrl.compiled.adam import PackedAdam
from tfrl.compiled.clock import RandomStream
from tfrl.math import losses, returns
from tfrl.math.moments import Moments
from tfrl.math.schedules import values_at
from tfrl.models import heads
from tfrl.models.dense import QuickDense
from tfrl.models.networks import Dueling, PatchConv2D
from tfrl.models.targets import TargetNetwork
from tfrl.spaces.actions import ActionLayout
from tfrl.training import exploration

# Two interleaved episodes: rows 0, 2, 4 and rows 1, 3.
FOLLOWING = tf.constant([2, 3, 4, 3, 4])
REWARDS = tf.constant([1.0, 10.0, 2.0, 20.0, 4.0])


def test_discounted_sums():
    assert_allclose(returns.discounted_sums(REWARDS, tf.fill([5], 0.5), FOLLOWING), [3, 20, 4, 20, 4])


def test_episode_totals():
    assert_allclose(returns.episode_totals(REWARDS, FOLLOWING), [7, 30, 7, 30, 7])


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), min_size=1, max_size=40))
def test_discounted_sums_equal_a_backward_loop(steps):
    following = [row if ends or row == len(steps) - 1 else row + 1 for row, (_, ends) in enumerate(steps)]
    expected = [float(reward) for reward, _ in steps]
    rewards = tf.constant(expected)
    for row in reversed(range(len(steps))):
        expected[row] += 0.9 * expected[row + 1] if following[row] != row else 0
    assert_allclose(returns.discounted_sums(rewards, tf.fill([len(steps)], 0.9), following), expected, atol=1e-4)


def test_gae_bootstraps_at_a_time_limit_and_not_at_termination():
    discounts = tf.constant([0.5, 0.5, 0.5, 0.0, 0.5])
    values, next_values = tf.ones(5), tf.fill([5], 2.0)
    # The TD errors are 1, 10, 2, 19, 4.
    advantages = returns.generalized_advantages(REWARDS, discounts, values, next_values, FOLLOWING, 0.5)
    assert_allclose(advantages, [1.75, 14.75, 3, 19, 4])


def test_n_step_returns():
    terminated = tf.constant([False, False, False, True, False])
    total, discounts, last = returns.n_step_returns(tf.range(5), REWARDS, terminated, FOLLOWING, 0.5, 2)
    assert_allclose(total, [2, 20, 4, 20, 4])
    assert_allclose(discounts, [0.25, 0, 0.25, 0, 0.5])
    assert_allclose(last, [2, 3, 4, 3, 4])


def test_huber_and_its_gradient():
    errors = tf.Variable([0.5, -3.0])
    with tf.GradientTape() as tape:
        loss = losses.huber(errors)
    assert_allclose(loss, [0.125, 2.5])
    assert_allclose(tape.gradient(loss, errors), [0.5, -1])


def test_standardizing_equal_weights_gives_zeros():
    assert_allclose(losses.standardized(tf.fill([7], 0.1)), np.zeros(7))
    assert_allclose(losses.standardized(tf.constant([1.0, 3.0])), [-1, 1])


def test_clipped_surrogate():
    ratios, advantages = tf.constant([1.5, 1.5, 0.5, 0.5]), tf.constant([1.0, -1.0, 1.0, -1.0])
    assert_allclose(losses.clipped_surrogate(ratios, advantages, 0.2), [1.2, -1.5, 0.5, -0.8])


def test_dueling():
    assert_allclose(Dueling()(tf.constant([[10.0, 1.0, 3.0]])), [[9, 11]])


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (3, 3), (6, 2)])
def test_patch_convolution_equals_keras(size, stride):
    images = np.random.default_rng(0).normal(size=(2, 23, 17, 3)).astype(np.float32)
    layer = PatchConv2D(5, size, stride)
    assert_allclose(layer(images), keras.ops.conv(images, layer.kernel, stride), atol=1e-5)


@pytest.mark.parametrize(("width", "units"), [(3, 5), (34, 40), (35, 40), (34, 2), (6, 1)])
def test_quick_dense_has_the_gradients_of_keras(width, units):
    random = np.random.default_rng(0)
    inputs, upstream = (tf.constant(random.normal(size=(70, size)), tf.float32) for size in (width, units))
    layer, gradients = QuickDense(units, "tanh", bias_initializer="ones"), []
    for training in (True, False):  # Outside training it is Keras's layer.
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs, training=training)
        gradients.append([outputs, *tape.gradient(outputs, [inputs, *layer.weights], upstream)])
    for found, expected in zip(*gradients):
        assert_allclose(found, expected, atol=1e-4)


def test_soft_and_hard_target_updates():
    network = linear([[0.0]])
    target = TargetNetwork(network)
    network.set_weights([np.float32([[4]]), np.float32([8])])
    target.update(0.25)
    assert_allclose(target(tf.ones([1, 1])), [[3]])
    target.update()
    assert_allclose(target(tf.ones([1, 1])), [[12]])


def test_packed_adam_equals_keras_adam():
    random, results = np.random.default_rng(0), []
    shapes = [(3, 2), (200, 100), ()]
    gradients = [[np.float32(random.normal(size=shape)) for shape in shapes] for _ in range(5)]
    for optimizer in (PackedAdam(0.1), keras.optimizers.Adam(0.1)):
        variables = [keras.Variable(np.ones(shape, np.float32)) for shape in shapes]
        variables[0].constraint = keras.constraints.MaxNorm(1)
        for step in gradients:
            optimizer.apply(list(map(tf.constant, step)), variables)
        results.append(np.concatenate([variable.numpy().ravel() for variable in variables]))
    assert_allclose(*results, atol=1e-5)


def test_schedules():
    steps = np.array([0, 5, 10, 20])
    assert_allclose(values_at(Linear(1, 0.5, 10), steps), [1, 0.75, 0.5, 0.5])
    assert_allclose(values_at(keras.optimizers.schedules.PolynomialDecay(1.0, 20, 0.0), steps), [1, 0.75, 0.5, 0])


def test_moments_merge_batches():
    data, moments = np.random.default_rng(0).normal(3, 2, (50, 2)), Moments((2,))
    for part in np.split(data, [1, 20]):
        moments.update(part)
    assert_allclose([moments.mean, moments.variance], [data.mean(0), data.var(0)])


@pytest.mark.parametrize(
    ("head", "space", "outputs", "mean", "deviation"),
    [
        (heads.Categorical, spaces.Discrete(2), [0, math.log(3)], 0.75, 0.433),
        (heads.Bernoulli, spaces.Discrete(2), [math.log(3)], 0.75, 0.433),
        (heads.Gaussian, spaces.Box(-1, 1), [0.5, math.log(2)], 0.5, 2),
    ],
)
def test_noise_samples_the_heads_distribution(head, space, outputs, mean, deviation):
    head = head(ActionLayout(space))
    noise = exploration.PolicySampling(head).draw(np.random.default_rng(0), np.arange(40_000), head.noise_size)
    actions = head.choose(tf.constant([outputs], tf.float32), None, noise).numpy()
    assert_allclose([actions.mean(), actions.std()], [mean, deviation], atol=0.03)


def test_squashed_log_probability_survives_saturation():
    head = heads.SquashedGaussian(ActionLayout(spaces.Box(-1, 1)))
    actions, log_probs = head.sample(tf.constant([[0.0, 0.0], [20.0, 0.0]]), tf.constant([[1.0], [0.0]]))
    normal = -0.5 * math.log(2 * math.pi)
    assert_allclose(actions[:, 0], [math.tanh(1), 1], rtol=1e-6)
    assert_allclose(log_probs, [normal - 0.5 - math.log(1 - math.tanh(1) ** 2), normal + 40 - math.log(4)], rtol=1e-5)


def test_ornstein_uhlenbeck_noise_is_correlated_and_restarts():
    noise, random = exploration.OrnsteinUhlenbeckNoise(1.0, 0.2), np.random.default_rng(0)
    draws = np.array([noise.next(random, 0, np.array([False, True]), 1)[:, 0] for _ in range(10_000)])
    correlations = [np.corrcoef(column[1:], column[:-1])[0, 1] for column in draws.T]
    assert_allclose(correlations, [0.8, 0], atol=0.03)


def test_epsilon_decays():
    noise = exploration.EpsilonGreedy(Linear(1, 0.1, 10_000)).draw(np.random.default_rng(0), np.arange(20_000), 2)
    assert_allclose(noise.any(axis=1).reshape(4, -1).mean(axis=1), [0.775, 0.325, 0.1, 0.1], atol=0.02)


def test_random_stream_is_normal_and_the_same_under_xla():
    eager, compiled = RandomStream(3), RandomStream(3)
    draw = tf.function(lambda: compiled.normal([5_000]), jit_compile=True)
    first, second = eager.normal([5_000]).numpy(), eager.normal([5_000]).numpy()
    assert_allclose([draw(), draw()], [first, second], atol=1e-3)
    assert_allclose([first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [0, 1, 0], atol=0.05)
