"""A dataset as a memory: all its transitions at once, and a step for each update."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.errors import UsageError
from tfrl.memory.base import Assess, Draws, Inputs, Layout, Plan
from tfrl.memory.batch import Batch
from tfrl.memory.ring import Ring
from tfrl.memory.shared import Shared
from tfrl.settings import StoredSettings
from tfrl.spaces.observations import Observed
from tfrl.spaces.rows import Room, Rows

_ENV = -2  # Apart from the environments, and from the program's own loop.
_STRETCH_BYTES = 2**24
_BLOCK = 200  # The most updates in one call, during which Ctrl-C waits.


class Logged(Ring):
    """`bootstraps` says whether next observations are learned from. If so, a last step without one is left out."""

    def __init__(self, layout: Layout, settings: StoredSettings, bootstraps: bool = True) -> None:
        super().__init__(layout, settings)
        self._bootstraps, self._fingerprint = bootstraps, ""
        self._counts = Shared((2,), np.int64)
        self._allocate(1, "A row", "Bring its size")

    def holds(self, dataset: Dataset) -> bool:
        if not isinstance(dataset, Dataset):
            raise UsageError(f"Expected a tfrl.Dataset, as tfrl.read_dataset(path) gives. Received: {dataset!r}")
        return dataset.fingerprint == self._fingerprint

    def load(self, dataset: Dataset, counting: bool) -> None:
        """With `counting`, the statistics take the dataset in, unless they already have."""
        if self.holds(dataset):
            return
        intake, spaces = self.intake, (self.intake.encoder.layout.space, self._actions.space)
        fingerprint = dataset.fingerprint
        if (dataset.observation_space, dataset.action_space) != spaces:
            dataset = dataset.with_spaces(*spaces)
        counting = counting and fingerprint not in intake.counted
        self._allocate(len(dataset), f"A dataset of {len(dataset):,} steps", "Select episodes, to bring the steps")
        self._fingerprint = ""
        self.expect(1, dataset.action_masks is not None)
        vars(self).pop("program", None)
        for rows in self._rows(dataset):
            self.append(stored := intake.prepare(rows, counting))
            if counting:
                intake.count_observations(stored)
        if not self.count:
            raise UsageError(
                "Each episode is one step that was cut off, so nothing says what followed it. If nothing did, mark "
                "those steps as terminated."
            )
        self._fingerprint, intake.counted = fingerprint, intake.counted + [fingerprint] * counting

    def _rows(self, dataset: Dataset) -> Iterator[Rows]:
        ends, masks = np.cumsum(dataset.lengths), dataset.action_masks
        stretch = max(1, _STRETCH_BYTES // sum(leaf[:1].nbytes for leaf in dataset.leaves))
        for start in range(0, len(dataset), stretch):
            steps = np.arange(start, min(start + stretch, len(dataset)))
            episodes = np.searchsorted(ends, steps, "right")
            ended, first = steps + 1 == ends[episodes], steps == ends[episodes] - dataset.lengths[episodes]
            seen = Observed(dataset.leaves, masks)
            before, after = seen.select(steps), seen.select(steps + ~ended)
            for leaf, finals in zip(after.leaves, dataset.final_leaves or ()):
                leaf[ended] = finals[episodes[ended]]
            if after.masks is not None:
                after.masks[ended] = True
            columns = {"first": first, "ended": ended, "terminated": ended & dataset.terminated[episodes]}
            columns |= {"envs": np.full(len(steps), _ENV), "rewards": dataset.rewards[steps]}
            columns["actions"] = self._actions.from_env(dataset.actions[steps], len(steps))
            if before.masks is not None:
                places = columns["actions"].reshape(len(steps), -1) + np.cumsum([0, *self._actions.choices[:-1]])
                if not (legal := np.take_along_axis(before.masks, places, 1).all(1)).all():
                    raise UsageError(
                        f"The action of the dataset's step {steps[~legal][0]} is one that its mask forbids."
                    )
            if (recurrence := self.layout.recurrence) is not None:  # Of a state, only the previous action is known.
                previous = self._actions.from_env(dataset.actions[steps - 1], len(steps))
                blank = np.zeros((len(steps), recurrence.size), np.float32)
                columns["states"] = recurrence.remember(blank, previous).numpy() * ~first[:, None]
            rows = Rows.between(before, after, **columns)
            if self._bootstraps and dataset.final_leaves is None:
                rows = rows.select(rows["terminated"] | ~ended)
            if rows.size:
                yield rows

    def spread(self, most_bytes: int) -> Batch:
        """Rows from all over the dataset, and all of them if they take no more than this."""
        count = max(1, min(len(self), most_bytes // self._row_bytes()) // self._length)
        return self.drawn(self.tensors(), tf.constant(np.arange(count) * len(self) // count, tf.int32))

    def tensors(self) -> Inputs:
        return {"counts": self._counts.tensor, **super().tensors()}

    def room(self) -> Room:
        return Room(0 if self._pending else _BLOCK)

    def plan(self, random: np.random.Generator, updates: int) -> Plan:
        self._counts.array[:] = (count := self._take_pending().size), updates
        return Plan(self._tensors, count)

    def _draw(self, inputs: Inputs, assess: Assess) -> Draws:
        with tf.device("CPU:0"):
            count, updates = tf.unstack(inputs["counts"])

        def draw(index: tf.Tensor) -> Batch:
            self._clock.set(updates + index, updates + index + 1, updates + index + 1)
            # Seeded by the update's number, so it does not matter where blocks are cut.
            seed = tf.stack([tf.constant(self._settings.seed, tf.int64), updates + index])
            starts = tf.random.stateless_uniform([self._draws_in_batch], seed, 0, len(self), tf.int32, alg="philox")
            return self.drawn(inputs, starts)

        return count, draw
