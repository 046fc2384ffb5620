"""Twin delayed DDPG (Fujimoto et al., 2018)."""

import tensorflow as tf

from tfrl.agents.ddpg import DDPG
from tfrl.memory.batch import Batch
from tfrl.settings import TD3Settings


class TD3(DDPG):
    """DDPG with three guards against overestimation: the lower of two critics, noise on the bootstrap's
    action, and an actor that waits for the critics. See `tfrl.settings.TD3Settings`."""

    settings_class = TD3Settings
    settings: TD3Settings
    critics = 2

    def compute_next_actions(self, batch: Batch) -> tf.Tensor:
        actions = super().compute_next_actions(batch)
        noise = self.settings.target_noise * self.random.normal(tf.shape(actions))
        limit = self.settings.target_noise_clip
        return self.head.choose(actions, noise=tf.clip_by_value(noise, -limit, limit))

    def update_targets(self) -> None:
        tf.cond(self.actor_is_due(), super().update_targets, lambda: None)
