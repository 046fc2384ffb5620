"""REINFORCE (Williams, 1992)."""

from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.errors import UsageError
from tfrl.math.losses import as_targets, standardized
from tfrl.math.returns import discounted_sums, episode_totals, is_last
from tfrl.memory.batch import Batch
from tfrl.settings import REINFORCESettings


class REINFORCE(OnPolicyAgent):
    """Makes each action of a few whole episodes more likely in proportion to a weight.

    Args:
        actor: maps encoded observations to logits, or for a Box to means and then log deviations.
        critic: the baseline of `weighting="advantage"`; maps encoded observations to [batch, 1].
        **settings: see `tfrl.settings.REINFORCESettings`.
    """

    settings_class = REINFORCESettings
    settings: REINFORCESettings

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        critic: keras.Model | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        if self.settings.weighting != "advantage" and critic is not None:
            raise UsageError(f"weighting={self.settings.weighting!r} uses no critic. Drop it, or use 'advantage'.")
        self.critic: Any = (
            self.make_network(1, critic, name="critic") if self.settings.weighting == "advantage" else None
        )
        self.networks = [self.actor] if self.critic is None else [self.actor, self.critic]
        self.optimizer = self.make_optimizer(*self.networks)

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        """Each action's weight, before the baseline."""
        rewards = batch.rewards
        if self.settings.weighting == "episode_return":
            return episode_totals(rewards, batch.following)
        if self.settings.weighting == "reward_to_go":
            return discounted_sums(rewards, tf.ones_like(rewards), batch.following)
        if self.critic is not None:
            # An episode that a time limit cut short is worth what would have come after it.
            remainder = batch.discounts * self.critic(batch.next_observations, training=False)[:, 0]
            rewards += tf.where(is_last(batch.following), remainder, 0.0)
        return discounted_sums(rewards, batch.discounts, batch.following)

    def prepare_batch(self, batch: Batch) -> Batch:
        weights = returns = as_targets(self.compute_targets(batch), batch.rewards)
        if self.critic is not None:
            weights = returns - self.critic(batch.observations, training=False)[:, 0]
        weights /= self.value_scale
        return batch._replace(
            returns=returns, advantages=standardized(weights) if self.settings.standardize else weights
        )

    def compute_actor_loss(self, batch: Batch) -> tf.Tensor:
        distribution = self.action_distribution(batch, training=True)
        objective = distribution.log_prob(batch.actions) * batch.advantages
        return -tf.reduce_mean(objective + self.settings.entropy_bonus * distribution.entropy())

    def compute_critic_loss(self, batch: Batch) -> tf.Tensor:
        errors = batch.returns - self.critic(batch.observations, training=True)[:, 0]
        return tf.reduce_mean(tf.square(errors / self.value_scale))

    def compute_loss(self, batch: Batch) -> tf.Tensor:
        return self.compute_actor_loss(batch) + (0.0 if self.critic is None else self.compute_critic_loss(batch))

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": self.minimize(self.compute_loss, batch, self.optimizer, *self.networks)}
