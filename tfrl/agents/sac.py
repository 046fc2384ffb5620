"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.actor_critic import ActorCritic
from tfrl.memory.batch import Batch
from tfrl.models.encoder import Encoded
from tfrl.models.heads import SquashedGaussian
from tfrl.settings import SACSettings
from tfrl.training.exploration import PolicySampling


class SAC(ActorCritic):
    """Maximises reward plus entropy, for bounded Box actions.

    Args:
        actor: maps encoded observations to [batch, 2 * action size]: means, then log deviations, before tanh.
        critic: maps `[observations, actions]` to [batch, 1].
        **settings: see `tfrl.settings.SACSettings`.
    """

    settings_class = SACSettings
    settings: SACSettings
    head_class = SquashedGaussian
    critics = 2

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.log_temperature = keras.Variable(
            math.log(self.settings.initial_temperature), dtype="float32", autocast=False
        )
        self.temperature_optimizer = self.make_optimizer(self.log_temperature)
        self.optimizer.add(self.temperature_optimizer)
        # Estimated by the latest `sample_actions`, which saves the temperature a pass of its own.
        self.entropy = keras.Variable(0.0, trainable=False, dtype="float32", autocast=False)
        self.exploration = PolicySampling(self.head, self.settings.noise_hold)

    @property
    def temperature(self) -> tf.Tensor:
        """In units of reward."""
        return tf.exp(self.log_temperature) * self.value_scale

    def sample_actions(self, observations: Encoded, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions and their log-probabilities."""
        outputs = self.actor(observations, training=training)
        actions, log_probs = self.head.sample(outputs, self.random.normal([tf.shape(outputs)[0], self.actions.size]))
        self.entropy.assign(-tf.reduce_mean(log_probs))
        return actions, log_probs

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        actions, log_probs = self.sample_actions(batch.next_observations)
        values = self.combine(self.target_critic([batch.next_observations, actions]))
        return batch.rewards + batch.discounts * (values - self.temperature * log_probs)

    def compute_actor_loss(self, batch: Batch) -> tf.Tensor:
        actions, log_probs = self.sample_actions(batch.observations, training=True)
        values = self.combine(self.critic([batch.observations, actions], training=False))
        return tf.reduce_mean(self.temperature * log_probs - values) / self.value_scale

    def compute_temperature_loss(self, batch: Batch) -> tf.Tensor:
        target = self.settings.target_entropy
        if target is None:
            target = self.settings.entropy_per_action * self.actions.size
        return self.log_temperature * (self.entropy - target)

    def update_rest(self, batch: Batch) -> dict[str, tf.Tensor]:
        self.minimize(self.compute_temperature_loss, batch, self.temperature_optimizer, self.log_temperature)
        return {"temperature": self.temperature, "entropy": self.entropy}
