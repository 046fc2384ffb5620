"""The default optimizer."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule as Schedule

from tfrl.errors import UsageError
from tfrl.math.packing import Packing


class PackedAdam(keras.optimizers.Optimizer):
    """`keras.optimizers.Adam` with its default settings, and one pair of moments for all small variables.

    Args:
        slowing: gives a factor on the learning rate, which leaves that a number for callbacks to set.
        unit: gives a factor on epsilon, for losses that are very small throughout.
    """

    def __init__(
        self,
        learning_rate: float | Schedule,
        slowing: Callable[[], tf.Tensor] | None = None,
        unit: Callable[[], tf.Tensor] | None = None,
    ) -> None:
        super().__init__(learning_rate=learning_rate, name="adam")
        self._slowing, self._unit = slowing, unit

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self._trained, self._packing = list(variables), Packing(variables)
        shapes = [pack.shape for pack in self._packing.pack(variables)]
        self._moments = [(self.add_variable(shape), self.add_variable(shape)) for shape in shapes]

    def apply(
        self, grads: Sequence[tf.Tensor | None], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        if not self.built:
            self.build(trainable_variables or [])
        given = {id(variable): gradient for gradient, variable in zip(grads, trainable_variables or self._trained)}
        if not given.keys() <= set(map(id, self._trained)):
            raise UsageError("This optimizer was made for other variables. Make one with self.make_optimizer(network).")
        found = [given.get(id(variable)) for variable in self._trained]
        gradients = self._packing.pack(
            [tf.zeros(one.shape) if gradient is None else gradient for gradient, one in zip(found, self._trained)]
        )
        step = tf.cast(self.iterations + 1, tf.float32)
        rate = self.learning_rate * tf.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        rate = rate * self._slowing() if self._slowing else rate
        epsilon = 1e-7 * self._unit() if self._unit else 1e-7
        # Depending on the first layer's gradient orders every write after the backward pass, or XLA copies weights.
        rate += 0.0 * tf.reshape(gradients[0], [-1])[0]
        changes = []
        for gradient, (mean, square) in zip(gradients, self._moments):
            mean.assign_add(0.1 * (gradient - mean))
            square.assign_add(0.001 * (tf.square(gradient) - square))
            changes.append(rate * mean / (tf.sqrt(square) + epsilon))
        for variable, change, gradient in zip(self._trained, self._packing.unpack(changes), found):
            if gradient is not None:
                value = variable - change
                variable.assign(value if variable.constraint is None else variable.constraint(value))
        self.iterations.assign_add(1)
