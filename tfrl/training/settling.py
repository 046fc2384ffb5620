"""The gentle beginning of a run that starts from a trained policy."""

import dataclasses

import keras
import numpy as np
import tensorflow as tf

from tfrl.models.encoder import Encoded

# Long enough for a replay to hold some episodes, and for a new critic to learn the policy's values.
STEPS = 5_000
CAUTIOUS_STEPS = 50_000
_SLOWEST = 0.2  # The learning rate's factor when caution begins.
_PULL_ON_ACTIONS, _PULL_ON_VALUES = 0.5, 0.1


@dataclasses.dataclass
class Settling:
    """While `active`, the policy that came acts unchanged and only values are learned.

    That ends with the first block of updates from step `until` on, which is 0 after a cold start. Then the policy
    learns with a caution that fades: slowly, and pulled towards `anchor`, the weights that its network came with.
    A critic is only right about actions like those that it has seen.
    """

    until: int = 0
    active: bool = False
    anchor: list[np.ndarray] | None = None

    def begin(self, step: int, network: keras.Model) -> None:
        self.until, self.active = step + STEPS, True
        self.anchor = [weight.numpy() for weight in network.weights if len(weight.shape)]

    def advance(self, step: int) -> bool:
        """After a block of updates. Says whether what compiled code has frozen has changed."""
        if self.active and step >= self.until:
            self.active = False
        elif self.anchor and step >= self.until + CAUTIOUS_STEPS:
            self.anchor = None
        else:
            return False
        return True

    def _caution(self, step: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(1 - tf.cast(step - self.until, tf.float32) / CAUTIOUS_STEPS, 0.0, 1.0)

    def slowing(self, step: tf.Tensor) -> tf.Tensor | float:
        return 1 - (1 - _SLOWEST) * self._caution(step) if self.anchor and not self.active else 1.0

    def pull(
        self, network: keras.Model, inputs: Encoded, step: tf.Tensor, scale: tf.Tensor | float | None
    ) -> tf.Tensor:
        """A loss on the network's distance from its anchor. Of values, with a `scale`, only differences count."""
        with keras.StatelessScope(list(zip([one for one in network.weights if len(one.shape)], self.anchor or ()))):
            anchored = network(inputs, training=False)
        moved = network(inputs, training=False) - tf.stop_gradient(anchored)
        if scale is not None:
            moved = (moved - tf.reduce_mean(moved, 1, keepdims=True)) / scale
        weight = _PULL_ON_ACTIONS if scale is None else _PULL_ON_VALUES
        return weight * self._caution(step) * tf.reduce_mean(tf.reduce_sum(tf.square(moved), 1))
