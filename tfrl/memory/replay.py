"""Replay: the latest transitions, sampled uniformly or by priority, beside any demonstrations."""

import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.memory.base import Assess, Draws, Inputs, Layout, Plan
from tfrl.memory.batch import Batch
from tfrl.memory.logged import Logged
from tfrl.memory.priorities import Priorities
from tfrl.memory.ring import Ring
from tfrl.memory.shared import Shared
from tfrl.settings import OffPolicySettings
from tfrl.spaces.rows import Room, Rows, State

_MOST_ROWS, _MOST_BYTES = 1_000_000, 2 * 10**9  # Of a replay whose capacity is not given.
_SHOWN = "shown_"  # Begins the names of the demonstrations' inputs.
_SHOWN_SHARE = 0.25


class Replay(Ring):
    """Learning is due at each multiple of `train_every` steps."""

    _settings: OffPolicySettings

    def __init__(self, layout: Layout, settings: OffPolicySettings) -> None:
        super().__init__(layout, settings)
        self.demonstrations: Logged | None = None
        fitting = max(settings.train_every, min(_MOST_ROWS, _MOST_BYTES // self._row_bytes()))
        capacity = settings.replay_capacity or fitting
        self._allocate(capacity, f"A replay_capacity of {capacity:,}", "Lower replay_capacity")
        self.priorities = None
        if settings.prioritized:
            self.priorities = Priorities(self.capacity, settings.priority_exponent, settings.importance_exponent)
        updates = settings.gradient_steps or max(1, round(settings.train_every * settings.updates_per_step))
        self._draws = Shared((updates, self._draws_in_batch), np.float64)
        self._counts = Shared((3,), np.int64)

    def show(self, dataset: Dataset | None) -> None:
        """Draws a share of each batch from `dataset` from now on."""
        old = self.demonstrations
        if (dataset is None and old is None) or (dataset is not None and old is not None and old.holds(dataset)):
            return
        shown = None
        if dataset is not None:
            (shown := Logged(self.layout, self._settings)).load(dataset, counting=True)
        self.demonstrations = shown
        self.expect(1, shown is not None and shown.masked)
        vars(self).pop("program", None)

    def expect(self, num_envs: int, masked: bool) -> None:
        super().expect(num_envs, masked)
        if self.demonstrations is not None:
            self.demonstrations.expect(1, self.masked)

    def tensors(self) -> Inputs:
        shown = {} if self.demonstrations is None else self.demonstrations.tensors()
        own = {"draws": self._draws.tensor, "counts": self._counts.tensor, **super().tensors()}
        return own | {_SHOWN + name: tensor for name, tensor in shown.items()}

    def room(self) -> Room:
        past = self.steps % self._settings.train_every
        return Room(0 if self._pending and not past else self._settings.train_every - past)

    def will_update(self) -> bool:
        return self.steps > self._settings.learning_starts

    def _store(self, rows: Rows, random: np.random.Generator) -> None:
        self.append(stored := self.intake.prepare(rows))
        self.intake.count_observations(stored)

    def plan(self, random: np.random.Generator, updates: int) -> Plan:
        self._store(self._take_pending(), random)
        if not self.will_update():
            return Plan([], 0)
        random.random(out=self._draws.array)
        self._counts.array[:] = self.steps, updates, self.count
        return Plan(self._tensors, len(self._draws.array))

    def _draw(self, inputs: Inputs, assess: Assess) -> Draws:
        every, priorities, count = self._settings.train_every, self.priorities, len(self._draws.array)
        with tf.device("CPU:0"):
            steps, updates, stored = tf.unstack(inputs["counts"])
        size = tf.cast(tf.minimum(stored, self.capacity), tf.float64)
        if priorities:
            unranked = tf.where(updates > 0, every, self.capacity)
            priorities.add(tf.maximum(stored - tf.cast(unranked, tf.int64), 0), stored)

        def own(draws: tf.Tensor) -> Batch:
            if not priorities:
                return self._sampled(inputs, tf.cast(draws * size, tf.int32), draws)
            rows, weights = priorities.sample(draws)
            batch = self._sampled(inputs, rows, draws)
            # A sequence's errors are its first row's priority.
            priorities.update(rows, tf.reduce_mean(tf.reshape(tf.abs(assess(batch)), [rows.shape[0], -1]), axis=1))
            return batch._replace(weights=tf.repeat(weights, self._length) if self._length > 1 else weights)

        def draw(index: tf.Tensor) -> Batch:
            previous, step = (steps - every + position * every // count for position in (index, index + 1))
            self._clock.set(previous, step, updates + index + 1)
            with tf.device("CPU:0"):
                draws = tf.gather(inputs["draws"], index)
            if self.demonstrations is None:
                return own(draws)
            shown = max(1, round(_SHOWN_SHARE * draws.shape[0]))
            theirs = {name.removeprefix(_SHOWN): one for name, one in inputs.items() if name.startswith(_SHOWN)}
            other = self.demonstrations.drawn(theirs, tf.cast(draws[-shown:] * len(self.demonstrations), tf.int32))
            mine = own(draws[: max(1, draws.shape[0] - shown)])
            return tf.nest.map_structure(lambda *both: None if both[0] is None else tf.concat(both, 0), mine, other)

        return count, draw

    def _sampled(self, inputs: Inputs, rows: tf.Tensor, draws: tf.Tensor) -> Batch:
        """The batch for `rows`, which the uniform `draws` chose."""
        return self.drawn(inputs, rows)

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
