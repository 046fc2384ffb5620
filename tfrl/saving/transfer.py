"""Giving an agent another's policy, across algorithms where the last layer can be translated."""

import math
from collections.abc import Collection
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.models.encoder import moments_of
from tfrl.models.policy import Policy
from tfrl.models.values import bin_centres
from tfrl.saving import tracking
from tfrl.saving.checkpoint import Saved
from tfrl.saving.sources import Source
from tfrl.spaces.observations import ObservationLayout

_KINDS = {"q_values": "values", "pre_tanh_mean": "squashed", "mean": "gaussian", "probabilities": "logits"}
_LOG_DEVIATION = math.log(0.3)  # For a policy that comes without one that can be used.
_TANH_SLOPE = 0.75  # A line of this slope, clipped, is within 0.13 of tanh.


def _kind(outputs: Collection[str]) -> str:
    return next((kind for name, kind in _KINDS.items() if name in outputs), "tanh" if "action" in outputs else "joint")


def _outline(space: spaces.Space) -> list[object]:
    leaves = ObservationLayout(space).leaves
    return [(leaf.path, leaf.shape if isinstance(leaf.space, spaces.Box) else leaf.space) for leaf in leaves]


def _require_same_spaces(policy: Policy, source: Source) -> None:
    ours, theirs = policy.head.actions, source.spaces[1]
    if _outline(policy.encoder.layout.space) != _outline(source.spaces[0]):
        raise UsageError(f"{source.path} sees {source.spaces[0]}, and this agent {policy.encoder.layout.space}.")
    fits = ours.space == theirs
    if ours.continuous and isinstance(theirs, spaces.Box) and theirs.shape == ours.space.shape:
        # Bounds that were inferred from a dataset fall a little short of the environment's.
        margin = 0.1 * ours.scale.reshape(theirs.shape)
        fits = all(np.allclose(getattr(theirs, end), getattr(ours.space, end), 0, margin) for end in ("low", "high"))
    if not fits:
        raise UsageError(f"{source.path} acts in {theirs}, and this agent in {ours.space}.")


def _listed(value: object) -> object:
    return list(map(_listed, value)) if isinstance(value, list | tuple) else value


def _differing_settings(agent: Saved, source: Source) -> str:
    ours = agent.settings.to_dict()
    if ours.get("dueling", False) is None:
        ours["dueling"] = True
    theirs = {name: True if name == "dueling" and one is None else one for name, one in source.settings.items()}
    differing = [name for name, value in theirs.items() if name in ours and _listed(value) != _listed(ours[name])]
    return ", ".join(f"{name}={theirs[name]!r}" for name in differing)


def _translated(weights: list[np.ndarray], kinds: tuple[str, str], agent: Saved) -> list[np.ndarray] | None:
    """A built-in network's weights, with a last layer that makes the same choices through another head."""
    *trunk, kernel, bias = weights[:-1] if kinds[0] == "gaussian" and weights[-2].ndim == 1 else weights
    layer = np.vstack([kernel, bias])
    if kinds == ("logits", "values"):
        # Tilting the bins by an action's logit keeps the actions in their order.
        bins = agent.settings.value_bins if hasattr(agent.settings, "value_bins") else None
        layer = np.pad(layer, [(0, 0), (int(getattr(agent.settings, "dueling", False) is not False), 0)])
        layer = 0.01 * np.kron(layer, bin_centres(bins) if bins else 1)
    elif set(kinds) <= {"squashed", "gaussian", "tanh"}:
        size = agent.policy.head.actions.size
        layer = layer[:, :size] * _TANH_SLOPE ** ((kinds[1] == "gaussian") - (kinds[0] == "gaussian"))
        if kinds[1] == "gaussian":
            return [*trunk, layer[:-1], layer[-1], np.full(size, _LOG_DEVIATION)]
        if kinds[1] == "squashed":
            layer = np.pad(layer, [(0, 0), (0, size)])
            layer[-1, size:] = _LOG_DEVIATION
    else:
        return None
    return [*trunk, layer[:-1], layer[-1]]


def _copy_policy(agent: Saved, source: Source) -> None:
    policy, examples = agent.policy, ObservationLayout(source.spaces[0]).examples(16)
    leaves = [tf.cast(one, leaf.dtype) for one, leaf in zip(examples, policy.encoder.layout.leaves)]
    expected = source.serve(examples)
    kinds = _kind(expected), _kind(policy.serve(leaves))
    variables = [one for one in policy.weights[len(policy.encoder.statistics) :] if len(one.shape)]
    weights: Any = source.weights
    if kinds[0] != kinds[1]:
        end = len(weights) - (len(policy.recurrence.weights) if policy.recurrence else 0)
        if (network := _translated(weights[:end], kinds, agent)) is None:
            raise UsageError(f"{source.path} gives {kinds[0]}, which cannot become this agent's {kinds[1]}.")
        weights = network + weights[end:]
    ours, theirs = ([tuple(one.shape) for one in group] for group in (variables, weights))
    if ours != theirs or len(source.statistics) != len(policy.encoder.statistics):
        raise UsageError(f"{source.path} has weights of shapes {theirs}, and this agent's policy {ours}.")
    for variable, value in zip(variables, weights):
        variable.assign(tf.cast(value, variable.dtype))
    for name, statistics in zip(policy.encoder.statistics, source.statistics):
        policy.encoder.set_moments(name, *moments_of(statistics))
    found = policy.serve(leaves)
    for name in expected.keys() & _KINDS.keys() if kinds[0] == kinds[1] else ():
        if not np.allclose(found[name], expected[name], atol=0.05 * np.abs(expected[name]).max()):
            raise UsageError(f"With the weights of {source.path}, this agent's network gives other {name}.")


def _value_terms(agent: Saved) -> tuple[object, ...]:
    """What gives a critic's weights their meaning. Revision 1 scaled the rewards, and not the values."""
    return agent.settings.activation, agent.settings.normalize_rewards, agent.settings.revision > 1


def _copy_others(agent: Saved, other: Saved) -> None:
    """Critics and temperatures, where the other agent has the same under the same name."""
    taken = set(map(id, agent.policy.weights))
    for name, member in vars(agent).items():
        both = [
            [one] if isinstance(one, keras.Variable) else getattr(one, "weights", [])
            for one in (member, vars(other).get(name))
        ]
        shapes = [[tuple(weight.shape) for weight in group] for group in both]
        if isinstance(member, keras.Variable | keras.Model) and type(agent) is type(other) and shapes[0] == shapes[1]:
            for ours, theirs in zip(*both):
                if id(ours) not in taken:
                    ours.assign(theirs)


def take_over(agent: Saved, source: Source, value_scale: keras.Variable | None) -> None:
    """All of it or, where something does not match, none."""
    _require_same_spaces(agent.policy, source)
    before = tracking.get_weights(agent)
    try:
        if (differing := _differing_settings(agent, source)) and not agent.made_from.has_networks:
            raise UsageError(f"{source.path} has another network than this agent.")
        if value_scale is not None and source.scale:
            value_scale.assign(source.scale)
        _copy_policy(agent, source)
    except UsageError as error:
        tracking.set_weights(agent, before)
        remedy = f"Make the agent with {differing}." if differing else "Make the agent with the same network."
        raise UsageError(f"{error} {remedy}") from None
    if source.agent and _value_terms(agent) == _value_terms(source.agent):
        _copy_others(agent, source.agent)
    tracking.copy_to_targets(agent)
