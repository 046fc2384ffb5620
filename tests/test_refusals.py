"""Mistakes are named, with the remedy, before training starts."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from kit import linear, make
from probes import UNIT, Chain

import tfrl

TWO = spaces.Discrete(2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tfrl.DQN(spaces.Text(3), TWO), "not supported. Use gymnasium's Box"),
        (lambda: tfrl.PPO(UNIT, spaces.Dict(a=spaces.Text(3))), "action space .* not supported"),
        (lambda: tfrl.DQN(UNIT, UNIT), "needs Discrete or MultiDiscrete actions.*Use SAC"),
        (lambda: tfrl.SAC(UNIT, TWO), "needs Box actions.*Use DQN"),
        (lambda: tfrl.DDPG(UNIT, spaces.Box(0, np.inf)), "needs bounded actions.*finite bounds"),
        (lambda: tfrl.REINFORCE(UNIT, spaces.Discrete(3), distribution="bernoulli"), r"Discrete\(2\)"),
        (
            lambda: tfrl.DQN(UNIT, TWO, q_network=linear([[1, 2, 3]])),
            r"shape \(batch, 2\), but returned \(batch, 3\)",
        ),
        (lambda: tfrl.DQN(UNIT, TWO, q_network=linear([[1, 2]] * 2)), r"must accept .* \(batch, 1\)"),
        (lambda: tfrl.DQN(UNIT, TWO, gamma=1.5), "gamma must be a number from 0 to 1. Received: 1.5"),
        (lambda: tfrl.DQN(UNIT, TWO, learning_rate=float("nan")), "learning_rate must be"),
        (lambda: tfrl.DQN(UNIT, TWO, batch_size=2.5), "batch_size must be a whole number"),
        (lambda: tfrl.DQN(UNIT, TWO, gama=0.5), "Did you mean 'gamma'"),
        (lambda: tfrl.DQN(UNIT, TWO).fit(Chain()), "Pass steps or episodes"),
        (lambda: tfrl.DQN(UNIT, TWO).fit(gymnasium.make("CartPole-v1"), 1), "the agent was made for"),
        (lambda: tfrl.DQN(UNIT, TWO).fit("CartPole-v1", 1), "gymnasium.make"),
        (lambda: tfrl.DQN(UNIT, TWO).predict([0.5]), r"must have shape \('batch', 1\)"),
        (lambda: tfrl.DQN(UNIT, TWO).act([0.5], action_mask=[1, 1, 1]), "must have 2 entries"),
        (lambda: tfrl.DQN(UNIT, TWO).observe([0], 2, 0, [0], False, False), "not in the action space"),
    ],
)
def test_refusal(build, message):
    with pytest.raises(tfrl.UsageError, match=message):
        build()


class OldReset(Chain):
    def reset(self):
        return np.zeros(1)


class OldStep(Chain):
    def step(self, action):
        return np.zeros(1), 0.0, False, {}


@pytest.mark.parametrize("env", [OldReset(), OldStep()])
def test_the_old_gym_api(env):
    with pytest.raises(tfrl.UsageError, match="Port it to Gymnasium"):
        make("DQN", env).fit(env, 5, verbose=0)


def test_targets_of_the_wrong_shape_do_not_broadcast():
    class Column(tfrl.DQN):
        def compute_targets(self, batch):
            return batch.rewards[:, None]

    with pytest.raises(ValueError, match=r"compute_targets must return shape \(64,\)"):
        Column(UNIT, TWO).fit(Chain(), 1, verbose=0)


def test_a_hook_that_would_never_run():
    class Unused(tfrl.DDPG):
        def compute_loss(self, batch): ...

    with pytest.raises(tfrl.UsageError, match="Override compute_actor_loss"):
        Unused(UNIT, UNIT)
