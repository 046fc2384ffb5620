"""Which rows make up each episode."""

from collections.abc import Hashable

import numpy as np

from tfrl.datasets.checks import RowError, as_table, stretches
from tfrl.errors import UsageError
from tfrl.spaces.observations import Raw


def label_codes(labels: Raw, count: int) -> np.ndarray:
    """An array that can be sorted, and is equal where the labels are."""
    if labels is None:
        return np.zeros(count, np.int8)
    # NumPy would turn a list's 1 and "1" into the same text, and its tuples into an axis.
    array = np.fromiter(labels, object) if isinstance(labels, list | tuple) else np.asarray(labels)
    if array.shape not in ((count,), (count, 1)):
        raise UsageError(f"episodes must have a label for each of the {count} steps. Received shape: {array.shape}")
    array = array.ravel()
    missing = array != array
    if array.dtype == object:
        codes: dict[Hashable, int] = {None: 0}
        array = np.fromiter((codes.setdefault(label, len(codes)) for label in array), np.int64, count)
        missing |= array == 0
    if missing.any():
        raise RowError(int(missing.argmax()), "the episode's label is missing. Fill it in, or leave the row out.")
    return array


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The `lengths` numbers from each of `starts`, one run after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def arrange(
    labels: np.ndarray, ended: np.ndarray, leaves: list[np.ndarray], next_leaves: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The order of rows that puts each episode together, and the episodes' lengths, in order of their first rows."""
    order = np.argsort(labels, kind="stable")
    rows, following = order[:-1], order[1:]
    breaks = ended[rows] | (labels[rows] != labels[following])
    for leaf, next_leaf in zip(map(as_table, leaves), map(as_table, next_leaves)):
        for part in stretches(leaf):
            breaks[part] |= (next_leaf[rows[part]] != leaf[following[part]]).any(axis=1)
    starts = np.append(0, np.flatnonzero(breaks) + 1)
    lengths = np.diff(starts, append=len(order)).astype(np.int64)
    by_first_row = np.argsort(order[starts])
    return order[ranges(starts[by_first_row], lengths[by_first_row])], lengths[by_first_row]
