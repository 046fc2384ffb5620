"""Transitions in host memory, which NumPy appends to and compiled code reads."""

import functools
import math

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.machine import memory_bytes
from tfrl.math.returns import n_step_returns
from tfrl.memory.base import Inputs, Layout, Memory
from tfrl.memory.batch import Batch
from tfrl.memory.frames import FramePool, expected_bytes
from tfrl.memory.shared import Shared
from tfrl.settings import StoredSettings
from tfrl.spaces.observations import channel_axis
from tfrl.spaces.rows import SIDES, Rows

_LINKS = ("following", "successors")  # The latter is the same environment's next row, whatever its episode.


class Ring(Memory):
    """Row `n % capacity` holds transition number n. A kind says when learning is due, and from which rows."""

    def __init__(self, layout: Layout, settings: StoredSettings) -> None:
        super().__init__(layout)
        self._settings = settings
        # In many dimensions, what followed an action was soon far from what today's policy would do.
        self._n_step = settings.n_step or (3 if self._actions.size < 4 else 1)
        # One draw gives this many rows, and a batch takes that many draws.
        self._length = min(settings.sequence_steps, settings.batch_size) if self._state_size else 1
        self._draws_in_batch = settings.batch_size // self._length
        self._images = [index for index, leaf in enumerate(self._leaves) if channel_axis(leaf.space) is not None]
        self._pooled = {f"{side}_{index}": index for index in self._images for side in SIDES}  # These hold slots.

    def _row_bytes(self) -> int:
        each = 9 + 4 * (self._actions.size + self._state_size)
        for index, leaf in enumerate(self._leaves):
            each += expected_bytes(leaf) if index in self._images else 2 * math.prod(leaf.shape) * leaf.dtype.itemsize
        return each

    def _allocate(self, capacity: int, subject: str, remedy: str) -> None:
        if (needed := self._row_bytes() * capacity) > 0.9 * (memory := memory_bytes()):
            raise UsageError(
                f"{subject} needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:.1f} GB. "
                f"{remedy} below {int(0.9 * memory / self._row_bytes()):,}."
            )
        self.capacity, self.count = capacity, 0
        self._latest: dict[int, int] = {}
        self._pools = {index: FramePool(self._leaves[index], capacity) for index in self._images}
        self._columns: dict[str, Shared] = {}
        self._add_columns()

    def __len__(self) -> int:
        return min(self.count, self.capacity)

    @property
    def nbytes(self) -> int:
        """The memory that the stored transitions take."""
        columns = sum(column.array[: len(self)].nbytes for column in self._columns.values())
        return columns + sum(pool.frames.array[: pool.used].nbytes for pool in self._pools.values())

    def expect(self, num_envs: int, masked: bool) -> None:
        super().expect(1, masked)
        self._add_columns()

    def _add_columns(self) -> None:
        columns = self._schema()
        for name, (shape, dtype) in (
            columns | ({"successors": columns["following"]} if self._state_size else {})
        ).items():
            if name in self._pooled:
                shape, dtype = (self._pools[self._pooled[name]].depth,), np.dtype(np.int32)
            if name not in self._columns:
                self._columns[name] = Shared((self.capacity, *shape), dtype)
                self._columns[name].array[: len(self)] = True  # Only masks come late, and earlier rows had none.
        self._copied = [(name, self._columns[name].array) for name in columns if name not in (*self._pooled, *_LINKS)]

    def tensors(self) -> Inputs:
        """What a block reads. The tensors see later writes."""
        shared = self._columns | {f"frames_{index}": pool.frames for index, pool in self._pools.items()}
        return {name: one.tensor for name, one in shared.items()}

    def _specs(self) -> dict[str, tf.TensorSpec]:
        tensors = self.tensors()
        self._tensors = list(tensors.values())  # In the order of the program that is being made.
        return {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}

    def append(self, new: Rows) -> None:
        count, start = new.size, self.count % self.capacity
        if count > (room := self.capacity - start):
            self.append(new.select(slice(room)))
            self.append(new.select(slice(room, None)))
            return
        for name, column in self._copied:
            column[start : start + count] = new.get(name, True)  # A missing mask allows everything.
        for index, pool in self._pools.items():
            befores, afters = (self._columns[f"{side}_{index}"].array for side in SIDES)
            images = zip(new["envs"].tolist(), new[f"before_{index}"], new[f"after_{index}"])
            for row, (env, before, after) in enumerate(images, start):
                slots = pool.store(env, before, after)
                if self.count >= self.capacity:
                    pool.release(befores[row])
                    pool.release(afters[row])
                befores[row], afters[row] = slots[: pool.depth], slots[pool.depth :]

        # Memoryviews, whose single reads and writes are the cheapest.
        following, terminated = self._columns["following"].array.data, self._columns["terminated"].array.data
        successors = self._columns["successors"].array.data if self._state_size else None
        oldest = max(0, self.count + count - self.capacity)
        for row, (previous, first) in enumerate(zip(new.link(self._latest, self.count), new["first"].tolist()), start):
            following[row] = row
            # A lost life terminates without ending the episode, and n-step returns must stop there too.
            if previous >= oldest and not (first or terminated[previous % self.capacity]):
                following[previous % self.capacity] = row
            if successors is not None:
                successors[row] = successors[previous % self.capacity if previous >= oldest else row] = row
        self.count += count

    def _read(self, inputs: Inputs, name: str, rows: tf.Tensor) -> tf.Tensor:
        values = tf.gather(inputs[name], rows)
        if (index := self._pooled.get(name)) is None:
            return values
        images = self._pools[index].gather(inputs[f"frames_{index}"], tf.reshape(values, [-1, values.shape[-1]]))
        return tf.reshape(images, [*rows.shape, *images.shape[1:]])

    def _transitions(self, inputs: Inputs, rows: tf.Tensor, returns: tuple[tf.Tensor, ...]) -> Batch:
        rewards, discounts, last = returns
        columns = {"rewards": rewards, "actions": tf.gather(inputs["actions"], rows)}
        for side, at in zip(SIDES, (rows, last)):
            columns |= {name: self._read(inputs, name, at) for name in self._columns if name.startswith(side)}
        return self._batch(columns, discounts)

    def _returns(self, inputs: Inputs, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        links = inputs["rewards"], inputs["terminated"], inputs["following"]
        return n_step_returns(rows, *links, self._settings.gamma, self._n_step)

    def gather(self, inputs: Inputs, rows: tf.Tensor) -> Batch:
        """The n-step transitions that start at `rows`."""
        # Reading on the host keeps the storage off a GPU, and keeps TensorFlow from caching a copy of it there.
        with tf.device("CPU:0"):
            return self._transitions(inputs, rows, self._returns(inputs, rows))

    def drawn(self, inputs: Inputs, starts: tf.Tensor) -> Batch:
        """The batch for one row from each draw. With memory, a sequence's burn-in begins there."""
        if not self._state_size:
            return self.gather(inputs, starts)

        def advance(rows: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
            successors = tf.gather(inputs["successors"], rows)
            return tf.where(tf.equal(successors, rows), starts, successors)  # Past the newest row, it begins again.

        # A sequence runs on into the next episode, so that every row is real and no hook needs a mask.
        burn_in, length, reach = self._settings.burn_in, self._length, self._n_step
        with tf.device("CPU:0"):
            later = tf.scan(advance, tf.range(burn_in + length + reach - 1), starts, 1)[:-1]
            rows = tf.transpose(tf.concat([starts[None], later], 0))
            learned = tf.reshape(rows[:, burn_in : burn_in + length], [-1])
            batch = self._transitions(inputs, learned, returns := self._returns(inputs, learned))
            ahead = tf.stack([rows[:, burn_in + step : burn_in + step + length] for step in range(reach)], 2)
            arrived = tf.equal(ahead, tf.reshape(returns[2], [-1, length, 1]))
            last = tf.range(length) + tf.reduce_min(tf.where(arrived, tf.range(reach), reach - 1), 2)
            sequences = self._sequences(functools.partial(self._read, inputs), rows, last, batch.next_observations)
        return batch._replace(sequences=sequences)
