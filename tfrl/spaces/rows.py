"""Transitions as named columns, in the order they happened."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import Leaf, Observed

# What a part gives to a checkpoint and takes from it: JSON values and arrays.
State = dict[str, Any]
SIDES = ("before", "after")
MASKS = ("before_masks", "after_masks")


def schema(
    leaves: Sequence[Leaf], actions: ActionLayout, masked: bool, state_size: int
) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """The columns that learning reads, with the shape and type of one row."""
    columns: dict[str, tuple[tuple[int, ...], np.dtype]] = {
        "actions": (actions.shape, actions.dtype),  # In the networks' terms.
        "rewards": ((), np.dtype(np.float32)),
        "terminated": ((), np.dtype(bool)),
        "following": ((), np.dtype(np.int32)),  # The row of the episode's next step. A memory fills it in.
    }
    columns |= {f"{side}_{index}": (leaf.shape, leaf.dtype) for index, leaf in enumerate(leaves) for side in SIDES}
    if state_size:
        columns["states"] = ((state_size,), np.dtype(np.float32))  # What the policy remembered before the step.
    return columns | dict.fromkeys(MASKS if masked else (), ((actions.mask_size,), np.dtype(bool)))


class Rows(dict[str, np.ndarray]):
    """The columns of `schema`, and three that say where a row stands. Arrays are shared, so never write to one.

    `envs` is the environment that a row came from, `first` whether it begins an episode, and `ended` whether the
    episode then terminated or was truncated. A mask is true where an action is legal.
    """

    @classmethod
    def between(cls, before: Observed, after: Observed, **columns: np.ndarray) -> Rows:
        rows = cls(columns)
        for index, pair in enumerate(zip(before.leaves, after.leaves)):
            rows[f"before_{index}"], rows[f"after_{index}"] = pair
        if before.masks is not None or after.masks is not None:
            rows.update((name, one.masks) for name, one in zip(MASKS, (before, after)) if one.masks is not None)
        return rows

    @classmethod
    def concatenate(cls, parts: Sequence[Rows]) -> Rows:
        """Only masks can be missing from a part, and a missing mask allows everything."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            (name, np.concatenate([part.column(name, like.shape[1:]) for part in parts]))
            for name, like in {name: column for part in parts for name, column in part.items()}.items()
        )

    @property
    def size(self) -> int:
        return len(self["envs"])

    def column(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        return self[name] if name in self else np.ones((self.size, *shape), bool)

    def leaves(self, side: str, count: int) -> list[np.ndarray]:
        return [self[f"{side}_{index}"] for index in range(count)]

    def select(self, rows: slice | np.ndarray) -> Rows:
        if isinstance(rows, slice) or rows.dtype == bool:
            return Rows({name: column[rows] for name, column in self.items()})
        return Rows({name: column.take(rows, 0) for name, column in self.items()})  # Several times quicker.

    def link(self, latest: dict[int, int], start: int = 0) -> list[int]:
        """The number of the transition before each one in its environment, or -1.

        Rows are numbered from `start`. `latest` holds each environment's newest number, and is updated.
        """
        previous = []
        for number, env in enumerate(self["envs"].tolist(), start):
            previous.append(latest.get(env, -1))
            latest[env] = number
        return previous

    def streams(self) -> np.ndarray:
        """The rows of one environment after another."""
        return np.argsort(self["envs"].astype(np.int16 if self["envs"].max() < 2**15 else int), kind="stable")

    def following(self) -> np.ndarray:
        """The row of each episode's next step, or the row itself."""
        order, following = self.streams(), np.arange(self.size)
        envs = self["envs"][order]
        linked = (envs[1:] == envs[:-1]) & ~self["first"][order[1:]]
        following[order[:-1][linked]] = order[1:][linked]
        return following


class Room(NamedTuple):
    """How much may come: it is used up by either count."""

    steps: float = math.inf
    episodes: float = math.inf

    def fitting(self, rows: Rows) -> int:
        """How many of `rows` fit."""
        count = int(min(self.steps, rows.size))
        if self.episodes < count and len(endings := rows["ended"].nonzero()[0]) >= self.episodes:
            return min(count, int(endings[int(self.episodes) - 1]) + 1)
        return count
