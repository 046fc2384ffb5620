"""An observation space as a flat list of arrays, one for each leaf of its Dicts and Tuples."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError

# An observation, action or mask as an environment or a user has it, or a batch of them: nothing is known of it yet.
Raw = Any
Path = tuple[str | int, ...]


def is_array_space(space: object) -> bool:
    return isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


class Observed(NamedTuple):
    """A batch of observations. `masks` is None where the environment gives none."""

    leaves: list[np.ndarray]
    masks: np.ndarray | None = None

    @classmethod
    def join(cls, parts: Sequence[Observed]) -> Observed:
        leaves, masks = zip(*parts)
        joined = [np.concatenate(leaf) for leaf in zip(*leaves)]
        if not (given := [mask for mask in masks if mask is not None]):
            return cls(joined)
        filled = [np.ones((len(one[0]), given[0].shape[1]), bool) if mask is None else mask for one, mask in parts]
        return cls(joined, np.concatenate(filled))

    def select(self, rows: slice | np.ndarray) -> Observed:
        return Observed([leaf[rows] for leaf in self.leaves], None if self.masks is None else self.masks[rows])

    def replace(self, rows: np.ndarray, fresh: Observed) -> Observed:
        """A copy whose `rows` (ascending indices) are taken from `fresh`."""
        count = len(self.leaves[0])
        if len(rows) == count:
            return fresh
        order = np.arange(count)
        order[rows] = np.arange(count, count + len(rows))
        return Observed.join([self, fresh]).select(order)


class Leaf(NamedTuple):
    name: str
    path: Path
    space: Any  # A Box, Discrete, MultiDiscrete or MultiBinary.
    shape: tuple[int, ...]
    dtype: np.dtype

    def pick(self, observation: Raw) -> Raw:
        for key in self.path:
            observation = observation[key]
        return observation


def channel_axis(space: spaces.Space) -> int | None:
    """The axis of an image space's channels or stacked frames (0 if it has none); None if it is no image."""
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape
    if len(shape) == 2:
        return 0 if space.dtype == np.uint8 and min(shape) >= 16 else None
    if len(shape) == 3:
        axis = 0 if shape[0] < shape[2] else 2
        return axis if min(np.delete(shape, axis)) >= 5 else None
    return 0 if len(shape) == 4 and min(shape[1:3]) >= 5 else None


def _unsupported(space: object) -> UsageError:
    return UsageError(
        f"The observation space {space!r} is not supported. Use gymnasium's Box, Discrete, MultiDiscrete or "
        "MultiBinary, or a Dict or Tuple of them; gymnasium.wrappers.TransformObservation can convert it."
    )


def is_text(space: object) -> bool:
    """MiniGrid's missions have a space of their own, which shows only in its type of data."""
    return isinstance(space, spaces.Space) and space.dtype is not None and space.dtype.kind == "U"


def walk(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces inside all Dicts and Tuples, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from walk(child, (*path, key))
    else:
        yield path, space


def nest(space: spaces.Space, arrays: Sequence[Raw]) -> Raw:
    """An array for each leaf, nested like the space. Text is left out."""
    remaining = iter(arrays)

    def fill(space: spaces.Space) -> Raw:
        if isinstance(space, spaces.Dict):
            return {key: fill(child) for key, child in space.items() if not is_text(child)}
        if isinstance(space, spaces.Tuple):
            return tuple(map(fill, space))
        return None if is_text(space) else next(remaining)

    return fill(space)


def identifier(path: Path) -> str:
    return re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII)


class ObservationLayout:
    """`texts` are the leaves that a policy does not see."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.leaves: list[Leaf] = []
        self.texts: list[Leaf] = []
        taken = {"action_mask", "seed"}  # The export's other inputs.
        for path, leaf in walk(space):
            if not (is_array_space(leaf) or is_text(leaf)):
                raise _unsupported(leaf)
            name = identifier(path)
            if not name[:1].isalpha():
                name = f"observation_{name}".rstrip("_")
            while name.lower() in taken:
                name = f"observation_{name}"
            taken.add(name.lower())
            (self.texts if is_text(leaf) else self.leaves).append(Leaf(name, path, leaf, leaf.shape, leaf.dtype))
        if not self.leaves:
            raise _unsupported(space)

    def nest(self, arrays: Sequence[Raw]) -> Raw:
        return nest(self.space, arrays)

    def examples(self, count: int) -> list[np.ndarray]:
        """Repeatable random observations that leave the space's own generator alone."""
        arrays = []
        for index, leaf in enumerate(self.leaves):
            space = copy.deepcopy(leaf.space)
            if isinstance(space, spaces.Box) and leaf.dtype.kind == "f":
                # Bounds near the largest float mean "unbounded", and such values would overflow.
                low = np.where(space.low < -1e4, np.minimum(-1, space.high - 1), space.low).astype(leaf.dtype)
                high = np.where(space.high > 1e4, np.maximum(1, low + 1), space.high).astype(leaf.dtype)
                space = spaces.Box(low, high, leaf.shape, space.dtype.type)
            space.seed(index)
            arrays.append(np.array([space.sample() for _ in range(count)], leaf.dtype))
        return arrays
