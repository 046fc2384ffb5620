"""From raw observations to what networks take."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.math.precision import split_float64
from tfrl.spaces.observations import Leaf, ObservationLayout, channel_axis

# What networks take: one tensor, or several by name.
type Encoded = tf.Tensor | dict[str, tf.Tensor]


def leaf_specs(leaves: Sequence[Leaf], batch: int | None = None) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((batch, *leaf.shape), leaf.dtype, leaf.name) for leaf in leaves]


def _stored_layout(layout: ObservationLayout, preprocess: keras.Layer) -> ObservationLayout:
    result = preprocess(layout.nest([tf.constant(leaf) for leaf in layout.examples(2)]))
    if not tf.is_tensor(result) or preprocess.variables:
        raise UsageError(
            "preprocess must return one tensor and hold no variables, since replay keeps its output. "
            "Move what learns or draws random numbers into the network."
        )
    low, high = (0, 255) if result.dtype == tf.uint8 else (-np.inf, np.inf)
    return ObservationLayout(spaces.Box(low, high, tuple(result.shape[1:]), result.dtype.as_numpy_dtype))


def _holds_pixels(space: spaces.Box) -> bool:
    """Else it only has the shape of an image, as prices by asset and day have, or a grid of small codes."""
    in_range = space.dtype == np.uint8 or (space.low.min(), space.high.max()) in ((0, 1), (-1, 1), (0, 255))
    return in_range and sorted(space.shape)[-2] >= 16


def _bit_count(space: spaces.Box) -> int:
    """How many bits the cells of a grid of codes have; 0 for any other leaf."""
    if channel_axis(space) is None or space.dtype.kind not in "iu" or _holds_pixels(space):
        return 0
    span = int(space.high.max()) - int(space.low.min())
    return span.bit_length() if 1 < span < 256 else 0


def _bits(codes: tf.Tensor, count: int) -> tf.Tensor:
    """`count` channels for each channel of whole numbers. In floats, which every export format has."""
    shifted = tf.floor(tf.reshape(codes, [-1, 1]) * np.float32(0.5 ** np.arange(count)))
    return tf.reshape(shifted - 2 * tf.floor(shifted / 2), [-1, *codes.shape[1:3], codes.shape[3] * count])


def _channels_last(leaf: Leaf, images: tf.Tensor) -> tf.Tensor:
    if len(leaf.shape) == 2:
        return images[..., None]
    if len(leaf.shape) == 4:
        depth, height, width, channels = leaf.shape
        return tf.reshape(tf.transpose(images, [0, 2, 3, 1, 4]), [-1, height, width, depth * channels])
    return tf.transpose(images, [0, 2, 3, 1]) if channel_axis(leaf.space) == 0 else images


def moments_of(statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance in one of an encoder's variables."""
    mean, precision, *rest = statistics.astype(float)
    return mean + sum(rest), np.divide(1, precision**2, out=np.zeros_like(mean), where=precision > 0)


class Encoder(keras.Layer):
    """`compact` runs before storage and `encode` after sampling; acting runs both.

    A lone Box keeps its shape, and an image becomes [batch, height, width, channels] in [0, 1]. Other leaves
    are flattened (discrete ones one-hot) and joined into a vector. Where there is more than one result,
    they come as a dict: "vector", and each image under its leaf's name.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        preprocess: keras.Layer | None,
        normalize: bool,
        center_pixels: bool,
        revision: int,
        code_bits: bool = False,
    ) -> None:
        super().__init__(name="encoder", dtype="float32")
        self.layout, self.preprocess, self.center_pixels = layout, preprocess, center_pixels
        self._current = revision > 1
        self.options = {"normalize": normalize, "center_pixels": center_pixels, "revision": revision}
        self.options["code_bits"] = code_bits
        self.stored = layout if preprocess is None else _stored_layout(layout, preprocess)
        self.has_images = any(channel_axis(leaf.space) is not None for leaf in self.stored.leaves)
        self._bit_counts = {leaf.name: _bit_count(leaf.space) for leaf in self.stored.leaves if code_bits}
        self.has_codes = any(self._bit_counts.values())
        # By leaf name, stacked: the mean, the reciprocal of the deviation, and for wide types the mean's lost digits.
        self.statistics = {
            leaf.name: self.add_weight(
                (3 if self._current and leaf.dtype.itemsize >= 4 and leaf.dtype != np.float32 else 2, *leaf.shape),
                lambda shape, dtype: tf.stack([tf.fill(shape[1:], float(row == 1)) for row in range(shape[0])]),
                trainable=False,
            )
            for leaf in self.stored.leaves
            if normalize and isinstance(leaf.space, spaces.Box)
            if channel_axis(leaf.space) is None or (self._current and not _holds_pixels(leaf.space))
        }
        self.built = True

    def get_moments(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return moments_of(self.statistics[name].numpy())

    def set_moments(self, name: str, mean: np.ndarray, variance: np.ndarray) -> None:
        """A feature that has been constant encodes as 0. No fixed epsilon is added, since that would have a unit."""
        varies = variance > 1e-26 * mean**2 + 1e-60
        precision = varies / np.sqrt(variance + ~varies) if self._current else 1 / np.sqrt(variance + 1e-8)
        variable = self.statistics[name]
        rows = [mean, precision, mean - np.float32(mean)][: variable.shape[0]]
        variable.value.assign(np.array(rows, np.float32), read_value=False)

    def compact(self, leaves: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return list(leaves) if self.preprocess is None else [self.preprocess(self.layout.nest(leaves))]

    def encode(self, stored: Sequence[tf.Tensor]) -> Encoded:
        results, vectors = {}, []
        for leaf, values in zip(self.stored.leaves, stored):
            if channel_axis(leaf.space) is not None:
                results[leaf.name] = self._encode_image(leaf, values)
            elif leaf.shape and not leaf.path and isinstance(leaf.space, spaces.Box):
                return self._encode_numbers(leaf, values)
            else:
                encoded = self._encode_numbers(leaf, values)
                vectors.append(tf.reshape(encoded, [-1, math.prod(encoded.shape[1:])]))
        if vectors:
            results["vector_" if "vector" in results else "vector"] = tf.concat(vectors, 1)
        return results if len(results) > 1 else results.popitem()[1]

    def example(self, count: int = 2) -> Encoded:
        """An encoded batch, to build and check networks on."""
        return self.encode([tf.constant(leaf) for leaf in self.stored.examples(count)])

    def _encode_numbers(self, leaf: Leaf, values: tf.Tensor) -> tf.Tensor:
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(leaf.space.nvec if leaf.shape else leaf.space.n)  # type: ignore[union-attr]
            indices = tf.reshape(tf.cast(values, tf.int32) - np.int32(leaf.space.start), [-1, len(counts)])
            return tf.concat([tf.one_hot(indices[:, i], int(count)) for i, count in enumerate(counts)], 1)
        if leaf.name not in self.statistics:
            return tf.cast(values, tf.float32)
        mean, precision, *rest = tf.unstack(tf.convert_to_tensor(self.statistics[leaf.name]))
        if rest:  # Centred before the digits are lost.
            rounded, lost = split_float64(values)
            centred = (rounded - mean) + (lost - rest[0])
        else:
            centred = tf.cast(values, tf.float32) - mean
        return tf.clip_by_value(centred * precision, -10.0, 10.0)

    def _encode_image(self, leaf: Leaf, images: tf.Tensor) -> tf.Tensor:
        scaled = self._scaled_image(leaf, images)
        if not (count := self._bit_counts.get(leaf.name)):
            return scaled
        # As a number, a code is nearly the same as its neighbour, which may stand for anything.
        codes = tf.cast(_channels_last(leaf, images), tf.float32) - float(leaf.space.low.min())
        return tf.concat([scaled, _bits(codes, count)], 3)

    def _scaled_image(self, leaf: Leaf, images: tf.Tensor) -> tf.Tensor:
        if leaf.name in self.statistics:
            return _channels_last(leaf, self._encode_numbers(leaf, images))
        images = tf.cast(_channels_last(leaf, images), tf.float32)
        low, high = float(leaf.space.low.min()), float(leaf.space.high.max())
        if not 0 < high - low < 1e6:
            return images
        bottom = -1.0 if self.center_pixels else 0.0
        scale = (1 - bottom) / (high - low)
        return images * scale + (bottom - low * scale) if bottom or low else images * scale
