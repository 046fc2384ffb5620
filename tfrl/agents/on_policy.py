"""Agents that learn from what the current policy has just done."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.agent import Agent
from tfrl.math.returns import discounted_sums
from tfrl.memory.batch import Batch
from tfrl.memory.rollouts import Rollouts, WholeEpisodes
from tfrl.models.heads import Distribution, stochastic_head
from tfrl.models.networks import AppendLogDeviation
from tfrl.settings import EpisodeSettings, RolloutSettings
from tfrl.training.exploration import PolicySampling


class OnPolicyAgent(Agent):
    """Gathers a batch, calls `prepare_batch` on it, then `train_step`. The `settings_class` says how.

    With `RolloutSettings`, a batch is `rollout_steps` from each environment, and `train_step` runs on shuffled
    minibatches for `epochs`. With `EpisodeSettings`, it is `batch_episodes` whole episodes, used once.
    """

    settings_class: type[Any] = RolloutSettings

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        actor: keras.Model | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.head = stochastic_head(self.actions, self.settings.distribution)
        deviations = self.head.units - self.head.noise_size
        last = AppendLogDeviation(deviations) if deviations else None
        self.actor = self.make_network(self.head.noise_size, actor, name="actor", last=last, values=False)
        self._shared_by_hooks.teacher = self.actor
        if actor is None and not self.settings.normalize_layers:
            # A policy that starts out near uniform explores evenly (Andrychowicz et al., 2021).
            kernel = [layer for layer in self.actor.layers if isinstance(layer, keras.layers.Dense)][-1].kernel
            kernel.assign(kernel * 0.01)
        self.policy = self.make_policy(self.actor, self.head)
        self.exploration = PolicySampling(self.head, ahead=64 if self.settings.revision > 3 else 16)
        kind = WholeEpisodes if isinstance(self.settings, EpisodeSettings) else Rollouts
        self._memory = kind(self._memory_layout, self.settings)

    def action_distribution(self, batch: Batch, training: bool = False) -> Distribution:
        """The policy's TensorFlow Probability distribution at `batch.observations`, masks applied."""
        return self.head.distribution(self.actor(batch.observations, training=training), batch.action_masks)

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        """Each row's return. By default the discounted rewards that the batch holds, with no bootstrap."""
        return discounted_sums(batch.rewards, batch.discounts, batch.following)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Runs once on the whole batch, before any update, to fill in what `train_step` needs."""
        return batch._replace(returns=self.compute_targets(batch))

    def _assess_drawn(self, batch: Batch) -> Batch:
        return self.prepare_batch(self._encoded(batch))

    def _update_on_drawn(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        return self._with_hook_logs(self.train_step, batch)
