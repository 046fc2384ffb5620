"""Memories for on-policy agents: what the current policy has just done, used and then dropped."""

import functools

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.memory.base import Assess, Draws, Inputs, Layout, Memory, Plan
from tfrl.memory.batch import Batch
from tfrl.settings import EpisodeSettings, OnPolicySettings, RolloutSettings
from tfrl.spaces.rows import Room, Rows, State

_LONGEST_EPISODE = 100_000


class _Fresh(Memory):
    """A block gets all its rows as inputs, and `assess` prepares them together."""

    def __init__(self, layout: Layout, settings: OnPolicySettings) -> None:
        super().__init__(layout)
        self._settings = settings

    def _columns(self, rows: int | None) -> dict[str, tf.TensorSpec]:
        specs = {name: tf.TensorSpec([rows, *shape], dtype) for name, (shape, dtype) in self._schema().items()}
        return {"counts": tf.TensorSpec([2], tf.int64), **specs}

    def _plan(self, rows: Rows, before: int, updates: int, *more: np.ndarray) -> Plan:
        new = self.intake.prepare(rows)
        if self._state_size:
            new = new.select(new.streams())  # Now any run of rows is a sequence.
        new = Rows(new, following=new.following())
        arrays = [new.column(name, shape).astype(dtype, copy=False) for name, (shape, dtype) in self._schema().items()]
        tensors = list(map(tf.constant, [np.array([self.steps, before]), *arrays, *more]))
        if self._settings.revision > 1 and self.intake.is_blank:
            self.intake.count_observations(new)  # Raw ones could be of any size, and a new policy hardly looks at them.
            return Plan(tensors, updates)
        # Counted afterwards, so that learning sees observations as acting did.
        return Plan(tensors, updates, functools.partial(self.intake.count_observations, new))

    def _prepared(self, inputs: Inputs, assess: Assess) -> Batch:
        steps, updates = tf.unstack(inputs["counts"])
        self._clock.set(self._clock.step, steps, updates + 1)
        batch = self._batch(inputs, tf.where(inputs["terminated"], 0.0, self._settings.gamma))
        if self._state_size:
            count, length = tf.size(batch.rewards), self._settings.sequence_steps
            rows = tf.reshape(tf.minimum(tf.range(-(-count // length) * length), count - 1), [-1, length])
            batch = self._with_sequences(batch, inputs, rows, batch.next_observations)
        return assess(batch._replace(following=inputs["following"]))

    def _with_sequences(self, batch: Batch, inputs: Inputs, rows: tf.Tensor, next_leaves: object) -> Batch:
        last = tf.zeros_like(rows) + tf.range(rows.shape[1])
        sequences = self._sequences(lambda name, at: tf.gather(inputs[name], at), rows, last, next_leaves)
        return batch._replace(sequences=sequences)


class Rollouts(_Fresh):
    """`rollout_steps` from each environment, drawn as shuffled minibatches for `epochs`."""

    _settings: RolloutSettings
    _planned_at = 0  # The step at which what is pending began.

    @property
    def _size(self) -> int:
        return self._settings.rollout_steps * self.num_envs

    def room(self) -> Room:
        return Room(max(0, self._size - (self.steps - self._planned_at)))

    @property
    def _length(self) -> int:
        """How many rows stay together when they are shuffled."""
        return min(self._settings.sequence_steps, self._settings.batch_size, self._size) if self._state_size else 1

    def _specs(self) -> dict[str, tf.TensorSpec]:
        size = min(self._settings.batch_size, self._size) // self._length * self._length
        minibatches = tf.TensorSpec([self._settings.epochs * (self._size // size), size], tf.int32)
        return {**self._columns(self._size), "minibatches": minibatches}

    def plan(self, random: np.random.Generator, updates: int) -> Plan:
        rows = self._take_pending().select(slice(-self._size, None))  # There are more after a change of environments.
        self._planned_at = self.steps
        (count, size), epochs, length = self.program.specs["minibatches"].shape, self._settings.epochs, self._length
        shuffled: np.ndarray = random.permuted(
            np.tile(np.arange(rows.size // length, dtype=np.int32), (epochs, 1)), axis=1
        )
        if length > 1:  # Each epoch cuts the sequences elsewhere.
            starts = shuffled * length + random.integers(length, size=(epochs, 1), dtype=np.int32)
            shuffled = (starts[..., None] + np.arange(length, dtype=np.int32)).reshape(epochs, -1) % rows.size
        return self._plan(rows, updates, count, shuffled[:, : rows.size - rows.size % size].reshape(count, size))

    def _draw(self, inputs: Inputs, assess: Assess) -> Draws:
        (steps, updates), start = tf.unstack(inputs["counts"]), self._clock.step
        whole = self._prepared(inputs, assess)._replace(following=None, sequences=None)

        def draw(index: tf.Tensor) -> Batch:
            self._clock.set(tf.where(index > 0, steps, start), steps, updates + index + 1)
            rows = tf.gather(inputs["minibatches"], index)
            batch = tf.nest.map_structure(lambda field: None if field is None else tf.gather(field, rows), whole)
            if not self._state_size:
                return batch
            next_leaves = [tf.gather(inputs[f"after_{index}"], rows) for index in range(len(self._leaves))]
            return self._with_sequences(batch, inputs, tf.reshape(rows, [-1, self._length]), next_leaves)

        return inputs["minibatches"].shape[0], draw

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._planned_at = self.steps - sum(rows.size for rows in self._pending)


def split_whole_episodes(rows: Rows) -> tuple[Rows, Rows]:
    """The rows of finished episodes, and of those still going. Abandoned episodes are dropped."""
    latest: dict[int, int] = {}
    episode = rows.link(latest)
    for row, (previous, first) in enumerate(zip(episode, rows["first"].tolist())):
        episode[row] = row if first or previous < 0 else episode[previous]
    episodes = np.array(episode)
    finished = np.isin(episodes, episodes[rows["ended"]])
    return rows.select(finished), rows.select(np.isin(episodes, episodes[list(latest.values())]) & ~finished)


class WholeEpisodes(_Fresh):
    """`batch_episodes` episodes as one batch, of any length."""

    _settings: EpisodeSettings
    _endings = 0
    _ended_at = 0

    def add(self, rows: Rows) -> None:
        super().add(rows)
        if endings := int(np.count_nonzero(rows["ended"])):
            self._endings, self._ended_at = self._endings + endings, self.steps

    def room(self) -> Room:
        left = _LONGEST_EPISODE * self._settings.batch_episodes * self.num_envs - (self.steps - self._ended_at)
        if left <= 0:
            raise UsageError(
                f"This agent learns from whole episodes, and these take over {_LONGEST_EPISODE:,} steps. "
                "Wrap the environment in gymnasium.wrappers.TimeLimit, or use PPO."
            )
        return Room(left, self._settings.batch_episodes - self._endings)

    def _specs(self) -> dict[str, tf.TensorSpec]:
        return self._columns(None)

    def plan(self, random: np.random.Generator, updates: int) -> Plan:
        finished, unfinished = split_whole_episodes(self._take_pending())
        self._pending, self._endings = [unfinished], 0
        return self._plan(finished, updates, 1)

    def _draw(self, inputs: Inputs, assess: Assess) -> Draws:
        batch = self._prepared(inputs, assess)
        return 1, lambda _: batch

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._endings, self._ended_at = sum(int(np.count_nonzero(rows["ended"])) for rows in self._pending), self.steps
