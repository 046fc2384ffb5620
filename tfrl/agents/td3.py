"""Twin delayed DDPG (Fujimoto et al., 2018)."""

from typing import Any

import gymnasium
import keras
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

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.last_actor_loss = keras.Variable(0.0, trainable=False)

    def compute_next_actions(self, batch: Batch) -> tf.Tensor:
        actions = super().compute_next_actions(batch)
        noise = self.settings.target_noise * self.random.normal(tf.shape(actions))
        limit = self.settings.target_noise_clip
        return self.head.choose(actions, noise=tf.clip_by_value(noise, -limit, limit))

    def actor_is_due(self) -> tf.Tensor:
        return tf.equal(self.clock.update % self.settings.policy_delay, 0)

    def update_actor(self, batch: Batch) -> tf.Tensor:
        update = super().update_actor
        loss = tf.cond(self.actor_is_due(), lambda: update(batch), lambda: tf.convert_to_tensor(self.last_actor_loss))
        self.last_actor_loss.assign(loss)
        return loss

    def update_targets(self) -> None:
        tf.cond(self.actor_is_due(), super().update_targets, lambda: None)
