"""Finding the variables that an agent's attributes hold."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.targets import TargetNetwork
from tfrl.saving.files import replacing_file


def _members(value: object) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _members(member)
    else:
        yield value


def components(agent: object) -> Iterator[tuple[str, Any]]:
    """Attributes, and the members of those that are containers. The policy, which shares, is last."""
    for name, value in sorted(vars(agent).items(), key=lambda item: item[0] == "policy"):
        for member in () if name in ("_optimized", "_memory_layout", "notes") else _members(value):
            yield name, member


def networks(agent: object) -> list[keras.Layer]:
    return list({id(member): member for _, member in components(agent) if isinstance(member, keras.Layer)}.values())


def optimizers(agent: object) -> dict[str, keras.Optimizer]:
    """Each once, named by its attribute and its place among them."""
    found = {id(member): (name, member) for name, member in components(agent) if isinstance(member, keras.Optimizer)}
    return {f"{name} {place}": member for place, (name, member) in enumerate(found.values())}


def variables_by_attribute(agent: object) -> dict[str, list[Any]]:
    """Every variable once: weights, targets, optimizer slots and random states."""
    found: dict[str, list[Any]] = {}
    seen = set()
    for name, member in components(agent):
        is_variable = isinstance(member, keras.Variable | tf.Variable)
        for variable in [member] if is_variable else getattr(member, "variables", ()):
            if id(variable) not in seen:
                seen.add(id(variable))
                found.setdefault(name, []).append(variable)
    return found


def _weight_holders(agent: object) -> list[Any]:
    """Each network's variables once, in the order the networks were made; a target network stands whole."""
    holders: list[Any] = []
    for _, member in sorted(components(agent), key=lambda item: item[0] == "encoder"):
        holders += (
            member.weights if isinstance(member, keras.Layer) else [member] if isinstance(member, TargetNetwork) else []
        )
    return list({id(holder): holder for holder in holders}.values())


def get_weights(agent: object) -> list[np.ndarray]:
    return [weight.numpy() for holder in _weight_holders(agent) for weight in getattr(holder, "weights", [holder])]


def set_weights(agent: object, weights: Sequence[np.ndarray]) -> None:
    expected, received = [one.shape for one in get_weights(agent)], [np.shape(one) for one in weights]
    if expected != received:
        raise UsageError(f"set_weights needs arrays of shapes {expected}. Received: {received}")
    remaining = iter(weights)
    for holder in _weight_holders(agent):
        if isinstance(holder, TargetNetwork):
            holder.set_weights([next(remaining) for _ in holder.followed])
        else:
            holder.assign(next(remaining))


def copy_to_targets(agent: object) -> None:
    for _, member in components(agent):
        if isinstance(member, TargetNetwork):
            member.update()


def write_weights(path: Path, weights: Sequence[np.ndarray]) -> None:
    if not path.name.endswith(".weights.h5"):
        raise UsageError(f"A weights file's name ends in .weights.h5. Received: {path}")
    contents = io.BytesIO()
    with h5py.File(contents, "w") as store:
        store.attrs["tfrl_format_version"] = 1
        store.update({str(place): weight for place, weight in enumerate(weights)})
    with replacing_file(path) as file:
        file.write(contents.getbuffer())


def read_weights(path: Path) -> list[np.ndarray]:
    with h5py.File(path) if h5py.is_hdf5(path) else contextlib.nullcontext() as store:
        if store is None or store.attrs.get("tfrl_format_version") != 1:
            raise UsageError(
                f"{path} is no file that this tfrl's save_weights wrote, and no run, checkpoint or export."
            )
        return [store[str(place)][()] for place in range(len(store))]
