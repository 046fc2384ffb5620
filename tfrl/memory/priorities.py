"""Proportional prioritized sampling (Schaul et al., 2016), in operations that compile."""

import numpy as np
import tensorflow as tf

# A wide tree is shallow, and each level costs a few kernels whatever its width.
FANOUT = 16
_CHUNK = 32


class Priorities:
    """A sum tree. Each level is [nodes, FANOUT]: the sums under each node's children."""

    def __init__(self, capacity: int, exponent: float, importance_exponent: float) -> None:
        self._capacity, self._exponent, self._importance_exponent = capacity, exponent, importance_exponent
        self._levels: list[tf.Variable] = []  # Leaves first.
        nodes = capacity
        while not self._levels or nodes > 1:
            nodes = -(-nodes // FANOUT)
            self._levels.append(tf.Variable(tf.zeros([nodes, FANOUT]), trainable=False))
        self._highest = tf.Variable(1.0, trainable=False)
        self.variables = [*self._levels, self._highest]

    def sample(self, draws: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows and their importance weights (at most 1), for uniform `draws` [batch] in [0, 1)."""
        positions = tf.range(FANOUT)
        running_sum = np.triu(np.ones((FANOUT, FANOUT), np.float32))
        rows = tf.zeros_like(draws, tf.int32)
        remaining = tf.cast(draws, tf.float32) * tf.reduce_sum(self._levels[-1])
        for level in reversed(self._levels):
            sums = tf.gather(level, rows)
            ends = sums @ running_sum
            # Rounding must never lead to an empty child: fall back on the last one that is not.
            first_past = tf.reduce_min(tf.where((ends > remaining[:, None]) & (sums > 0), positions, FANOUT), 1)
            child = tf.minimum(first_past, tf.reduce_max(tf.where(sums > 0, positions, 0), 1))
            remaining -= tf.reduce_sum(tf.where(positions < child[:, None], sums, 0.0), 1)
            rows = rows * FANOUT + child
        priorities = tf.gather(sums, child, batch_dims=1)
        return rows, (tf.reduce_min(priorities) / priorities) ** self._importance_exponent

    def update(self, rows: tf.Tensor, errors: tf.Tensor) -> None:
        priorities = (tf.abs(errors) + 1e-6) ** self._exponent
        self._highest.assign(tf.maximum(self._highest, tf.reduce_max(priorities)))
        # A row drawn twice gets one value, so the order of the writes cannot matter.
        self._write(rows, tf.reduce_max(tf.where(tf.equal(rows[:, None], rows), priorities, 0.0), 1))

    def add(self, start: tf.Tensor, stop: tf.Tensor) -> None:
        """Gives transitions `start` to `stop` the highest priority so far."""

        def add_chunk(first: tf.Tensor) -> list[tf.Tensor]:
            # Repeating the last row keeps the shape fixed.
            numbers = tf.minimum(first + tf.range(_CHUNK, dtype=tf.int64), stop - 1)
            self._write(tf.cast(numbers % self._capacity, tf.int32), tf.fill([_CHUNK], self._highest))
            return [first + _CHUNK]

        tf.while_loop(lambda first: first < stop, add_chunk, [start])

    def _write(self, rows: tf.Tensor, sums: tf.Tensor) -> None:
        for level in self._levels:
            level.scatter_nd_update(tf.stack([rows // FANOUT, rows % FANOUT], 1), sums)
            rows //= FANOUT
            sums = tf.reduce_sum(tf.gather(level, rows), 1)
