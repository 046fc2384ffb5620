"""What every kind of memory does: take rows, say when learning is due, and draw batches in compiled code."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.compiled.clock import Clock
from tfrl.envs.group import Env
from tfrl.memory.batch import Batch
from tfrl.memory.intake import Intake
from tfrl.models.recurrence import Recurrence, Sequences
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.rows import MASKS, SIDES, Room, Rows, State, schema

Inputs = dict[str, tf.Tensor]
# The agent's look at a batch before any update on it: a replay asks for TD errors, and rollouts for returns.
Assess = Callable[[Batch], tf.Tensor | Batch]
# How many updates a block has, and what gives each its batch.
Draws = tuple[int | tf.Tensor, Callable[[tf.Tensor], Batch]]


class Program(NamedTuple):
    """What the learner traces. It is another object whenever it must be traced again."""

    specs: dict[str, tf.TensorSpec]
    draw: Callable[[Inputs, Assess], Draws]


class Plan(NamedTuple):
    """One block: the program's inputs in their order, and what to do once it has run."""

    tensors: list[tf.Tensor]
    updates: int
    afterwards: Callable[[], None] | None = None


class Layout(NamedTuple):
    """What every kind is made from."""

    intake: Intake
    actions: ActionLayout
    clock: Clock
    recurrence: Recurrence | None


class Memory(abc.ABC):
    """What is learned depends on the stream of rows alone, not on how it was cut into calls of `add`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.intake, self._actions, self._clock, recurrence = layout
        self._state_size = 0 if recurrence is None else recurrence.size
        self._leaves = self.intake.encoder.stored.leaves
        self.steps = 0
        self.num_envs = 1
        self.masked = False
        self._pending: list[Rows] = []  # Counted in `steps`, not yet learned from.

    @abc.abstractmethod
    def room(self) -> Room:
        """What may be added before learning is due. With no room, it is."""

    def will_update(self) -> bool:
        """Whether the plan that is due has any updates."""
        return True

    @abc.abstractmethod
    def plan(self, random: np.random.Generator, updates: int) -> Plan:
        """Takes in what is pending, for the block that follows `updates` updates."""

    @abc.abstractmethod
    def _specs(self) -> dict[str, tf.TensorSpec]: ...

    @abc.abstractmethod
    def _draw(self, inputs: Inputs, assess: Assess) -> Draws: ...

    @functools.cached_property
    def program(self) -> Program:
        return Program(self._specs(), self._draw)

    def expect(self, num_envs: int, masked: bool) -> None:
        """Says how many environments give rows. Once masks have come, they stay."""
        if num_envs != self.num_envs or masked > self.masked:
            self.num_envs, self.masked = num_envs, self.masked or masked
            vars(self).pop("program", None)

    def meet(self, env: Env) -> None:  # noqa: B027
        """Before `fit` plays `env`."""

    def add(self, rows: Rows) -> None:
        if not self.masked and (MASKS[0] in rows or MASKS[1] in rows):
            self.expect(self.num_envs, True)
        self._pending.append(rows)
        self.steps += rows.size

    def _schema(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        return schema(self._leaves, self._actions, self.masked, self._state_size)

    def _sequences(
        self, read: Callable[[str, tf.Tensor], tf.Tensor], rows: tf.Tensor, last: tf.Tensor, next_leaves: Any
    ) -> Sequences:
        """Of `rows` [sequences, steps], given what reads a column at any rows."""
        linked = tf.equal(read("following", rows[:, :-1]), rows[:, 1:]) & tf.not_equal(rows[:, :-1], rows[:, 1:])
        restarts = tf.concat([tf.ones_like(rows[:, :1], tf.bool), ~linked], 1)
        leaves = [read(f"before_{index}", rows) for index in range(len(self._leaves))]
        return Sequences(leaves, read("actions", rows), read("states", rows), restarts, last, next_leaves)

    def _take_pending(self) -> Rows:
        rows, self._pending = Rows.concatenate(self._pending), []
        return rows

    def _batch(self, columns: Inputs, discounts: tf.Tensor) -> Batch:
        """From the schema's columns. Observations are lists of leaves, as stored."""
        before, after = ([columns[f"{side}_{index}"] for index in range(len(self._leaves))] for side in SIDES)
        rewards, masks = columns["rewards"], map(columns.get, MASKS)
        return Batch(before, columns["actions"], rewards, after, discounts, tf.ones_like(rewards), *masks)

    def get_state(self) -> State:
        return {
            "counts": [self.steps, self.num_envs, self.masked],
            "pending": Rows.concatenate(self._pending) if self._pending else None,
            "intake": self.intake.get_state(),
        }

    def set_state(self, state: State) -> None:
        self.steps = state["counts"][0]
        self.expect(*state["counts"][1:])
        self._pending = [Rows(state["pending"])] if state["pending"] else []
        self.intake.set_state(state["intake"])
