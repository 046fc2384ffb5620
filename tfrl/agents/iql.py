"""Implicit Q-learning (Kostrikov et al., 2022)."""

from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.offline import OfflineAgent
from tfrl.math.losses import as_targets, chosen, expectile_loss, masked
from tfrl.memory.batch import Batch
from tfrl.models.networks import Dueling
from tfrl.models.recurrence import action_features
from tfrl.models.targets import TargetNetwork
from tfrl.models.values import ValueHead
from tfrl.settings import IQLSettings

_MOST_WEIGHT = 100.0


class IQL(OfflineAgent):
    """Learns which logged actions were better, and imitates those. It never learns from an action that is not logged.

    Args:
        critic: maps `[observations, actions]` to [batch, 1], and gets a twin; or for Discrete actions, observations to
            [batch, actions].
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
        count, options = self.actions.mask_size, {"name": "critic", "values": True, "bins": self.value_bins}
        if self.actions.shape:
            options |= {"with_actions": count or self.actions.size, "copies": 2}
        elif critic is None:
            count, options["last"] = count + 1, Dueling(self.value_bins)
        self.critic = self.make_network(1 if self.actions.shape else count, critic, **options)
        self.value_head = ValueHead(self.critic, self.log)
        self.target_critic = TargetNetwork(self.critic)
        self.baseline = self.make_network(1, name="baseline")  # The value of a state's better logged actions.
        self.optimizer = self.make_optimizer(self.actor, self.critic, self.baseline)

    def _critic_inputs(self, batch: Batch) -> Any:
        if not self.actions.shape:
            return batch.observations
        return [batch.observations, action_features(self.actions, batch.actions)]

    def _logged_values(self, values: tf.Tensor, batch: Batch) -> tf.Tensor:
        return tf.reduce_min(values, 1) if self.actions.shape else chosen(values, batch.actions)

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        return batch.rewards + batch.discounts * self.baseline(batch.next_observations, training=False)[:, 0]

    def compute_scores(self, batch: Batch, values: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        """How good each logged action was, with no unit, so that one selectivity suits every task."""
        if self.actions.shape:  # A few disasters would swamp a standard deviation.
            centred = advantages - tf.reduce_mean(advantages)
            return centred / (tf.reduce_mean(tf.abs(centred)) + 1e-12)
        # Beside its state's other actions, since most states' gaps are far below the batch's.
        gaps = chosen(values, batch.actions) - tf.reduce_max(masked(values, batch.action_masks), 1)
        return 2 * gaps / (tf.math.reduce_std(values, 1) + 1e-12 * self.value_scale)

    def compute_loss(self, batch: Batch) -> tf.Tensor:
        targets, inputs = as_targets(self.compute_targets(batch), batch.rewards), self._critic_inputs(batch)
        values, baseline = (
            tf.stop_gradient(self.target_critic(inputs)),
            self.baseline(batch.observations, training=True),
        )
        advantages = (self._logged_values(values, batch) - baseline[:, 0]) / self.value_scale
        scores = self.compute_scores(batch, values, tf.stop_gradient(advantages))
        weights = tf.minimum(tf.exp(self.settings.selectivity * scores), _MOST_WEIGHT)
        losses = {
            "critic_loss": self.value_head.loss(inputs, targets, None if self.actions.shape else batch.actions),
            "baseline_loss": expectile_loss(advantages, self.settings.expectile),
            "actor_loss": weights * self.compute_imitation_errors(batch),
        }
        self.log(**losses)
        return tf.reduce_mean(sum(losses.values()))

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": self.minimize(self.compute_loss, batch, self.optimizer, self.actor, self.critic, self.baseline)}

    def compute_comparison(self, batch: Batch) -> dict[str, tf.Tensor]:
        values = self._logged_values(self.critic(self._critic_inputs(batch), training=False), batch)
        errors = self.compute_targets(batch) - values
        return super().compute_comparison(batch) | {"td_error": tf.abs(errors)}
