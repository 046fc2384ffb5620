"""Keeping the digits that a cast to float32 drops."""

import tensorflow as tf


def _position(values: tf.Tensor) -> tf.Tensor:
    """Neighbouring float64 values have neighbouring bit patterns."""
    return tf.bitcast(tf.cast(values, tf.float64), tf.int64)


def split_float64(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Two float32 tensors whose sum is `values`: the rounded values, and what rounding took away.

    LiteRT has no float64 arithmetic, so this counts the float64 steps between the two, and measures a step's size.
    """
    rounded = tf.cast(values, tf.float32)
    nearby = rounded * (1 - 2**-22)
    lost, known = (tf.cast(_position(one) - _position(rounded), tf.float32) for one in (values, nearby))
    return rounded, lost * ((nearby - rounded) / tf.minimum(known, -1.0))
