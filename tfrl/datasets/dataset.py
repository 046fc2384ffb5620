"""Episodes in arrays, with their spaces."""

import copy
import functools
import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl import fields
from tfrl.datasets import checks
from tfrl.datasets.csv_writer import write_csv
from tfrl.datasets.episodes import arrange, label_codes, ranges
from tfrl.datasets.infer import infer_action_space, infer_observation_space
from tfrl.datasets.npz import write_npz
from tfrl.errors import UsageError
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import ObservationLayout, Raw

_FEWEST_EPISODES_TO_SPLIT = 5


class Dataset:
    """Logged steps, one a row. The arrays are copied, checked, and put in order of episodes.

    `episodes` labels each row, and rows of different episodes may be interleaved. An episode also ends at a row that
    is `terminated` or `truncated`, or whose `next_observations` is not the following row's observation.
    `final_observations` has a row for each episode, in order of their first rows. Missing spaces are inferred.

    Afterwards `leaves`, `actions`, `rewards` and `action_masks` have a row for each step, and `final_leaves`,
    `terminated`, `lengths` and `returns` one for each episode. Never write to them.
    """

    def __init__(
        self,
        observations: Raw,
        actions: Raw,
        rewards: Raw,
        *,
        episodes: Raw = None,
        terminated: Raw = None,
        truncated: Raw = None,
        next_observations: Raw = None,
        final_observations: Raw = None,
        action_masks: Raw = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        columns: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        if next_observations is not None and final_observations is not None:
            raise UsageError("Give next_observations or final_observations, not both.")
        if isinstance(action_space, spaces.Dict | spaces.Tuple) or isinstance(actions, Mapping):
            raise UsageError(
                f"A dataset cannot hold {'Tuple' if isinstance(action_space, spaces.Tuple) else 'Dict'} actions. "
                "Join them into one array, of a Discrete, Box, MultiDiscrete or MultiBinary space."
            )
        rewards = checks.scalars(rewards, "rewards")
        count = len(rewards)
        actions = checks.numbers(actions, "actions", count)
        masks = None if action_masks is None else checks.numbers(action_masks, "action_masks", count)
        terminated = checks.flags(terminated, "terminated", count)
        ended = terminated | checks.flags(truncated, "truncated", count)

        given = {"observation_space": observation_space, "action_space": action_space}
        self.inferred = tuple(name for name, space in given.items() if space is None)
        self.observation_space = (
            infer_observation_space(observations) if observation_space is None else observation_space
        )
        self.action_space = infer_action_space(actions, masks) if action_space is None else action_space
        layout, action_layout = ObservationLayout(self.observation_space), ActionLayout(self.action_space)
        actions = checks.typed_actions(actions, action_layout)
        leaves = checks.observation_leaves(observations, layout, "observations", count)
        next_leaves = []
        if next_observations is not None:
            next_leaves = checks.observation_leaves(next_observations, layout, "next_observations", count)

        order, self.lengths = arrange(label_codes(episodes, count), ended, leaves, next_leaves)
        last_rows = order[np.cumsum(self.lengths) - 1]
        self.leaves = [leaf[order] for leaf in leaves]
        self.actions = actions[order]
        self.rewards = rewards[order].astype(np.float64, copy=False)
        self.action_masks = None if masks is None else checks.legal_actions(masks, action_layout)[order]
        self.terminated = terminated[last_rows]
        self.final_leaves = [leaf[last_rows] for leaf in next_leaves] or None
        if final_observations is not None:
            finals = checks.observation_leaves(final_observations, layout, "final_observations", len(last_rows))
            self.final_leaves = [leaf.copy() for leaf in finals]
        self.columns = None if columns is None else self._column_names(columns)

    def _column_names(self, columns: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        widths = {"observation": sum(leaf[0].size for leaf in self.leaves), "action": self.actions[0].size}
        if (counts := {role: len(names) for role, names in columns.items()}) != widths:
            raise UsageError(f"columns must hold this many names: {widths}. Received: {counts}")
        return {role: [str(name).strip() for name in columns[role]] for role in widths}

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        described = [
            f"{name}={getattr(self, name)}{' (inferred)' * (name in self.inferred)}"
            for name in ("observation_space", "action_space")
        ]
        return (
            f"Dataset({len(self):,} steps in {len(self.lengths):,} episodes, {self.terminated.sum():,} terminated, "
            f"mean logged return {self.returns.mean():.4g}, {', '.join(described)})"
        )

    @property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.rewards, np.cumsum(self.lengths) - self.lengths)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the numbers and the episodes. Spaces, names and the types that hold the numbers do not count."""
        digest = hashlib.sha256()
        masks = [] if self.action_masks is None else [self.action_masks]
        steps = [self.leaves, [self.actions], [self.rewards], masks]
        for arrays in (*steps, self.final_leaves or [], [self.lengths], [self.terminated]):
            digest.update(f"{sum(array.size for array in arrays)};".encode())
            # Pixels would take eight times as long as floats.
            pixels = all(array.dtype == np.uint8 and math.prod(array.shape[1:]) > 1024 for array in arrays)
            for rows in checks.stretches(*arrays) if arrays else ():
                table = np.hstack([checks.as_table(array[rows]) for array in arrays], dtype="u1" if pixels else "<f8")
                digest.update((table + 0).tobytes())  # Adding 0 turns -0.0 into 0.0.
        return digest.hexdigest()

    def select(self, episode_indices: Sequence[int] | np.ndarray) -> Dataset:
        """These episodes, in this order, under the same spaces."""
        chosen, count = np.asarray(episode_indices), len(self.lengths)
        whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
        if not whole or chosen.min() < -count or chosen.max() >= count:
            raise UsageError(f"Select a list of one or more episodes, from 0 to {count - 1}. Received: {chosen}")
        rows = ranges((np.cumsum(self.lengths) - self.lengths)[chosen], self.lengths[chosen])
        part = copy.copy(self)
        vars(part).pop("fingerprint", None)
        part.leaves = [leaf[rows] for leaf in self.leaves]
        part.actions, part.rewards = self.actions[rows], self.rewards[rows]
        part.action_masks = None if self.action_masks is None else self.action_masks[rows]
        part.final_leaves = self.final_leaves and [leaf[chosen] for leaf in self.final_leaves]
        part.terminated, part.lengths = self.terminated[chosen], self.lengths[chosen]
        return part

    def split(self, share: float = 0.1, seed: int = 0) -> tuple[Dataset, Dataset | None]:
        """The episodes to train on, and `share` of them held out: None if that is 0 or there are fewer than five."""
        count = len(self.lengths)
        if not fields.checked("share", share, fields.FRACTION) or count < _FEWEST_EPISODES_TO_SPLIT:
            return self, None
        held = min(max(round(share * count), 1), count - 1)
        shuffled = np.random.default_rng(fields.checked("seed", seed, fields.NATURAL)).permutation(count)
        return self.select(np.sort(shuffled[held:])), self.select(np.sort(shuffled[:held]))

    def with_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> Dataset:
        """The same data, checked against an environment's spaces and in their shapes and types."""
        arguments = self._arguments()
        arguments.update(observation_space=observation_space, action_space=action_space)
        return Dataset(**arguments)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .npz file, which keeps everything, or a .csv file, which keeps no spaces or final observations."""
        path = Path(path).expanduser()
        if path.suffix.lower() == ".npz":
            write_npz(path, self._arguments(), self.inferred)
        elif path.suffix.lower() == ".csv":
            write_csv(path, self._arguments())
        else:
            raise UsageError(f"A dataset's file must end in .npz or .csv. Received: {path}")

    def _arguments(self) -> dict[str, Any]:
        """What the constructor would make this dataset from."""
        layout = ObservationLayout(self.observation_space)
        terminated = np.zeros(len(self), bool)
        terminated[np.cumsum(self.lengths) - 1] = self.terminated
        return {
            "observations": layout.nest(self.leaves),
            "actions": self.actions,
            "rewards": self.rewards,
            "episodes": np.repeat(np.arange(len(self.lengths)), self.lengths),
            "terminated": terminated,
            "final_observations": self.final_leaves and layout.nest(self.final_leaves),
            "action_masks": self.action_masks,
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "columns": self.columns,
        }
