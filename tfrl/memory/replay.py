"""Replay: a ring in host memory that NumPy appends to and compiled code samples."""

import math

import numpy as np
import tensorflow as tf

from tfrl.compiled.clock import Clock
from tfrl.errors import UsageError
from tfrl.machine import memory_bytes
from tfrl.math.returns import n_step_returns
from tfrl.memory.base import Assess, Draws, Inputs, Memory, Plan
from tfrl.memory.batch import Batch
from tfrl.memory.frames import FramePool, expected_bytes
from tfrl.memory.intake import Intake
from tfrl.memory.priorities import Priorities
from tfrl.memory.shared import Shared
from tfrl.settings import OffPolicySettings
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import Leaf, channel_axis
from tfrl.spaces.rows import SIDES, Room, Rows, State, schema

_MOST_ROWS, _MOST_BYTES = 1_000_000, 2 * 10**9  # Of a replay whose capacity is not given.


def _capacity(leaves: list[Leaf], actions: ActionLayout, settings: OffPolicySettings) -> int:
    each = 9 + 4 * actions.size
    for leaf in leaves:
        plain = channel_axis(leaf.space) is None
        each += 2 * math.prod(leaf.shape) * leaf.dtype.itemsize if plain else expected_bytes(leaf)
    capacity = settings.replay_capacity or max(settings.train_every, min(_MOST_ROWS, _MOST_BYTES // each))
    memory = memory_bytes()
    if each * capacity > 0.9 * memory:
        raise UsageError(
            f"A replay_capacity of {capacity:,} needs {each * capacity / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:.1f} GB. Lower replay_capacity below {int(0.9 * memory / each):,}."
        )
    return capacity


class Replay(Memory):
    """Row `n % capacity` holds transition number n. Learning is due at each multiple of `train_every` steps."""

    def __init__(self, intake: Intake, actions: ActionLayout, clock: Clock, settings: OffPolicySettings) -> None:
        super().__init__(intake, actions, clock)
        self._settings, self.capacity = settings, _capacity(self._leaves, actions, settings)
        self.count = 0
        # In many dimensions, what followed an action was soon far from what today's policy would do.
        self._n_step = settings.n_step or (3 if actions.size < 4 else 1)
        self.priorities = None
        if settings.prioritized:
            self.priorities = Priorities(self.capacity, settings.priority_exponent, settings.importance_exponent)
        self._latest: dict[int, int] = {}
        images = {index: leaf for index, leaf in enumerate(self._leaves) if channel_axis(leaf.space) is not None}
        self._pools = {index: FramePool(leaf, self.capacity) for index, leaf in images.items()}
        self._pooled = {f"{side}_{index}": index for index in images for side in SIDES}  # These columns hold slots.
        updates = settings.gradient_steps or max(1, round(settings.train_every * settings.updates_per_step))
        self._draws = Shared((updates, settings.batch_size), np.float64)
        self._counts = Shared((3,), np.int64)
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
        for name, (shape, dtype) in schema(self._leaves, self._actions, self.masked).items():
            if name in self._pooled:
                shape, dtype = (self._pools[self._pooled[name]].depth,), np.dtype(np.int32)
            if name not in self._columns:
                self._columns[name] = Shared((self.capacity, *shape), dtype)
                self._columns[name].array[: len(self)] = True  # Only masks come late, and earlier rows had none.
        self._copied = [
            (name, one.array) for name, one in self._columns.items() if name not in (*self._pooled, "following")
        ]
        self._tensors = list(self.tensors().values())

    def tensors(self) -> Inputs:
        """What a block reads. The tensors see later writes."""
        shared = {"draws": self._draws, "counts": self._counts, **self._columns}
        shared |= {f"frames_{index}": pool.frames for index, pool in self._pools.items()}
        return {name: one.tensor for name, one in shared.items()}

    def room(self) -> Room:
        past = self.steps % self._settings.train_every
        return Room(0 if self._pending and not past else self._settings.train_every - past)

    def will_update(self) -> bool:
        return self.steps > self._settings.learning_starts

    def plan(self, random: np.random.Generator, updates: int) -> Plan:
        stored = self.intake.prepare(self._take_pending())
        self.append(stored)
        self.intake.count_observations(stored)
        if not self.will_update():
            return Plan([], 0)
        random.random(out=self._draws.array)
        self._counts.array[:] = self.steps, updates, self.count
        return Plan(self._tensors, len(self._draws.array))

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
        oldest = max(0, self.count + count - self.capacity)
        for row, previous in enumerate(new.link(self._latest, self.count), start):
            following[row] = row
            # A lost life terminates without ending the episode, and n-step returns must stop there too.
            if previous >= oldest and not terminated[previous % self.capacity]:
                following[previous % self.capacity] = row
        self.count += count

    def gather(self, inputs: Inputs, rows: tf.Tensor) -> Batch:
        """The n-step transitions that start at `rows`."""
        links = inputs["rewards"], inputs["terminated"], inputs["following"]
        # Reading on the host keeps the storage off a GPU, and keeps TensorFlow from caching a copy of it there.
        with tf.device("CPU:0"):
            rewards, discounts, last = n_step_returns(rows, *links, self._settings.gamma, self._n_step)
            columns = {"rewards": rewards, "actions": tf.gather(inputs["actions"], rows)}
            for side, at in zip(SIDES, (rows, last)):
                columns |= {name: tf.gather(inputs[name], at) for name in self._columns if name.startswith(side)}
            for name, index in self._pooled.items():
                columns[name] = self._pools[index].gather(inputs[f"frames_{index}"], columns[name])
        return self._batch(columns, discounts)

    def _specs(self) -> dict[str, tf.TensorSpec]:
        return {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in self.tensors().items()}

    def _draw(self, inputs: Inputs, assess: Assess) -> Draws:
        every, priorities, count = self._settings.train_every, self.priorities, len(self._draws.array)
        with tf.device("CPU:0"):
            steps, updates, stored = tf.unstack(inputs["counts"])
        size = tf.cast(tf.minimum(stored, self.capacity), tf.float64)
        if priorities:
            unranked = tf.where(updates > 0, every, self.capacity)
            priorities.add(tf.maximum(stored - tf.cast(unranked, tf.int64), 0), stored)

        def draw(index: tf.Tensor) -> Batch:
            previous, step = (steps - every + position * every // count for position in (index, index + 1))
            self._clock.set(previous, step, updates + index + 1)
            with tf.device("CPU:0"):
                draws = tf.gather(inputs["draws"], index)
            if not priorities:
                return self.gather(inputs, tf.cast(draws * size, tf.int32))
            rows, weights = priorities.sample(draws)
            batch = self.gather(inputs, rows)
            errors = tf.reshape(tf.abs(assess(batch)), [self._settings.batch_size, -1])
            priorities.update(rows, tf.reduce_mean(errors, axis=1))
            return batch._replace(weights=weights)

        return count, draw

    def get_state(self) -> State:
        columns = {name: column.array[: len(self)] for name, column in self._columns.items()}
        pools = [pool.get_state() for pool in self._pools.values()]
        unread = {"count": self.count, "latest": list(self._latest.items()), "columns": columns, "pools": pools}
        return {**super().get_state(), "unread": unread}

    def set_state(self, state: State) -> None:
        """Arrays under "unread" go from the file straight to their place, so loading does not double the memory."""
        super().set_state(state)
        ring = state["unread"]
        self.count, self._latest = ring["count"], dict(ring["latest"])
        for name, column in self._columns.items():
            ring["columns"][name].read_into(column.array[: len(self)])
        for pool, saved in zip(self._pools.values(), ring["pools"], strict=True):
            pool.set_state(saved)
