"""Many small tensors as one. A call pays for each variable, and a loop for each kernel, whatever its size."""

import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

# Above this many elements, copying into a pack costs more than it saves.
_SMALL = 16_384


def flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


class Packing:
    """Joins the small tensors of a list into one vector, which comes first, and leaves the others as they are."""

    def __init__(self, like: Sequence[tf.Tensor]) -> None:
        self._shapes = [tuple(one.shape) for one in like]
        sizes = [math.prod(shape) for shape in self._shapes]
        self._small = [index for index, one in enumerate(like) if sizes[index] <= _SMALL and one.dtype == "float32"]
        self._large = [index for index in range(len(like)) if index not in self._small]
        self._sizes = [sizes[index] for index in self._small]

    def pack(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        small = [tensors[index] for index in self._small]
        return ([flatten(small)] if small else []) + [tf.convert_to_tensor(tensors[index]) for index in self._large]

    def unpack(self, packs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        parts = tf.split(packs[0], self._sizes) if self._small else []
        tensors = dict(zip(self._small + self._large, itertools.chain(parts, packs[bool(self._small) :])))
        return [tf.reshape(tensors[index], shape) for index, shape in enumerate(self._shapes)]
