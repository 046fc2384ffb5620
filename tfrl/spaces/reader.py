"""The one way in for what environments and users give: it is copied, and checked against its space."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tfrl.errors import NonFiniteError, UsageError
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import Leaf, ObservationLayout, Observed, Raw

_FEW = 32  # Up to this many numbers, Python adds them sooner than NumPy starts.


def require_finite(array: np.ndarray, source: str) -> np.ndarray:
    # The total is a quick first test; it can also overflow, so the second one decides.
    total = sum(array.ravel().tolist()) if array.size <= _FEW else np.vdot(array, array)
    if not math.isfinite(total) and not np.isfinite(array).all():
        row = f" in row {np.argwhere(~np.isfinite(array))[0, 0]}" if len(array) > 1 else ""
        raise NonFiniteError(f"NaN or infinity{row} in the {source}")
    return array


def read_rewards(rewards: Raw, count: int) -> np.ndarray:
    try:
        array = np.array(rewards, float).reshape(count)
    except ValueError, TypeError:
        try:  # Some may come in arrays of one, and others bare.
            array = np.hstack(rewards).astype(float).reshape(count)
        except ValueError, TypeError:
            raise UsageError(f"A reward must be one number. For {count} of them, received: {rewards!r}") from None
    return require_finite(array, "reward")


def read_state(state: Raw, count: int, size: int) -> np.ndarray | None:
    """A recurrent policy's state for `count` observations; None where there is no memory."""
    if state is None:
        return np.zeros((count, size), np.float32) if size else None
    if not size:
        raise UsageError("This policy has no memory, so it takes no state. Train one with recurrent_units.")
    if np.shape(state) != (count, size):
        raise UsageError(f"state must have shape {(count, size)}, a row an observation. Received: {np.shape(state)}")
    return require_finite(np.array(state, np.float32), "state")


def whole_bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and greatest values of a leaf of integers. None for floats, whose bounds are only advice."""
    space = leaf.space
    if isinstance(space, spaces.Box):
        return None if leaf.dtype.kind == "f" else (space.low, space.high)
    if isinstance(space, spaces.MultiBinary):
        return np.array(0), np.array(1)
    low = np.array(space.start, np.int64)
    return low, low + np.array(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int64) - 1


def mask_leaf(observations: ObservationLayout, actions: ActionLayout) -> int | None:
    """Which leaf is an action mask, as PettingZoo and Tianshou give it."""
    for index, leaf in enumerate(observations.leaves):
        if leaf.path == ("action_mask",) and math.prod(leaf.shape) == actions.mask_size:
            return index
    return None


class _LeafReader:
    def __init__(self, leaf: Leaf) -> None:
        self._leaf, self._bounds = leaf, whole_bounds(leaf)
        self._source = f"observation {leaf.name!r}" if leaf.path else "observation"
        limits = np.iinfo(leaf.dtype) if leaf.dtype.kind in "iu" else None
        # Pixels need no look: their type holds nothing else.
        self._full_range = bool(
            limits and self._bounds and np.all((self._bounds[0] == limits.min) & (self._bounds[1] == limits.max))
        )

    def __call__(self, array: np.ndarray) -> np.ndarray:
        """`array` is a batch that no one else holds."""
        leaf = self._leaf
        if array.shape[1:] != leaf.shape or not array.ndim:
            raise UsageError(
                f"A batch of {leaf.name} must have shape {('batch', *leaf.shape)}, as its space {leaf.space} says. "
                f"Received: {array.shape}"
            )
        if array.dtype.kind not in "fiub":
            raise UsageError(f"The {self._source} must hold real numbers, as {leaf.space} does. Received: {array!r}")
        if self._bounds is None:
            return require_finite(array.astype(leaf.dtype, copy=False), self._source)
        if not (self._full_range and array.dtype == leaf.dtype):
            outside = (array < self._bounds[0]) | (array > self._bounds[1])
            if array.dtype.kind == "f":
                outside |= require_finite(array, self._source) % 1 != 0
            if np.count_nonzero(outside):
                raise UsageError(
                    f"The {self._source} holds {array[outside][0]}, which is not in its space {leaf.space}. "
                    "Correct the observation, or declare a space that holds it."
                )
        return array.astype(leaf.dtype, copy=False)


class Reader:
    def __init__(self, observations: ObservationLayout, actions: ActionLayout) -> None:
        self.observations, self.actions = observations, actions
        self._readers = list(map(_LeafReader, observations.leaves))
        self._mask_leaf = mask_leaf(observations, actions)
        self._texts: dict[str, str] = {}
        leaf = observations.leaves[0]
        short = not leaf.path and leaf.dtype.kind == "f" and len(leaf.shape) == 1 and leaf.shape[0] <= 4 * _FEW
        self._short_vector = (leaf.shape, leaf.dtype) if short else None

    def batch(self, batch: Raw, masks: Sequence[Raw] | None = None, *, nested: bool = False) -> Observed:
        """From a sequence of observations; or if `nested`, from batched leaves that are nested like the space."""
        try:
            arrays = [
                np.array(leaf.pick(batch) if nested or not leaf.path else [leaf.pick(one) for one in batch])
                for leaf in self.observations.leaves
            ]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise UsageError(f"An observation does not fit the space {self.observations.space}: {error!r}") from None
        for leaf in self.observations.texts:
            self._require_same_text(leaf, batch, nested)
        leaves = [read(array) for read, array in zip(self._readers, arrays)]
        legal = None if masks is None else self.actions.read_masks(masks)
        sizes = [len(array) for array in (leaves if legal is None else [*leaves, legal])]
        if min(sizes) != max(sizes):
            raise UsageError(f"Each leaf, and any action_mask, needs a row for each observation. Received: {sizes}")
        if self._mask_leaf is not None:
            inside = leaves[self._mask_leaf].reshape(sizes[0], -1) > 0
            legal = self.actions.read_masks(list(inside if legal is None else inside & legal))
        return Observed(leaves, legal)

    def _require_same_text(self, leaf: Leaf, batch: Raw, nested: bool) -> None:
        try:
            texts = leaf.pick(batch) if nested else [leaf.pick(one) for one in batch]
        except KeyError, IndexError:  # It is not needed.
            return
        for text in () if texts is None else filter(None, texts):
            if text != (known := self._texts.setdefault(leaf.name, text)):
                raise UsageError(
                    f"The observation {leaf.name!r} is text that changes, from {known!r} to {text!r}, and a policy "
                    "cannot read text. Turn it into numbers with a wrapper, such as MiniGrid's "
                    "DictObservationSpaceWrapper, or drop it with gymnasium.wrappers.FilterObservation."
                )

    def one(self, observation: Raw, mask: Raw = None) -> Observed:
        """A batch of one. The commonest kind takes a microsecond."""
        if (
            mask is None
            and type(observation) is np.ndarray
            and (observation.shape, observation.dtype) == self._short_vector
            and math.isfinite(sum(observation.tolist()))
        ):
            return Observed([observation[None].copy()])
        return self.batch([observation], None if mask is None else [mask])
