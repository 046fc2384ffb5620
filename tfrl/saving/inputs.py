"""An export's inputs: their names, and which values belong to their spaces."""

import keyword
import math
from collections.abc import Collection, Sequence

import numpy as np
import tensorflow as tf

from tfrl.spaces.observations import Leaf
from tfrl.spaces.reader import whole_bounds

_WIDEST = np.iinfo(np.int64)


def input_names(leaves: Sequence[Leaf], recurrent: bool) -> list[str]:
    """Clients pass inputs as keyword arguments, which a leaf named `class` or `self` could not be."""
    taken, names = {leaf.name.lower() for leaf in leaves}, []
    reserved = ("self", "state", "next_state") if recurrent else ("self",)
    for leaf in leaves:
        name = leaf.name
        if keyword.iskeyword(name) or keyword.iskeyword(name.lower()) or name.lower() in reserved:
            while name.lower() in taken:
                name = f"observation_{name}"
            taken.add(name.lower())
        names.append(name)
    return names


def unlike_outputs(names: Sequence[str], outputs: Collection[str]) -> list[str]:
    """In ONNX a name means one tensor, so a leaf named `action` or `valid` cannot keep its own."""
    taken, renamed = {*names, *outputs}, []
    for name in names:
        if name in outputs:
            while name in taken:
                name = f"observation_{name}"
            taken.add(name)
        renamed.append(name)
    return renamed


def _integer_bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and greatest values of a flattened leaf of whole numbers, unless its type holds no others."""
    if leaf.dtype.kind not in "iu" or not (bounds := whole_bounds(leaf)):
        return None
    low, high = bounds
    limits = np.iinfo(leaf.dtype)
    if (low.max() <= limits.min and high.min() >= limits.max) or high.max() > _WIDEST.max:
        return None
    return low.astype(np.int64).ravel(), high.astype(np.int64).ravel()


def _complaint(name: str, leaf: Leaf) -> str:
    problem = "NaN or infinity" if leaf.dtype.kind == "f" else f"a value outside its space, {leaf.space}"
    return f"The input {name} holds {problem}. Received:"


def _belongs(leaf: Leaf, values: tf.Tensor) -> tf.Tensor | None:
    """For each value of a flattened batch; None if all do. A float Box's bounds are only advice."""
    if leaf.dtype.kind == "f":
        return tf.abs(tf.cast(values, tf.float32)) < np.inf
    if not (bounds := _integer_bounds(leaf)):
        return None
    wide = tf.cast(values, tf.int64)
    if not np.array_equal(bounds, np.array(bounds).astype(np.int32)):
        return (wide >= bounds[0]) & (wide <= bounds[1])
    # LiteRT warns of each 64-bit constant that its converter has left unaligned.
    narrow, (low, high) = tf.cast(values, tf.int32), np.array(bounds).astype(np.int32)
    return (narrow >= low) & (narrow <= high) & (tf.cast(narrow, tf.int64) == wide)


def valid_rows(leaves: Sequence[Leaf], inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """For a format that cannot raise: whether each observation is in its space."""
    valid = tf.fill(tf.shape(inputs[0])[:1], True)
    for leaf, values in zip(leaves, inputs):
        if (belongs := _belongs(leaf, tf.reshape(values, [-1, math.prod(leaf.shape)]))) is not None:
            valid &= tf.reduce_all(belongs, 1)
    return valid


def assertions(names: Sequence[str], leaves: Sequence[Leaf], inputs: Sequence[tf.Tensor]) -> list[tf.Operation]:
    """Operations that fail unless every observation is in its space."""
    checks = []
    for name, leaf, values in zip(names, leaves, inputs):
        values = tf.reshape(values, [-1, math.prod(leaf.shape)])
        if (belongs := _belongs(leaf, values)) is not None:
            strays = tf.gather_nd(values, tf.where(~belongs))
            # The plain operation: tf.debugging.Assert would put a branch around it.
            checks.append(tf.raw_ops.Assert(condition=tf.reduce_all(belongs), data=[_complaint(name, leaf), strays]))
    return checks
