"""An action space as networks see it.

Networks choose indices from 0, and Box actions as a flat vector in [-1, 1].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.spaces.observations import Raw, is_array_space


def _float32_towards(bound: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Rounds a bound to float32 without leaving the interval."""
    with np.errstate(over="ignore"):
        rounded = bound.astype(np.float32)
    outside = np.where(inside > bound, rounded < bound, rounded > bound) & (inside != bound)
    return np.where(
        outside, np.nextafter(rounded, np.where(inside > bound, np.inf, -np.inf).astype(np.float32)), rounded
    )


class ActionLayout:
    def __init__(self, space: Any, revision: int = 2) -> None:
        if not is_array_space(space):
            raise UsageError(
                f"The action space {space!r} is not supported. Use gymnasium's Discrete, Box, MultiDiscrete or "
                "MultiBinary; gymnasium.wrappers.TransformAction can convert it."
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

    def from_env(self, action: Raw) -> np.ndarray:
        """One environment action as a batch of one, in the networks' terms."""
        if np.size(action) == self.size:
            shifted = np.reshape(action, (1, *self.shape)) - self.offset
            if self.continuous:
                return (shifted / np.where(self.scale > 0, self.scale, 1)).astype(self.dtype)
            if ((shifted >= 0) & (shifted < (self.choices or 2)) & (shifted % 1 == 0)).all():
                return shifted.astype(self.dtype)
        raise UsageError(f"The action {action!r} is not in the action space {self.space}.")

    def any_legal(self, count: int, masks: np.ndarray | None) -> np.ndarray:
        """Throwaway actions for `count` environments."""
        indices = np.zeros((count, self.size), int)
        if masks is not None:
            parts = np.split(masks, np.cumsum(self.choices)[:-1], axis=1)
            indices = np.stack([part.argmax(axis=1) for part in parts], 1)
        actions = np.clip(indices + self.offset, self.low, self.high) if self.continuous else indices + self.offset
        return actions.reshape(count, *self.space.shape).astype(self.space.dtype)

    def read_masks(self, masks: Sequence[Raw]) -> np.ndarray:
        """One mask an observation, as [batch, mask_size]. A missing or empty mask allows everything."""
        if not self.choices:
            raise UsageError(f"An action mask needs Discrete or MultiDiscrete actions. Received: {self.space}")
        legal = np.ones((len(masks), self.mask_size), bool)
        for row, mask in zip(legal, masks):
            try:
                if mask is not None:
                    flat = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
                    row[:] = flat.astype(float).reshape(self.mask_size) > 0
            except (ValueError, TypeError):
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
