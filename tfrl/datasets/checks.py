"""Checks logged arrays, and gives them the shapes and types of their spaces."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tfrl.errors import UsageError
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import Leaf, ObservationLayout, Raw
from tfrl.spaces.reader import whole_bounds

_ROUNDING = 1e-3  # The share of its range by which an action that was logged with few digits may pass a bound.
_NUMBERS_AT_ONCE = 2**20


class RowError(UsageError):
    """A fault in one row, which a file's reader can number in its own way."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(row, fault)
        self.row, self.fault = row, fault

    def __str__(self) -> str:
        return f"Row {self.row} (counted from 0): {self.fault}"


def stretches(*arrays: np.ndarray) -> Iterator[slice]:
    """Slices of the rows, few enough at a time that temporary copies stay small."""
    step = max(1, _NUMBERS_AT_ONCE // sum(array[0].size for array in arrays))
    return (slice(start, start + step) for start in range(0, len(arrays[0]), step))


def as_table(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1)


def _refuse(wrong: np.ndarray, array: np.ndarray, name: str, remedy: str) -> None:
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        raise RowError(int(place[0]), f"{array[place]} in {name} {remedy}")


def numbers(values: Raw, name: str, count: int | None = None) -> np.ndarray:
    """`values` as an array of finite numbers with `count` rows."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError(f"The rows of {name} differ in shape. Give one array, with a row for each step.") from None
    if array.dtype.kind not in "fiub" or not array.ndim:
        raise UsageError(f"{name} must be an array of numbers. Received: {array.dtype} of shape {array.shape}")
    if not array.size:
        raise UsageError(f"{name} is empty. A dataset needs at least one step.")
    if count not in (None, len(array)):
        raise UsageError(f"{name} must have {count} rows, to match the rest of the dataset. Received: {len(array)}")
    if array.dtype.kind == "f":
        _refuse(~np.isfinite(array), array, name, "is not a finite number. Correct it, or leave its episode out.")
    return array


def scalars(values: Raw, name: str, count: int | None = None) -> np.ndarray:
    array = numbers(values, name, count)
    if array.size != len(array):
        raise UsageError(f"{name} must have one number a step. Received shape: {array.shape}")
    return array.ravel()


def flags(values: Raw, name: str, count: int) -> np.ndarray:
    if values is None:
        return np.zeros(count, bool)
    array = scalars(values, name, count)
    _refuse((array != 0) & (array != 1), array, name, "is not a flag. Use 0 and 1, or false and true.")
    return array.astype(bool)


def _typed(array: np.ndarray, leaf: Leaf, name: str) -> np.ndarray:
    if array.shape[1:] != leaf.shape:
        # More axes than a table's have a meaning, which reshaping would scramble.
        if array.ndim > 2:
            raise UsageError(f"Each of {name} has shape {array.shape[1:]}, but {leaf.space} has {leaf.shape}.")
        _require_width(array, math.prod(leaf.shape), name, leaf.space)
    remedy = f"is not in the space {leaf.space}. Correct it, or give a space that holds it."
    if bounds := whole_bounds(leaf):
        array = array.reshape(len(array), *leaf.shape)
        outside = (array < bounds[0]) | (array > bounds[1])
        _refuse(outside | (array % 1 != 0) if array.dtype.kind == "f" else outside, array, name, remedy)
    with np.errstate(over="ignore"):
        typed = array.astype(leaf.dtype, copy=False)
    if typed is not array:
        _refuse(np.isinf(typed), array, name, remedy)
    return typed.reshape(len(array), *leaf.shape)


def _require_width(table: np.ndarray, width: int, name: str, space: object) -> None:
    if table[0].size != width:
        raise UsageError(
            f"The {name} have {table[0].size} columns, but the space {space} needs {width}. "
            "Choose the columns that match it, or give the space that was logged."
        )


def observation_leaves(observations: Raw, layout: ObservationLayout, name: str, count: int) -> list[np.ndarray]:
    """From arrays that are nested like the space, or from one table whose columns fill the leaves in order."""
    if not layout.leaves[0].path and not isinstance(observations, Mapping):
        arrays = [observations]
    elif isinstance(observations, Mapping | tuple):
        try:
            arrays = [leaf.pick(observations) for leaf in layout.leaves]
        except (KeyError, IndexError, TypeError) as error:
            raise UsageError(f"The {name} are not nested like the space {layout.space}: {error!r}") from None
    else:
        table = as_table(numbers(observations, name, count))
        edges = np.cumsum([math.prod(leaf.shape) for leaf in layout.leaves])
        _require_width(table, edges[-1], name, layout.space)
        arrays = np.split(table, edges[:-1], axis=1)
    names = [name + "".join(f"[{key!r}]" for key in leaf.path) for leaf in layout.leaves]
    return [_typed(numbers(array, one, count), leaf, one) for array, leaf, one in zip(arrays, layout.leaves, names)]


def typed_actions(actions: np.ndarray, layout: ActionLayout) -> np.ndarray:
    space = layout.space
    typed = _typed(actions, Leaf("action", (), space, space.shape, space.dtype), "actions")
    if space.dtype.kind != "f":
        return typed
    low, high = space.low.astype(float), space.high.astype(float)
    slack = np.where(high - low < 1e30, _ROUNDING * (high - low), 1e-6)
    remedy = f"is outside the space {space}. Clip the actions as the environment did, or give a wider space."
    _refuse((typed < low - slack) | (typed > high + slack), typed, "actions", remedy)
    return np.clip(typed, space.low, space.high)


def legal_actions(masks: np.ndarray, layout: ActionLayout) -> np.ndarray:
    """As with an environment's masks, one that allows nothing allows everything."""
    if not layout.choices:
        raise UsageError(f"action_masks need Discrete or MultiDiscrete actions. Received: {layout.space}")
    _require_width(masks, layout.mask_size, "action_masks", layout.space)
    legal = as_table(masks) > 0
    for part in np.split(legal, np.cumsum(layout.choices)[:-1], axis=1):
        part |= ~part.any(axis=1, keepdims=True)
    return legal
