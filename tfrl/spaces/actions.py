"""An action space as networks see it.

Networks choose indices from 0, and Box actions as a flat vector in [-1, 1].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.spaces.observations import Leaf, Raw, identifier, is_array_space, nest, walk


def _float32_towards(bound: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Rounds a bound to float32 without leaving the interval."""
    with np.errstate(over="ignore"):
        rounded = bound.astype(np.float32)
    outside = np.where(inside > bound, rounded < bound, rounded > bound) & (inside != bound)
    return np.where(
        outside, np.nextafter(rounded, np.where(inside > bound, np.inf, -np.inf).astype(np.float32)), rounded
    )


class ActionLayout:
    """Of a space that is one array. `action_layout` gives the right kind for any."""

    parts: Sequence[tuple[Leaf, ActionLayout]] = ()

    def __init__(self, space: Any, revision: int = 2) -> None:
        if not is_array_space(space):
            raise UsageError(
                f"The action space {space!r} is not supported. Use gymnasium's Discrete, Box, MultiDiscrete or "
                "MultiBinary, or a Dict or Tuple of them; gymnasium.wrappers.TransformAction can convert it."
            )
        self.space: Any = space
        self.size = int(np.prod(self.space.shape))
        self.continuous = isinstance(space, spaces.Box)
        self.shape = () if isinstance(space, spaces.Discrete) else (self.size,)
        self.dtype = np.dtype(np.float32 if self.continuous else np.int32)
        # How many choices each discrete dimension has.
        self.choices = [int(n) for n in np.ravel(getattr(space, "nvec", []) if self.shape else space.n)]
        self.mask_size = sum(self.choices)
        self.offset = np.reshape(getattr(space, "start", np.zeros(self.size, int)), self.shape)
        self.scale = np.ones(self.shape, np.float32)
        if self.continuous:
            low, high = (bound.astype(np.float64).ravel() for bound in (self.space.low, self.space.high))
            limited = (low > -1e30) & (high < 1e30)
            self.bounded = bool(limited.all())
            self.low, self.high = _float32_towards(low, high), _float32_towards(high, low)
            # Without both bounds the unit is the environment's, and 0 stands for a point inside the Box.
            centre = np.where(low > -1e30, np.maximum(low + 1, 0), np.minimum(high - 1, 0)) * (revision > 1)
            low, high = np.where(limited, low, centre - 1), np.where(limited, high, centre + 1)
            self.offset = ((high + low) / 2).astype(np.float32)
            self.scale = ((high - low) / 2).astype(np.float32)

    def batched(self, actions: np.ndarray) -> Raw:
        """A policy's actions as a vector environment takes them."""
        return actions

    def each(self, actions: np.ndarray) -> Sequence[Raw]:
        """The same, one after another."""
        return actions  # type: ignore[return-value]

    def from_env(self, action: Raw, count: int = 1) -> np.ndarray:
        """One environment action, or a batch of `count`, as a batch in the networks' terms."""
        if np.size(action) == count * self.size:
            shifted = np.reshape(action, (count, *self.shape)) - self.offset
            if self.continuous:
                return (shifted / np.where(self.scale > 0, self.scale, 1)).astype(self.dtype)
            if ((shifted >= 0) & (shifted < (self.choices or 2)) & (shifted % 1 == 0)).all():
                return shifted.astype(self.dtype)
        raise UsageError(f"The action {action!r} is not in the action space {self.space}.")

    def flat(self, action: Raw) -> np.ndarray:
        """One environment action as the policy gives it."""
        return np.asarray(action)

    def any_legal(self, count: int, masks: np.ndarray | None) -> np.ndarray:
        """Throwaway actions for `count` environments."""
        indices = np.zeros((count, self.size), int)
        if masks is not None:
            parts = np.split(masks, np.cumsum(self.choices)[:-1], axis=1)
            indices = np.stack([part.argmax(axis=1) for part in parts], 1)
        actions = np.clip(indices + self.offset, self.low, self.high) if self.continuous else indices + self.offset
        return actions.reshape(count, *self.space.shape).astype(self.space.dtype)

    def _flat_mask(self, mask: Raw) -> np.ndarray:
        return np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)

    def read_masks(self, masks: Sequence[Raw]) -> np.ndarray:
        """One mask an observation, as [batch, mask_size]. A missing or empty mask allows everything."""
        if not self.choices:
            raise UsageError(f"An action mask needs Discrete or MultiDiscrete actions. Received: {self.space}")
        legal = np.ones((len(masks), self.mask_size), bool)
        for row, mask in zip(legal, masks):
            try:
                if mask is not None:
                    row[:] = self._flat_mask(mask).astype(float).reshape(self.mask_size) > 0
            except ValueError, TypeError:
                raise UsageError(
                    f"An action mask for {self.space} must have {self.mask_size} entries, each 0 or 1. "
                    f"Received: {mask!r}"
                ) from None
        start = 0
        for count in self.choices:
            part = legal[:, start : start + count]
            part |= ~part.any(axis=1, keepdims=True)
            start += count
        return legal


class JointLayout(ActionLayout):
    """A Dict or Tuple. Its leaves stand end to end in one float32 vector, for networks and from the policy alike."""

    def __init__(self, space: spaces.Dict | spaces.Tuple) -> None:
        self.space, self.parts = space, []
        for path, child in walk(space):
            layout, name = ActionLayout(child), f"action_{identifier(path)}"
            while name.lower() in ("action_mask", *(leaf.name.lower() for leaf, _ in self.parts)):
                name += "_"
            self.parts = [*self.parts, (Leaf(name, path, child, child.shape, child.dtype), layout)]
        self.sizes = [part.size for _, part in self.parts]
        self.size, self.continuous = sum(self.sizes), False
        self.shape, self.dtype = (self.size,), np.dtype(np.float32)
        self.choices = [count for _, part in self.parts for count in part.choices]
        self.mask_size = sum(self.choices)

    def _leaves(self, actions: np.ndarray) -> list[np.ndarray]:
        columns = np.split(actions, np.cumsum(self.sizes)[:-1], axis=1)
        return [one.reshape(-1, *leaf.shape).astype(leaf.dtype) for one, (leaf, _) in zip(columns, self.parts)]

    def join(self, leaves: Sequence[Raw]) -> np.ndarray:
        return np.hstack([np.reshape(one, (-1, size)).astype(np.float32) for one, size in zip(leaves, self.sizes)])

    def batched(self, actions: np.ndarray) -> Raw:
        return nest(self.space, self._leaves(actions))

    def each(self, actions: np.ndarray) -> Sequence[Raw]:
        return [nest(self.space, row) for row in zip(*self._leaves(actions))]

    def from_env(self, action: Raw, count: int = 1) -> np.ndarray:
        try:
            return self.join([part.from_env(leaf.pick(action), count) for leaf, part in self.parts])
        except KeyError, IndexError, TypeError:
            raise UsageError(f"The action {action!r} is not in the action space {self.space}.") from None

    def flat(self, action: Raw) -> np.ndarray:
        self.from_env(action)
        return self.join([leaf.pick(action) for leaf, _ in self.parts])

    def any_legal(self, count: int, masks: np.ndarray | None) -> np.ndarray:
        ends = np.cumsum([part.mask_size for _, part in self.parts])[:-1]
        own = [None] * len(self.parts) if masks is None else np.split(masks, ends, axis=1)
        return self.join(
            [part.any_legal(count, mask if part.choices else None) for (_, part), mask in zip(self.parts, own)]
        )

    def _flat_mask(self, mask: Raw) -> np.ndarray:
        """Nested like the space, as Gymnasium's `sample` takes it; or the discrete parts' masks end to end."""
        if not isinstance(mask, dict | tuple) or (isinstance(mask, tuple) and np.isscalar(mask[0])):
            return np.ravel(mask)
        masks = []
        for leaf, part in self.parts:
            own: Raw = mask
            for key in leaf.path:
                own = own.get(key) if isinstance(own, dict) else own and own[key]
            masks += [part.read_masks([own])[0]] if part.choices else []
        return np.hstack(masks)


def action_layout(space: Any, revision: int = 2) -> ActionLayout:
    is_joint = isinstance(space, spaces.Dict | spaces.Tuple) and len(space)
    return JointLayout(space) if is_joint else ActionLayout(space, revision)
