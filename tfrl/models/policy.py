"""The one path from a raw observation to an action: acting, evaluation and export all run it."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.models import heads, networks, preprocessing, values  # noqa: F401 (a stored policy may hold their layers)
from tfrl.models.encoder import Encoder
from tfrl.models.heads import Head
from tfrl.models.recurrence import Recurrence
from tfrl.spaces.actions import ActionLayout, action_layout
from tfrl.spaces.config import space_from_config, space_to_config
from tfrl.spaces.observations import ObservationLayout, Raw, nest
from tfrl.spaces.reader import mask_leaf


def _into_space(layout: ActionLayout, actions: tf.Tensor) -> tf.Tensor:
    if layout.continuous:
        actions = actions * layout.scale + layout.offset
        if layout.space.dtype.kind != "f":
            actions = tf.round(actions)
        return tf.minimum(tf.maximum(actions, layout.low), layout.high)
    return actions + layout.offset.astype(actions.dtype.name) if layout.offset.any() else actions


def _shaped(layout: ActionLayout, actions: tf.Tensor) -> tf.Tensor:
    if actions.shape[1:] != layout.space.shape:
        actions = tf.reshape(actions, [-1, *layout.space.shape])
    return tf.cast(actions, layout.space.dtype)


def _columns(layout: ActionLayout, actions: tf.Tensor) -> list[tf.Tensor]:
    return tf.split(actions, [part.size for _, part in layout.parts], 1)


@keras.saving.register_keras_serializable("tfrl")
class Policy(keras.Model):
    """`policy(observations, action_mask=None)` gives greedy actions, ready for the environment.

    With memory, it also takes `state` and gives `(actions, next_state)`.
    """

    def __init__(
        self, encoder: Encoder, network: keras.Model, head: Head, recurrence: Recurrence | None = None
    ) -> None:
        super().__init__(name="policy", dtype="float32", autocast=False)
        self.encoder, self.network, self.head, self.recurrence = encoder, network, head, recurrence
        self.state_size = 0 if recurrence is None else recurrence.size
        self.built = True

    def call(self, observations: Raw, action_mask: Raw = None, state: Raw = None) -> Raw:
        leaves = [tf.cast(leaf.pick(observations), leaf.dtype) for leaf in self.encoder.layout.leaves]
        served, layout = self.serve(leaves, action_mask, state=state), self.head.actions
        actions = nest(layout.space, [served[leaf.name] for leaf, _ in layout.parts] or [served["action"]])
        return (actions, served["next_state"]) if self.state_size else actions

    def decide(
        self,
        leaves: Sequence[tf.Tensor],
        masks: tf.Tensor | None = None,
        noise: tf.Tensor | float = 0.0,
        state: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """The network's outputs, the actions in its terms, and with memory the next state."""
        inputs = self.encoder.encode(self.encoder.compact(leaves))
        if self.recurrence is not None:
            inputs, carried = self.recurrence.step(inputs, state)
        outputs = self.network(inputs, training=False)
        actions = self.head.choose(outputs, masks, noise)
        return outputs, actions, None if self.recurrence is None else self.recurrence.remember(carried, actions)

    def serve(
        self,
        leaves: Sequence[tf.Tensor],
        action_mask: Raw = None,
        noise: tf.Tensor | float = 0.0,
        state: tf.Tensor | None = None,
    ) -> dict[str, tf.Tensor]:
        """The action, what the head tells about it, and any next state."""
        layout = self.head.actions
        if action_mask is None and (index := mask_leaf(self.encoder.layout, layout)) is not None:
            action_mask = tf.reshape(leaves[index], [-1, layout.mask_size])
        masks = None if action_mask is None else self._legal(tf.cast(action_mask, tf.int32) > 0)
        outputs, actions, state = self.decide(leaves, masks, noise, state)
        served = {"action": self.to_env(actions)}
        if layout.parts:
            columns = _columns(layout, served["action"])
            served = {leaf.name: _shaped(part, one) for (leaf, part), one in zip(layout.parts, columns)}
        return served | self.head.describe(outputs, masks) | ({} if state is None else {"next_state": state})

    def _legal(self, masks: tf.Tensor) -> tf.Tensor:
        """As in training, a mask of all zeros allows everything."""
        parts = tf.split(tf.cast(masks, tf.float32), self.head.actions.choices, 1)
        return tf.concat([part + 1 - tf.reduce_max(part, 1, keepdims=True) for part in parts], 1) > 0

    def get_config(self) -> dict[str, Any]:
        spaces = [space_to_config(layout.space) for layout in (self.encoder.layout, self.head.actions)]
        layers = {"network": self.network, "preprocess": self.encoder.preprocess}
        if self.recurrence is not None:
            layers["recurrence"] = [self.recurrence.features, self.recurrence.cell]
        config = {"spaces": spaces, "head": type(self.head).__name__, "encoder": self.encoder.options}
        return config | keras.saving.serialize_keras_object(layers)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Policy:
        observations, actions = map(space_from_config, config["spaces"])
        network, preprocess = keras.saving.deserialize_keras_object([config["network"], config["preprocess"]])
        encoder = Encoder(ObservationLayout(observations), preprocess, **config["encoder"])
        layout = action_layout(actions, config["encoder"]["revision"])
        features, cell = keras.saving.deserialize_keras_object(config.get("recurrence", [None, None]))
        recurrence = None if cell is None else Recurrence(features, cell, layout)
        if recurrence is not None:
            recurrence.step(encoder.example())  # Builds the cell.
        return cls(encoder, network, heads.named(config["head"])(layout), recurrence)

    def to_env(self, actions: tf.Tensor) -> tf.Tensor:
        """From the networks' terms into the action space. A Dict's or Tuple's parts stay end to end."""
        layout = self.head.actions
        if not layout.parts:
            return _shaped(layout, _into_space(layout, actions))
        return tf.concat([_into_space(part, one) for (_, part), one in zip(layout.parts, _columns(layout, actions))], 1)
