"""Memory that NumPy writes and TensorFlow reads, with no copy between them."""

import math

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # What TensorFlow's kernels assume.


class Shared:
    """Zeros, as `array` and as `tensor`. Pages take memory only once written.

    Pass `tensor` to a compiled function as an argument: a small captured one would become a constant.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        self.array = memory[start : start + size].view(dtype).reshape(shape)
        self.tensor = tf.experimental.dlpack.from_dlpack(self.array.__dlpack__())
