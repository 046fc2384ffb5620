"""Quantile regression DQN (Dabney et al., 2018), from the off-policy base class."""

import gymnasium
import keras
import tensorflow as tf

import tfrl
from tfrl.math.losses import huber, masked
from tfrl.models.heads import Greedy
from tfrl.models.targets import TargetNetwork
from tfrl.training.exploration import EpsilonGreedy


class QuantileDQN(tfrl.OffPolicyAgent):
    """Learns `quantiles` points of each action's return distribution, and acts on their mean."""

    def __init__(self, observation_space, action_space, *, quantiles=8, **settings):
        super().__init__(observation_space, action_space, **settings)
        head = Greedy(self.actions)
        self.quantiles = quantiles
        self.network = self.make_network(quantiles * head.units, last=keras.layers.Reshape((quantiles, head.units)))
        self.target_network = TargetNetwork(self.network)  # The base class moves it by tau.
        self.optimizer = self.make_optimizer(self.network)
        means = keras.Model(self.network.input, keras.ops.mean(self.network.output, axis=1))
        self.policy = self.make_policy(means, head)
        self.exploration = EpsilonGreedy(tfrl.Linear(1.0, 0.05, 3_000))

    def compute_targets(self, batch):
        points = self.target_network(batch.next_observations)
        best = tf.argmax(masked(tf.reduce_mean(points, axis=1), batch.next_action_masks), axis=1)
        return batch.rewards[:, None] + batch.discounts[:, None] * tf.gather(points, best, axis=2, batch_dims=1)

    def compute_loss(self, batch):
        points = self.network(batch.observations, training=True)
        points = tf.gather(points, batch.actions, axis=2, batch_dims=1)
        errors = tf.stop_gradient(self.compute_targets(batch))[:, None, :] - points[:, :, None]
        levels = (tf.range(self.quantiles, dtype=tf.float32)[:, None] + 0.5) / self.quantiles
        return tf.reduce_mean(tf.where(errors < 0, 1 - levels, levels) * huber(errors))

    def train_step(self, batch):
        return {"loss": self.minimize(self.compute_loss, batch, self.optimizer, self.network)}


def make_agent(env, **settings):
    return QuantileDQN(env.observation_space, env.action_space, **settings)


if __name__ == "__main__":
    env = gymnasium.make("CartPole-v1")
    agent = make_agent(env, seed=0)
    agent.fit(env, steps=20_000)
    print(agent.evaluate(env, episodes=20, seed=1).mean_return)
