"""Behaviour cloning (Pomerleau, 1988)."""

from typing import Any

import gymnasium
import tensorflow as tf

from tfrl.agents.offline import OfflineAgent
from tfrl.memory.batch import Batch


class BC(OfflineAgent):
    """Does what the logs did, whatever it earned. See `tfrl.settings.OfflineSettings`."""

    bootstraps = False

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.optimizer = self.make_optimizer(self.actor)

    def compute_loss(self, batch: Batch) -> tf.Tensor:
        return tf.reduce_mean(self.compute_imitation_errors(batch))

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": self.minimize(self.compute_loss, batch, self.optimizer, self.actor)}
