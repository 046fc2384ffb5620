"""Spaces for data that came without them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.datasets.checks import numbers, stretches
from tfrl.spaces.observations import Raw

_WIDEST_DISCRETE_RANGE = 32
_NEGLIGIBLE = 1e-5  # Of a column's range.


def _float_type(array: np.ndarray) -> Any:
    """float32, unless it would blur a column's range or lose whole numbers, as it does with timestamps."""
    if np.can_cast(array.dtype, np.float32):
        return np.float32
    error = np.zeros(array.shape[1:])
    with np.errstate(over="ignore"):
        for rows in stretches(array):
            error = np.maximum(error, np.abs(array[rows] - array[rows].astype(np.float32)).max(axis=0))
        spread = array.max(axis=0).astype(float) - array.min(axis=0)
    return np.float64 if np.any((error >= 0.5) | ((spread > 0) & (error > _NEGLIGIBLE * spread))) else np.float32


def infer_observation_space(observations: Raw, name: str = "observations") -> spaces.Space:
    if isinstance(observations, Mapping):
        return spaces.Dict({key: infer_observation_space(one, f"{name}[{key!r}]") for key, one in observations.items()})
    if isinstance(observations, tuple):
        return spaces.Tuple(infer_observation_space(one, f"{name}[{key}]") for key, one in enumerate(observations))
    array = numbers(observations, name)
    if array.dtype == np.uint8 and array.ndim > 2:
        return spaces.Box(0, 255, array.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape[1:] or (1,), _float_type(array))


def infer_action_space(actions: np.ndarray, masks: np.ndarray | None) -> spaces.Space:
    if actions.size == len(actions) and not np.any(actions % 1):
        least, most = int(actions.min()), int(actions.max())
        # Masks also count the actions that were never taken.
        if masks is not None and least >= 0 and most < masks[0].size:
            return spaces.Discrete(masks[0].size)
        if most - least <= _WIDEST_DISCRETE_RANGE and abs(least) < 2**31:
            return spaces.Discrete(most - least + 1, start=least)
    dtype = _float_type(actions)
    low, high = (np.atleast_1d(bound).astype(dtype) for bound in (actions.min(axis=0), actions.max(axis=0)))
    margin = np.where(low == high, 1e-3 * np.where(low == 0, 1, np.abs(low)), 0).astype(dtype)
    return spaces.Box(low - margin, high + margin, dtype=dtype)
