"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.errors import UsageError
from tfrl.math.losses import as_targets, clipped_surrogate, explained_variance, standardized
from tfrl.math.returns import generalized_advantages
from tfrl.memory.batch import Batch
from tfrl.models.encoder import Encoded
from tfrl.settings import PPOSettings


class PPO(OnPolicyAgent):
    """Several passes over each rollout, with no gain from moving far from the policy that gathered it.

    Args:
        actor: maps encoded observations to logits, or for a Box to means and then log deviations.
        critic: maps encoded observations to [batch, 1].
        **settings: see `tfrl.settings.PPOSettings`.
    """

    settings_class = PPOSettings
    settings: PPOSettings

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        critic: keras.Model | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.critic = self.make_network(1, critic, name="critic")
        self.optimizer = self.make_optimizer(self.actor, self.critic)

    def compute_values(self, observations: Encoded, training: bool = False) -> tf.Tensor:
        return self.critic(observations, training=training)[:, 0]

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        """The lambda-returns, which the critic learns."""
        values, next_values = (
            self.compute_values(batch.observations),
            self.compute_values(batch.next_observations),
        )
        return values + generalized_advantages(
            batch.rewards, batch.discounts, values, next_values, batch.following, self.settings.gae_lambda
        )

    def prepare_batch(self, batch: Batch) -> Batch:
        returns = as_targets(self.compute_targets(batch), batch.rewards)
        values = self.compute_values(batch.observations)
        return batch._replace(
            returns=returns,
            values=values,
            advantages=standardized((returns - values) / self.value_scale),
            log_probs=self.action_distribution(batch).log_prob(batch.actions),
        )

    def compute_actor_loss(self, batch: Batch) -> tf.Tensor:
        distribution = self.action_distribution(batch, training=True)
        # The limit keeps a wild ratio from overflowing.
        log_ratios = tf.minimum(distribution.log_prob(batch.actions) - batch.log_probs, 20.0)
        ratios = tf.exp(log_ratios)
        clipped = tf.abs(ratios - 1) > self.settings.clip_range
        # The entropy is estimated, since not every distribution has a formula for it.
        self.log(approx_kl=ratios - 1 - log_ratios, entropy=tf.negative(batch.log_probs), clip_fraction=clipped)
        objective = clipped_surrogate(ratios, batch.advantages, self.settings.clip_range)
        if self.settings.entropy_bonus:
            objective += self.settings.entropy_bonus * distribution.entropy()
        return -tf.reduce_mean(objective)

    def compute_critic_loss(self, batch: Batch) -> tf.Tensor:
        errors = batch.returns - self.compute_values(batch.observations, training=True)
        if batch.values is not None:
            self.log(explained_variance=explained_variance(batch.values, batch.returns))
        return tf.reduce_mean(tf.square(errors / self.value_scale))

    def compute_loss(self, batch: Batch) -> tf.Tensor:
        actor_loss, critic_loss = self.compute_actor_loss(batch), self.compute_critic_loss(batch)
        self.log(actor_loss=actor_loss, critic_loss=critic_loss)
        return actor_loss + 0.5 * critic_loss

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": self.minimize(self.compute_loss, batch, self.optimizer, self.actor, self.critic)}

    def has_updated_enough(self, logs: Mapping[str, tf.Tensor]) -> tf.Tensor | bool:
        if self.settings.target_kl is None:
            return False
        if "approx_kl" not in logs:
            raise UsageError("target_kl needs approx_kl. In your own loss, call self.log(approx_kl=...).")
        return logs["approx_kl"] > 1.5 * self.settings.target_kl
