"""Memory: a cell between the encoder and every network, run a step at a time to act and over sequences to learn."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.encoder import Encoded, Encoder
from tfrl.spaces.actions import ActionLayout


class Sequences(NamedTuple):
    """The steps that a batch's rows were cut from, each field as [sequences, steps, ...].

    After any burn-in, the first steps of each sequence are the batch's rows, one sequence after another.

    Attributes:
        leaves: the observations, as stored.
        states: what the policy remembered before each step, when it acted.
        restarts: where a step does not follow the one before it, and so starts from its stored state.
        last: for each row of the batch, the step after the burn-in that led to its next observation.
        next_leaves: those next observations, [rows, ...].
    """

    leaves: list[tf.Tensor]
    actions: tf.Tensor
    states: tf.Tensor
    restarts: tf.Tensor
    last: tf.Tensor
    next_leaves: list[tf.Tensor]


def _rows(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])


def action_features(layout: ActionLayout, actions: tf.Tensor) -> tf.Tensor:
    """Actions as a network takes them, [batch, width]: discrete ones are one-hot."""
    actions = tf.reshape(actions, [-1, layout.size])
    if layout.parts:
        columns = tf.split(actions, [part.size for _, part in layout.parts], 1)
        return tf.concat([action_features(part, one) for (_, part), one in zip(layout.parts, columns)], 1)
    if layout.choices:
        indices = tf.cast(actions, tf.int32)
        return tf.concat([tf.one_hot(indices[:, place], count) for place, count in enumerate(layout.choices)], 1)
    limit = 10.0 if layout.continuous and not layout.bounded else 1.0  # What the environment got, not the sample.
    return tf.clip_by_value(tf.cast(actions, tf.float32), -limit, limit)


class Recurrence(keras.Layer):
    """Networks get the observation's features, the previous action and the cell's output, side by side.

    A state is [batch, size]: what the cell carries, and then the previous action.

    Args:
        features: maps encoded observations to a vector.
    """

    def __init__(self, features: keras.Model, cell: keras.Layer, actions: ActionLayout) -> None:
        super().__init__(name="recurrence", dtype="float32")
        self.features, self.cell, self._actions = features, cell, actions
        sizes = keras.tree.flatten(getattr(cell, "state_size", None))
        if not all(isinstance(size, int) for size in sizes):
            raise UsageError(
                f"recurrent_cell must be a cell whose state_size is one or more widths, such as "
                f"keras.layers.GRUCell(64), and no whole RNN layer. Received: {cell!r}"
            )
        self._sizes, self._carried = tuple(sizes), sum(sizes)
        self.size = self._carried + action_features(actions, np.zeros((1, actions.size), actions.dtype)).shape[1]
        self.built = True

    def _inputs(self, encoded: Encoded, states: tf.Tensor) -> tf.Tensor:
        features = tf.cast(self.features(keras.tree.flatten(encoded), training=False), tf.float32)
        return tf.concat([features, states[:, self._carried :]], 1)

    def _advance(self, inputs: tf.Tensor, carried: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parts = tf.split(carried, self._sizes, 1)
        nested = keras.tree.pack_sequence_as(self.cell.state_size, parts) if len(parts) > 1 else parts
        outputs, parts = self.cell(inputs, nested, training=False)
        return tf.cast(outputs, tf.float32), tf.cast(tf.concat(keras.tree.flatten(parts), 1), tf.float32)

    def step(self, encoded: Encoded, states: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """What the networks take, and what the cell carries on. With no `states`, an episode begins."""
        if states is None:
            states = tf.zeros([tf.shape(keras.tree.flatten(encoded)[0])[0], self.size])
        inputs = self._inputs(encoded, states)
        outputs, carried = self._advance(inputs, states[:, : self._carried])
        return tf.concat([inputs, outputs], 1), carried

    def remember(self, carried: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """The state after `actions`. `carried` may be a whole state, whose action is then replaced."""
        return tf.concat([carried[:, : self._carried], action_features(self._actions, actions)], 1)

    def _unroll(
        self, encoder: Encoder, sequences: Sequences, steps: slice, start: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`step` along those `steps` of each sequence. Only the cell is inside the loop."""
        states, restarts = sequences.states[:, steps], sequences.restarts[:, steps, None]
        inputs = self._inputs(encoder.encode([_rows(leaf[:, steps]) for leaf in sequences.leaves]), _rows(states))
        inputs = tf.reshape(inputs, [-1, states.shape[1], inputs.shape[1]])

        by_time = [tf.transpose(one, [1, 0, 2]) for one in (inputs, restarts, states[..., : self._carried])]

        def advance(previous: tuple[tf.Tensor, tf.Tensor], time: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # Not scan's own elements: XLA cannot compile their gradient.
            inputs, restarts, stored = (one[time] for one in by_time)
            return self._advance(inputs, tf.where(restarts, stored, previous[1]))

        blank, times = tf.zeros_like(self._advance(inputs[:, 0], start)[0]), tf.range(states.shape[1])
        # Weights that were read inside the loop would be kept for the gradient, once for each step.
        with keras.StatelessScope([(weight, tf.convert_to_tensor(weight)) for weight in self.cell.weights]):
            outputs, carried = (tf.transpose(one, [1, 0, 2]) for one in tf.scan(advance, times, (blank, start), 1))
        return tf.concat([inputs, outputs], 2), carried

    def recall(self, encoder: Encoder, sequences: Sequences, burn_in: int) -> tuple[tf.Tensor, tf.Tensor]:
        """What the networks take for a batch's observations, and for its next observations."""
        start, count = sequences.states[:, 0, : self._carried], sequences.next_leaves[0].shape[0]
        rows = slice(tf.shape(sequences.next_leaves[0])[0] if count is None else count)
        if burn_in:
            start = tf.stop_gradient(self._unroll(encoder, sequences, slice(burn_in), start)[1][:, -1])
        features, carried = self._unroll(encoder, sequences, slice(burn_in, None), start)
        # One more step from each row, since the next row may be of another episode.
        ends = (tf.gather(one, sequences.last, batch_dims=1) for one in (carried, sequences.actions[:, burn_in:]))
        states = self.remember(*(_rows(one)[rows] for one in ends))
        following = self.step(encoder.encode(sequences.next_leaves), states)[0]
        return _rows(features[:, : sequences.last.shape[1]])[rows], following
