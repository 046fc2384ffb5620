"""Transitions as parallel arrays, in the order they happened."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.spaces.observations import Observed


class Transitions(NamedTuple):
    """The arrays are never written to after this is made, so they can be shared."""

    envs: np.ndarray  # Which environment each row came from.
    first: np.ndarray  # Whether it begins an episode.
    actions: np.ndarray  # In the networks' terms.
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray  # Terminated or truncated.
    before: Observed
    after: Observed

    def select(self, rows: Any) -> "Transitions":
        return Transitions(*(column[rows] for column in self[:6]), select(self.before, rows), select(self.after, rows))  # type: ignore[call-arg, arg-type]

    def get_state(self) -> dict[str, Any]:
        return {**self._asdict(), "before": self.before._asdict(), "after": self.after._asdict()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Transitions":
        return cls(**{**state, "before": Observed(**state["before"]), "after": Observed(**state["after"])})


def select(observed: Observed, rows: Any) -> Observed:
    return Observed([leaf[rows] for leaf in observed.leaves], None if observed.masks is None else observed.masks[rows])


def _join(parts: Sequence[Observed]) -> Observed:
    leaves, masks = zip(*parts)
    given = [mask for mask in masks if mask is not None]
    joined = [np.concatenate(leaf) for leaf in zip(*leaves)]
    if not given:
        return Observed(joined)
    filled = [np.ones((len(one[0]), given[0].shape[1]), bool) if mask is None else mask for one, mask in parts]
    return Observed(joined, np.concatenate(filled))


def replace(observed: Observed, rows: np.ndarray, fresh: Observed) -> Observed:
    """A copy of `observed` whose `rows` (ascending indices) are taken from `fresh`."""
    count = len(observed.leaves[0])
    if len(rows) == count:
        return fresh
    order = np.arange(count)
    order[rows] = np.arange(count, count + len(rows))
    return select(_join([observed, fresh]), order)


def concatenate(parts: Sequence[Transitions]) -> Transitions:
    if len(parts) == 1:
        return parts[0]
    *columns, before, after = zip(*parts)
    return Transitions._make([*map(np.concatenate, columns), _join(before), _join(after)])


def link(transitions: Transitions, latest: dict[int, int], start: int = 0) -> list[int]:
    """The number of the transition before each one in its episode, or -1.

    Rows are numbered from `start`. `latest` holds each environment's newest number, and is updated.
    """
    previous = []
    for number, (env, first) in enumerate(zip(transitions.envs.tolist(), transitions.first.tolist()), start):
        previous.append(-1 if first else latest.get(env, -1))
        latest[env] = number
    return previous
