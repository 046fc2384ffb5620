"""Deep Q-learning (Mnih et al., 2013 and 2015)."""

from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.errors import UsageError
from tfrl.math.losses import as_targets, chosen, huber, masked
from tfrl.memory.batch import Batch
from tfrl.models.heads import Greedy
from tfrl.models.networks import Dueling
from tfrl.models.targets import TargetNetwork
from tfrl.models.values import ValueHead
from tfrl.settings import DQNSettings
from tfrl.training.exploration import EpsilonGreedy


class DQN(OffPolicyAgent):
    """Learns the value of each Discrete action, or combination of a MultiDiscrete's, and takes the best one.

    Args:
        q_network: maps encoded observations to [batch, actions].
        **settings: see `tfrl.settings.DQNSettings`.
    """

    settings_class = DQNSettings
    settings: DQNSettings

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        q_network: keras.Model | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        head = Greedy(self.actions)
        bins, dueling = self.settings.value_bins, self.settings.dueling
        if dueling and q_network is not None:
            raise UsageError(
                "dueling=True shapes the built-in network only. Drop it, and end your q_network in "
                f"Dense({1 + head.units}) and tfrl.models.networks.Dueling()."
            )
        last = Dueling(bins) if dueling is not False and q_network is None else None
        units = head.units + (last is not None)
        self.q_network = self.make_network(units, q_network, name="q_network", last=last, values=True, bins=bins)
        self.value_head = ValueHead(self.q_network, self.log)
        lagging = self.settings.target_update != "none"
        self.target_network = TargetNetwork(self.q_network) if lagging else self.q_network
        self.optimizer = self.make_optimizer(self.q_network)
        self.policy = self.make_policy(self.q_network, head)
        self.exploration = EpsilonGreedy(self.settings.epsilon, self.settings.noise_hold)

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        """What Q(observation, action) should be, [batch]."""
        values = self.target_network(batch.next_observations, training=False)
        # Double DQN (van Hasselt et al., 2016): one network picks the action and the other values it.
        ranking = self.q_network(batch.next_observations, training=False) if self.settings.double else values
        best = tf.argmax(masked(ranking, batch.next_action_masks), axis=1)
        return batch.rewards + batch.discounts * chosen(values, best)

    def compute_errors(self, batch: Batch, training: bool = False) -> tf.Tensor:
        targets = as_targets(self.compute_targets(batch), batch.rewards)
        values = chosen(self.q_network(batch.observations, training=training), batch.actions)
        return targets - values

    def compute_loss(self, batch: Batch) -> tf.Tensor:
        targets = as_targets(self.compute_targets(batch), batch.rewards)
        penalty = huber if self.settings.loss == "huber" else tf.square
        return tf.reduce_mean(batch.weights * self.value_head.loss(batch.observations, targets, batch.actions, penalty))

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": self.minimize(self.compute_loss, batch, self.optimizer, self.q_network)}

    def update_targets(self) -> None:
        if self.settings.target_update == "hard":
            tf.cond(self.clock.passed(self.settings.target_update_every), self.target_network.update, lambda: None)
        else:
            super().update_targets()
