"""Finding the variables that an agent's attributes hold."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.targets import TargetNetwork


def _members(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _members(member)
    else:
        yield value


def components(agent: Any) -> Iterator[tuple[str, Any]]:
    """Attributes, and the members of those that are containers. The policy, which shares, is last."""
    for name, value in sorted(vars(agent).items(), key=lambda item: item[0] == "policy"):
        for member in () if name in ("_arguments", "notes") else _members(value):
            yield name, member


def variables_by_attribute(agent: Any) -> dict[str, list[Any]]:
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


def _weight_holders(agent: Any) -> list[Any]:
    """Each network's variables once, in the order the networks were made; a target network stands whole."""
    holders: list[Any] = []
    for _, member in sorted(components(agent), key=lambda item: item[1] is agent.encoder):
        holders += (
            member.weights if isinstance(member, keras.Layer) else [member] if isinstance(member, TargetNetwork) else []
        )
    return list({id(holder): holder for holder in holders}.values())


def get_weights(agent: Any) -> list[np.ndarray]:
    return [weight.numpy() for holder in _weight_holders(agent) for weight in getattr(holder, "weights", [holder])]


def set_weights(agent: Any, weights: Sequence[np.ndarray]) -> None:
    expected, received = [one.shape for one in get_weights(agent)], [np.shape(one) for one in weights]
    if expected != received:
        raise UsageError(f"set_weights needs arrays of shapes {expected}. Received: {received}")
    remaining = iter(weights)
    for holder in _weight_holders(agent):
        if isinstance(holder, TargetNetwork):
            holder.set_weights([next(remaining) for _ in holder.network.weights])
        else:
            holder.assign(next(remaining))
