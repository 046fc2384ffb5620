"""An observation space as a flat list of arrays, one for each leaf of its Dicts and Tuples."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError


def is_array_space(space: Any) -> bool:
    return isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


class Observed(NamedTuple):
    """A batch of observations. `masks` is None where the environment gives none."""

    leaves: list[np.ndarray]
    masks: np.ndarray | None = None


class Leaf(NamedTuple):
    name: str
    path: tuple[str | int, ...]
    space: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


def channel_axis(space: Any) -> int | None:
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


def _walk(space: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if is_array_space(space):
        yield path, space
    elif isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _walk(child, (*path, key))
    else:
        raise UsageError(
            f"The observation space {space!r} is not supported. Use gymnasium's Box, Discrete, MultiDiscrete or "
            "MultiBinary, or a Dict or Tuple of them; gymnasium.wrappers.TransformObservation can convert it."
        )


class ObservationLayout:
    def __init__(self, space: Any) -> None:
        self.space = space
        self.leaves: list[Leaf] = []
        taken = {"action_mask", "seed"}  # The export's other inputs.
        for path, leaf in _walk(space, ()):
            name = re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII)
            if not name[:1].isalpha():
                name = f"observation_{name}".rstrip("_")
            while name.lower() in taken:
                name = f"observation_{name}"
            taken.add(name.lower())
            self.leaves.append(Leaf(name, path, leaf, leaf.shape, leaf.dtype))
        self._lone_dtype = None if self.leaves[0].path else self.leaves[0].dtype
        self._lone_shape = None if self.leaves[0].path else self.leaves[0].shape

    def stack(self, observations: Sequence[Any]) -> list[np.ndarray]:
        """Copies single observations into a batch."""
        if self._lone_dtype is not None:
            return [np.array(observations, self._lone_dtype)]
        return [np.array([leaf.pick(one) for one in observations], leaf.dtype) for leaf in self.leaves]

    def split(self, batch: Any) -> list[np.ndarray]:
        """Copies a batch that is nested like the space, as vector environments give it."""
        return [np.array(leaf.pick(batch), leaf.dtype) for leaf in self.leaves]

    def read(self, batch: Any, *, nested: bool) -> list[np.ndarray]:
        """`split` or `stack`, for observations that may not fit the space."""
        try:
            arrays = self.split(batch) if nested else self.stack(batch)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise UsageError(f"An observation does not fit the space {self.space}: {error!r}") from None
        for leaf, array in zip(self.leaves, arrays):
            if array.shape[1:] != leaf.shape or not array.ndim:
                raise UsageError(
                    f"A batch of {leaf.name} must have shape {('batch', *leaf.shape)}, as the observation space "
                    f"says. Received: {array.shape}"
                )
        return arrays

    def read_one(self, observation: Any) -> list[np.ndarray]:
        """`read` for a single observation, which `act` needs within microseconds."""
        if type(observation) is np.ndarray and observation.shape == self._lone_shape:
            return [observation.astype(self._lone_dtype)[None]]
        return self.read([observation], nested=False)

    def nest(self, arrays: Sequence[Any]) -> Any:
        """The inverse of `split`."""
        remaining = iter(arrays)

        def fill(space: Any) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: fill(child) for key, child in space.items()}
            return tuple(map(fill, space)) if isinstance(space, spaces.Tuple) else next(remaining)

        return fill(self.space)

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
