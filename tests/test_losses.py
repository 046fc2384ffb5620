"""Each algorithm's targets and losses, worked out by hand on linear networks."""

import math

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from kit import linear
from numpy.testing import assert_allclose
from probes import UNIT

import tfrl

TWO = spaces.Discrete(2)
LOG_NORMAL = -0.5 * math.log(2 * math.pi)


def batch(actions, rewards, discounts, **more):
    """Every row goes from observation 1 to observation 2."""
    ones = tf.ones([len(rewards), 1])
    more = {name: tf.constant(value) for name, value in more.items()}
    return tfrl.Batch(ones, tf.constant(actions), tf.constant(rewards), 2 * ones, tf.constant(discounts), **more)


@pytest.mark.parametrize(
    ("settings", "more", "bootstrap"),
    [
        ({"double": False}, {}, 6),
        ({"double": True}, {}, 2),
        ({"double": False}, {"next_action_masks": [[True, False]] * 2}, 2),
        ({"double": True}, {"next_action_masks": [[False, True]] * 2}, 6),
        ({"target_update": "none"}, {}, 8),
    ],
)
def test_dqn_targets(settings, more, bootstrap):
    agent = tfrl.DQN(UNIT, TWO, q_network=(network := linear([[1, 3]])), **settings)
    network.set_weights(linear([[4, 0]]).get_weights())
    assert_allclose(agent.compute_targets(batch([0, 1], [1.0, 1.0], [0.5, 0.0], **more)), [1 + bootstrap / 2, 1])


@pytest.mark.parametrize(("loss", "expected"), [("mse", (9 + 0.5 * 4) / 2), ("huber", (2.5 + 0.5 * 1.5) / 2)])
def test_dqn_loss_with_importance_weights(loss, expected):
    agent = tfrl.DQN(UNIT, TWO, q_network=linear([[1, 3]]), loss=loss)
    assert_allclose(agent.compute_loss(batch([0, 1], [1.0, 1.0], [0.5, 0.0], weights=[1.0, 0.5])), expected)


def test_ddpg_losses():
    agent = tfrl.DDPG(UNIT, UNIT, actor=linear([[0.25]]), critic=linear([[1], [2]], inputs=[1, 1]))
    rows = batch([[1.0], [0.0]], [1.0, 2.0], [0.5, 0.0])
    assert_allclose(agent.compute_targets(rows), [2.5, 2])
    assert_allclose(agent.compute_critic_loss(rows), (0.25 + 1) / 2)
    assert_allclose(agent.compute_actor_loss(rows), -1.5)


def test_td3_takes_the_lower_critic_at_a_smoothed_action():
    twins = linear([[1, 1], [2, 2]], bias=[0, -1], inputs=[1, 1])
    agent = tfrl.TD3(
        UNIT, UNIT, actor=linear([[0.25]]), critic=twins, target_noise=1e6, target_noise_clip=0.25, pessimism=1
    )
    assert_allclose(tfrl.TD3(UNIT, UNIT, pessimism=0.25).combine(tf.constant([[0.0, 8.0]])), [3])
    assert set(agent.compute_targets(batch([[0.0]] * 64, [1.0] * 64, [0.5] * 64)).numpy()) == {1.75, 2.25}
    assert_allclose(agent.compute_critic_loss(batch([[1.0]], [1.0], [0.0])), (4 + 1) / 2)


def test_td3_delays_the_actor():
    from probes import Chain

    agent = tfrl.TD3(UNIT, UNIT, learning_starts=0, train_every=4, policy_delay=3, hidden_units=4, jit_compile=False)
    agent.fit(Chain(UNIT), 12, verbose=0)
    assert (int(agent.critic_optimizer.iterations), int(agent.actor_optimizer.iterations)) == (12, 4)


def test_sac_losses(monkeypatch):
    twins = linear([[1, 1], [0, 0]], bias=[0, -1], inputs=[1, 1])
    agent = tfrl.SAC(
        UNIT, UNIT, actor=linear([[0, 0]]), critic=twins, initial_temperature=0.5, target_entropy=-1, pessimism=1
    )
    monkeypatch.setattr(agent.random, "normal", tf.zeros)
    rows = batch([[0.0]], [1.0], [0.5])
    assert_allclose(agent.compute_targets(rows), [1 + 0.5 * (1 - 0.5 * LOG_NORMAL)], rtol=1e-6)
    assert_allclose(agent.compute_actor_loss(rows), 0.5 * LOG_NORMAL, rtol=1e-6)
    assert_allclose(agent.compute_temperature_loss(rows), math.log(0.5) * (1 - LOG_NORMAL), rtol=1e-6)


# A reward of 0 ends nothing. The episode is cut by its time limit.
EPISODE = {"actions": [0, 1, 1], "rewards": [1.0, 0.0, 4.0], "discounts": [0.5] * 3, "following": [1, 2, 2]}


@pytest.mark.parametrize(
    ("weighting", "weights"),
    [
        ("episode_return", [5, 5, 5]),
        ("reward_to_go", [5, 4, 4]),
        ("discounted", [2, 2, 4]),
        ("advantage", [-1, 0, 4]),
    ],
)
def test_reinforce_weightings_and_loss(weighting, weights):
    critic = linear([[4]]) if weighting == "advantage" else None
    actor = linear([[0, math.log(3)]])
    agent = tfrl.REINFORCE(
        UNIT, TWO, actor=actor, critic=critic, weighting=weighting, standardize=False, entropy_bonus=0.1
    )
    rows = agent.prepare_batch(batch(**EPISODE))
    assert_allclose(rows.advantages, weights)
    entropy = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    expected = -np.mean(np.log([0.25, 0.75, 0.75]) * weights) - 0.1 * entropy
    assert_allclose(agent.compute_actor_loss(rows), expected, rtol=1e-5, atol=1e-6)


def test_ppo_losses():
    agent = tfrl.PPO(UNIT, TWO, actor=linear([[0, math.log(3)]]), critic=linear([[1]]), gae_lambda=0.5)
    rows = agent.prepare_batch(batch(**EPISODE))
    assert_allclose(rows.returns, [2.25, 2, 5])
    assert_allclose(rows.log_probs, np.log([0.25, 0.75, 0.75]), rtol=1e-6)
    assert_allclose(agent.compute_critic_loss(rows), (1.25**2 + 1 + 16) / 3, rtol=1e-6)
    # The ratios are 0.5, 1.5 and 1.5.
    rows = rows._replace(log_probs=tf.math.log([0.5] * 3), advantages=tf.constant([1.0, 1.0, -1.0]))
    assert_allclose(agent.compute_actor_loss(rows), -(0.5 + 1.2 - 1.5) / 3, rtol=1e-5)
