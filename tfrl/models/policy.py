"""The one path from a raw observation to an action: acting, evaluation and export all run it."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.models import heads
from tfrl.models.encoder import Encoder
from tfrl.models.heads import Head
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.config import space_from_config, space_to_config
from tfrl.spaces.observations import ObservationLayout, Raw
from tfrl.spaces.reader import mask_leaf


@keras.saving.register_keras_serializable("tfrl")
class Policy(keras.Model):
    """`policy(observations, action_mask=None)` gives greedy actions, ready for the environment."""

    def __init__(self, encoder: Encoder, network: keras.Model, head: Head) -> None:
        super().__init__(name="policy", dtype="float32", autocast=False)
        self.encoder, self.network, self.head = encoder, network, head
        self.built = True

    def call(self, observations: Raw, action_mask: Raw = None) -> tf.Tensor:
        leaves = [tf.cast(leaf.pick(observations), leaf.dtype) for leaf in self.encoder.layout.leaves]
        return self.serve(leaves, action_mask)["action"]

    def outputs(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.network(self.encoder.encode(self.encoder.compact(leaves)), training=False)

    def serve(
        self, leaves: Sequence[tf.Tensor], action_mask: Raw = None, noise: tf.Tensor | float = 0.0
    ) -> dict[str, tf.Tensor]:
        """The action, and what the head tells about it."""
        outputs = self.outputs(leaves)
        if action_mask is None and (index := mask_leaf(self.encoder.layout, self.head.actions)) is not None:
            action_mask = tf.reshape(leaves[index], [-1, self.head.actions.mask_size])
        masks = None if action_mask is None else self._legal(tf.cast(action_mask, tf.int32) > 0)
        return {
            "action": self.to_env(self.head.choose(outputs, masks, noise)),
            **self.head.describe(outputs, masks),
        }

    def _legal(self, masks: tf.Tensor) -> tf.Tensor:
        """As in training, a mask of all zeros allows everything."""
        parts = tf.split(tf.cast(masks, tf.float32), self.head.actions.choices, 1)
        return tf.concat([part + 1 - tf.reduce_max(part, 1, keepdims=True) for part in parts], 1) > 0

    def get_config(self) -> dict[str, Any]:
        spaces = [space_to_config(layout.space) for layout in (self.encoder.layout, self.head.actions)]
        layers = {"network": self.network, "preprocess": self.encoder.preprocess}
        config = {"spaces": spaces, "head": type(self.head).__name__, "encoder": self.encoder.options}
        return config | keras.saving.serialize_keras_object(layers)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Policy":
        observations, actions = map(space_from_config, config["spaces"])
        network, preprocess = keras.saving.deserialize_keras_object([config["network"], config["preprocess"]])
        encoder = Encoder(ObservationLayout(observations), preprocess, **config["encoder"])
        return cls(encoder, network, heads.named(config["head"])(ActionLayout(actions, config["encoder"]["revision"])))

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
