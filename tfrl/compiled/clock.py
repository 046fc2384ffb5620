"""Time and randomness as compiled code sees them. Python numbers would be frozen by tracing."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfrl.math.schedules import Linear


class Clock:
    """Where the running update stands. A block's updates are spread evenly over its environment steps."""

    def __init__(self) -> None:
        self._values = tf.Variable(tf.zeros([3], tf.int64), trainable=False)
        self.variables = [self._values]

    def set(self, previous_step: tf.Tensor, step: tf.Tensor, update: tf.Tensor) -> None:
        self._values.assign(tf.stack([previous_step, step, update]))

    @property
    def step(self) -> tf.Tensor:
        return self._values[1]

    @property
    def update(self) -> tf.Tensor:
        """This update's number, from 1."""
        return self._values[2]

    def passed(self, interval: int) -> tf.Tensor:
        """Whether a multiple of `interval` environment steps came since the previous update."""
        return self._values[1] // interval > self._values[0] // interval


class ClockSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A `Linear` learning rate. It counts environment steps, where Keras's schedules count updates."""

    def __init__(self, schedule: Linear, clock: Clock) -> None:
        self._schedule, self._clock = schedule, clock

    def __call__(self, _: object) -> tf.Tensor:
        return self._schedule.at(tf.cast(self._clock.step, tf.float32), tf.minimum)


def uniform_from_seed(shape: Sequence[int] | tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Draws in (0, 1), made from integers: those agree between eager, graph and XLA, and floats do not."""
    integers = tf.random.stateless_uniform(shape, seed, 0, 2**23, tf.int32, alg="philox")
    return (tf.cast(integers, tf.float32) + 0.5) / 2**23


class RandomStream:
    """Random numbers for training hooks. They follow the agent's seed and survive a checkpoint."""

    def __init__(self, seed: int) -> None:
        self._seed = tf.Variable([seed, 0], dtype=tf.int64, trainable=False)
        self.variables = [self._seed]

    def uniform(self, shape: Sequence[int] | tf.Tensor) -> tf.Tensor:
        return uniform_from_seed(shape, tf.convert_to_tensor(self._seed.assign_add([0, 1])))

    def normal(self, shape: Sequence[int] | tf.Tensor) -> tf.Tensor:
        return tf.math.ndtri(self.uniform(shape))
