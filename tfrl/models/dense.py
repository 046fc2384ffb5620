"""A dense layer whose gradient XLA computes sooner on a CPU.

XLA's quickest matrix product cannot transpose its left side, which a kernel's gradient needs. A plain transposition is
folded back into the product, so each form here hides it behind another operation.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

_NARROW = 32
_FEWEST_ROWS = 64  # With fewer, the added operations cost more than they save.


def _product_and_sums(left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`left` transposed times `right`, and the sums of `right`'s columns."""
    if left.shape[1] > _NARROW and left.shape[1] % 2 == 0:
        halves = tf.transpose(tf.reshape(left, [-1, 2, left.shape[1] // 2]), [1, 2, 0])
        return tf.reshape(halves @ right, [left.shape[1], -1]), tf.reduce_sum(right, 0)
    both = tf.concat([tf.transpose(left), tf.ones([1, tf.shape(left)[0]], left.dtype)], 0) @ right
    return both[:-1], both[-1]


@tf.custom_gradient
def _affine(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable[..., object]]:
    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        width, units = kernel.shape
        if units == 1:
            own = tf.matmul(inputs, upstream, transpose_a=True), tf.reduce_sum(upstream, 0)
        elif units < min(width, _NARROW):  # The narrower side is the cheaper to transpose.
            own = tf.transpose(_product_and_sums(upstream, inputs)[0]), tf.reduce_sum(upstream, 0)
        else:
            own = _product_and_sums(inputs, upstream)
        return tf.matmul(upstream, kernel, transpose_b=True), *own

    return tf.nn.bias_add(inputs @ kernel, bias), gradients


@keras.saving.register_keras_serializable("tfrl")
class QuickDense(keras.layers.Dense):
    """For [batch, width] inputs, with a bias. Outside training it is Keras's own, and so are the exports."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not training or (inputs.shape[0] or _FEWEST_ROWS) < _FEWEST_ROWS:
            return super().call(inputs)
        return self.activation(_affine(inputs, tf.convert_to_tensor(self.kernel), tf.convert_to_tensor(self.bias)))
