"""Stateless layers for the `preprocess` setting."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("tfrl")
class GrayFrame(keras.Layer):
    """Crops and thins a colour frame, then takes the mean of its channels, rounded to uint8.

    Args:
        rows, columns: a slice's start, stop and step.
        erase: pixels whose mean equals that of this colour become 0.
    """

    def __init__(self, rows: Sequence[int], columns: Sequence[int], erase: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rows, self.columns, self.erase = tuple(rows), tuple(columns), tuple(erase)

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        kept = tf.cast(frames[:, slice(*self.rows), slice(*self.columns)], tf.int32)
        sums = kept[..., :1] + kept[..., 1:2] + kept[..., 2:]
        if self.erase:
            sums = tf.where(tf.equal(sums, sum(self.erase)), 0, sums)
        return tf.cast((sums + 1) // 3, tf.uint8)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rows": self.rows, "columns": self.columns, "erase": self.erase}
