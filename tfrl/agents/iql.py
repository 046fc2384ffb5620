"""Implicit Q-learning (Kostrikov et al., 2022)."""

from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.offline import OfflineAgent
from tfrl.math.losses import as_targets, expectile_loss
from tfrl.memory.batch import Batch
from tfrl.models.recurrence import action_features
from tfrl.models.targets import TargetNetwork
from tfrl.models.values import ValueHead
from tfrl.settings import IQLSettings

_MOST_WEIGHT = 100.0


class IQL(OfflineAgent):
    """Learns which logged actions were better, and imitates those. It never asks about an action that is not logged.

    Args:
        critic: maps `[observations, actions]` to [batch, 1], with discrete actions one-hot. Its twin is made from it.
        **settings: see `tfrl.settings.IQLSettings`.
    """

    settings_class = IQLSettings
    settings: IQLSettings

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        critic: keras.Model | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        width = self.actions.mask_size or self.actions.size
        self.critic = self.make_network(1, critic, name="critic", with_actions=width, copies=2, bins=self.value_bins)
        self.value_head = ValueHead(self.critic, self.log)
        self.target_critic = TargetNetwork(self.critic)
        self.baseline = self.make_network(1, name="baseline")  # The value of a state's better logged actions.
        self.optimizer = self.make_optimizer(self.actor, self.critic, self.baseline)

    def _critic_inputs(self, batch: Batch) -> list[Any]:
        return [batch.observations, action_features(self.actions, batch.actions)]

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        return batch.rewards + batch.discounts * self.baseline(batch.next_observations, training=False)[:, 0]

    def compute_advantages(self, batch: Batch) -> tf.Tensor:
        values = tf.stop_gradient(tf.reduce_min(self.target_critic(self._critic_inputs(batch)), 1))
        return (values - self.baseline(batch.observations, training=True)[:, 0]) / self.value_scale

    def compute_loss(self, batch: Batch) -> tf.Tensor:
        targets, advantages = as_targets(self.compute_targets(batch), batch.rewards), self.compute_advantages(batch)
        # In deviations, so that one selectivity suits every task.
        scores = tf.stop_gradient(advantages / (tf.math.reduce_std(advantages) + 1e-12))
        weights = tf.minimum(tf.exp(self.settings.selectivity * (scores - tf.reduce_mean(scores))), _MOST_WEIGHT)
        losses = {
            "critic_loss": self.value_head.loss(self._critic_inputs(batch), targets),
            "baseline_loss": expectile_loss(advantages, self.settings.expectile),
            "actor_loss": weights * self.compute_imitation_errors(batch),
        }
        self.log(**losses)
        return tf.reduce_mean(sum(losses.values()))

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": self.minimize(self.compute_loss, batch, self.optimizer, self.actor, self.critic, self.baseline)}

    def compute_comparison(self, batch: Batch) -> dict[str, tf.Tensor]:
        errors = self.compute_targets(batch)[:, None] - self.critic(self._critic_inputs(batch), training=False)
        return super().compute_comparison(batch) | {"td_error": tf.abs(errors)}
