"""Finding the variables that an agent's attributes hold."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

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
        for member in _members(value):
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


def network_weights(agent: Any) -> list[Any]:
    networks = [member for _, member in components(agent) if isinstance(member, keras.Layer | TargetNetwork)]
    networks.sort(key=lambda network: network is agent.encoder)
    return list({id(weight): weight for network in networks for weight in network.weights}.values())
