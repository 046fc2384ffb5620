"""Soft Q-learning (Haarnoja et al., 2017): DQN with a soft maximum in its target."""

import gymnasium
import tensorflow as tf

import tfrl
from tfrl.math.losses import masked


class SoftDQN(tfrl.DQN):
    temperature = 0.05

    def compute_targets(self, batch):
        values = masked(self.target_network(batch.next_observations), batch.next_action_masks)
        soft_maximum = self.temperature * tf.reduce_logsumexp(values / self.temperature, axis=1)
        return batch.rewards + batch.discounts * soft_maximum


def make_agent(env, **settings):
    return SoftDQN(env.observation_space, env.action_space, **settings)


if __name__ == "__main__":
    env = gymnasium.make("CartPole-v1")
    agent = make_agent(env, seed=0)
    agent.fit(env, steps=20_000)
    print(agent.evaluate(env, episodes=20, seed=1).mean_return)
