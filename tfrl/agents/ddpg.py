"""Deep deterministic policy gradient (Lillicrap et al., 2015)."""

from typing import Any

import gymnasium
import tensorflow as tf

from tfrl.agents.actor_critic import ActorCritic
from tfrl.memory.batch import Batch
from tfrl.models.heads import Deterministic
from tfrl.models.targets import TargetNetwork
from tfrl.settings import DDPGSettings
from tfrl.training.exploration import GaussianNoise, OrnsteinUhlenbeckNoise


class DDPG(ActorCritic):
    """A deterministic actor for bounded Box actions.

    Args:
        actor: maps encoded observations to [batch, action size] in [-1, 1]; end it in tanh.
        critic: maps `[observations, actions]` to [batch, 1].
        **settings: see `tfrl.settings.DDPGSettings`.
    """

    settings_class = DDPGSettings
    settings: DDPGSettings
    head_class = Deterministic
    actor_activation = "tanh"

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.target_actor = TargetNetwork(self.actor)
        if self.settings.noise == "ou":
            self.exploration = OrnsteinUhlenbeckNoise(self.settings.noise_scale, self.settings.noise_theta)
        else:
            self.exploration = GaussianNoise(self.settings.noise_scale, self.settings.noise_hold)

    def compute_next_actions(self, batch: Batch) -> tf.Tensor:
        """The actions that the bootstrap values."""
        return self.head.choose(self.target_actor(batch.next_observations))

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        values = self.target_critic([batch.next_observations, self.compute_next_actions(batch)])
        return batch.rewards + batch.discounts * self.combine(values)

    def compute_actor_loss(self, batch: Batch) -> tf.Tensor:
        actions = self.head.choose(self.actor(batch.observations, training=True))
        return -tf.reduce_mean(self.critic([batch.observations, actions], training=False)[:, 0]) / self.value_scale
