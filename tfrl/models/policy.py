"""The one path from a raw observation to an action: acting, evaluation and export all run it."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.models.encoder import Encoder
from tfrl.models.heads import Head


class Policy(keras.Model):
    """`policy(observations, action_mask=None)` gives greedy actions, ready for the environment."""

    def __init__(self, encoder: Encoder, network: keras.Model, head: Head) -> None:
        super().__init__(name="policy", autocast=False)
        self.encoder, self.network, self.head = encoder, network, head
        self.built = True

    def call(self, observations: Any, action_mask: Any = None) -> tf.Tensor:
        leaves = [tf.cast(leaf.pick(observations), leaf.dtype) for leaf in self.encoder.layout.leaves]
        return self.serve(leaves, action_mask)["action"]

    def outputs(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.network(self.encoder.encode(self.encoder.compact(leaves)), training=False)

    def serve(self, leaves: Sequence[tf.Tensor], action_mask: Any = None, noise: Any = 0.0) -> dict[str, tf.Tensor]:
        """The action, and what the head tells about it."""
        outputs = self.outputs(leaves)
        masks = None if action_mask is None else tf.cast(action_mask, tf.int32) > 0
        return {
            "action": self.to_env(self.head.choose(outputs, masks, noise)),
            **self.head.describe(outputs, masks),
        }

    def to_env(self, actions: tf.Tensor) -> tf.Tensor:
        """From the networks' terms into the action space."""
        layout = self.head.actions
        if layout.continuous:
            actions = actions * layout.scale + layout.offset
            if layout.space.dtype.kind != "f":
                actions = tf.round(actions)
            actions = tf.minimum(tf.maximum(actions, layout.low), layout.high)
        elif layout.offset.any():
            actions += layout.offset.astype(np.int32)
        if layout.shape != layout.space.shape:
            actions = tf.reshape(actions, [-1, *layout.space.shape])
        return tf.cast(actions, layout.space.dtype)
