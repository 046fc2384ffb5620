"""Heads turn a network's outputs into actions.

Randomness comes in as `noise`, so that one function serves greedy acting (noise 0), exploring and export,
and converts to LiteRT, which has no sampling.
"""

import abc
import importlib
import itertools
import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.math.losses import ILLEGAL, masked
from tfrl.spaces.actions import ActionLayout

# One of TensorFlow Probability's, which is imported only when needed.
Distribution = Any
MOST_COMBINATIONS = 512


def _distributions() -> ModuleType:
    with tf.init_scope():  # The first use may be inside a trace.
        return importlib.import_module("tfrl.models.distributions")


class Head(abc.ABC):
    """`units` is how many outputs the network must have, and `noise_size` the width of the noise."""

    def __init__(self, actions: ActionLayout) -> None:
        self.actions = actions
        self.units = self.noise_size = actions.mask_size or actions.size

    @abc.abstractmethod
    def choose(self, outputs: tf.Tensor, masks: tf.Tensor | None = None, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        """Actions in the networks' terms."""

    def describe(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """What an export returns beside the action."""
        return {}


class StochasticHead(Head):
    @abc.abstractmethod
    def distribution(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> Distribution:
        """A TensorFlow Probability distribution over actions."""

    @abc.abstractmethod
    def noise(self, uniform: tf.Tensor) -> tf.Tensor:
        """Maps draws in (0, 1) to the noise with which `choose` samples from `distribution`."""


def _best(actions: ActionLayout, scores: tf.Tensor) -> tf.Tensor:
    if not actions.shape:
        return tf.argmax(scores, 1, tf.int32)
    return tf.stack([tf.argmax(part, 1, tf.int32) for part in tf.split(scores, actions.choices, 1)], 1)


def _require(condition: bool, need: str, actions: ActionLayout, remedy: str) -> None:
    if not condition:
        raise UsageError(f"This agent needs {need}. Received: {actions.space}. {remedy}")


class Greedy(Head):
    """One value an action. A MultiDiscrete's actions are its combinations, with the last dimension counting fastest."""

    def __init__(self, actions: ActionLayout) -> None:
        other = "SAC, TD3, DDPG or PPO" if actions.continuous else "PPO or REINFORCE"
        is_discrete = bool(actions.choices) and not actions.parts
        _require(is_discrete, "Discrete or MultiDiscrete actions", actions, f"Use {other}.")
        super().__init__(actions)
        self.units = self.noise_size = math.prod(actions.choices)
        if actions.shape:
            need = f"at most {MOST_COMBINATIONS} combinations of actions, and these have {self.units:,}"
            _require(self.units <= MOST_COMBINATIONS, need, actions, f"Use {other}.")
            self._combinations = np.array(list(itertools.product(*map(range, actions.choices))), np.int32)

    def indices(self, actions: tf.Tensor) -> tf.Tensor:
        """Which value is each action's."""
        if not self.actions.shape:
            return actions
        return tf.reduce_sum(actions * np.int32(self.units // np.cumprod(self.actions.choices)), 1)

    def legal(self, masks: tf.Tensor | None) -> tf.Tensor | None:
        """Which values are of legal actions."""
        if masks is None or not self.actions.shape:
            return masks
        parts = [np.eye(count, dtype=np.float32)[one] for count, one in zip(self.actions.choices, self._combinations.T)]
        return tf.cast(masks, tf.float32) @ np.hstack(parts).T > self.actions.size - 0.5

    def choose(self, outputs: tf.Tensor, masks: tf.Tensor | None = None, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        best = tf.argmax(masked(outputs + noise, self.legal(masks)), 1, tf.int32)
        return tf.gather(self._combinations, best) if self.actions.shape else best

    def describe(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        return {"q_values": outputs}


def _require_bounded_box(actions: ActionLayout) -> None:
    _require(actions.continuous, "Box actions", actions, f"Use {'' if actions.parts else 'DQN, '}PPO or REINFORCE.")
    _require(actions.bounded, "bounded actions", actions, "Give the Box finite bounds, or use PPO.")


class Deterministic(Head):
    """The action itself, in [-1, 1]."""

    def __init__(self, actions: ActionLayout) -> None:
        _require_bounded_box(actions)
        super().__init__(actions)

    def choose(self, outputs: tf.Tensor, masks: tf.Tensor | None = None, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        return tf.clip_by_value(outputs + noise, -1.0, 1.0)


class Categorical(StochasticHead):
    """One logit a choice; for MultiDiscrete, the dimensions one after another."""

    def choose(self, outputs: tf.Tensor, masks: tf.Tensor | None = None, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        return _best(self.actions, masked(outputs + noise, masks))

    def noise(self, uniform: tf.Tensor) -> tf.Tensor:
        return -tf.math.log(-tf.math.log(uniform))  # Gumbel.

    def distribution(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> Distribution:
        logits = masked(outputs, masks)
        if not self.actions.shape:
            return _distributions().categorical(logits)
        return _distributions().multi_categorical(tf.split(logits, self.actions.choices, 1))

    def describe(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        parts = tf.split(masked(outputs, masks), self.actions.choices, 1)
        return {"probabilities": tf.concat([tf.nn.softmax(part) for part in parts], 1)}


class Bernoulli(StochasticHead):
    """One logit for each of MultiBinary's switches, or for the second of two Discrete actions."""

    def __init__(self, actions: ActionLayout) -> None:
        binary = not actions.continuous and (not actions.choices or (actions.choices == [2] and not actions.shape))
        _require(
            binary and not actions.parts, "Discrete(2) or MultiBinary actions", actions, "Leave distribution at auto."
        )
        super().__init__(actions)
        self.units = self.noise_size = actions.size

    def _logits(self, outputs: tf.Tensor, masks: tf.Tensor | None) -> tf.Tensor:
        logits = outputs if self.actions.shape else outputs[:, 0]
        return logits if masks is None else tf.where(masks[:, 0], masked(logits, masks[:, 1]), -ILLEGAL)

    def choose(self, outputs: tf.Tensor, masks: tf.Tensor | None = None, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        return tf.cast(self._logits(outputs + noise, masks) > 0, tf.int32)

    def noise(self, uniform: tf.Tensor) -> tf.Tensor:
        return tf.math.log(uniform) - tf.math.log1p(-uniform)  # Logistic.

    def distribution(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> Distribution:
        return _distributions().bernoulli(self._logits(outputs, masks))

    def describe(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        ones = tf.sigmoid(self._logits(outputs, masks))
        return {"probabilities": ones if self.actions.shape else tf.stack([1 - ones, ones], 1)}


class Gaussian(StochasticHead):
    """The means, then the logarithms of the deviations. The policy clips what falls outside the Box."""

    def __init__(self, actions: ActionLayout) -> None:
        super().__init__(actions)
        self.units = 2 * actions.size

    def parameters(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        means, log_deviations = tf.split(outputs, 2, axis=1)
        return means, tf.exp(tf.clip_by_value(log_deviations, -10.0, 2.0))

    def choose(self, outputs: tf.Tensor, masks: tf.Tensor | None = None, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        means, deviations = self.parameters(outputs)
        return means + deviations * noise

    def noise(self, uniform: tf.Tensor) -> tf.Tensor:
        return tf.math.ndtri(uniform)

    def distribution(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> Distribution:
        return _distributions().gaussian(*self.parameters(outputs))

    def describe(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        means, deviations = self.parameters(outputs)
        return {
            "mean": means * self.actions.scale + self.actions.offset,
            "stddev": deviations * self.actions.scale,
        }


class SquashedGaussian(Gaussian):
    """A Gaussian passed through tanh."""

    def __init__(self, actions: ActionLayout) -> None:
        _require_bounded_box(actions)
        super().__init__(actions)

    def choose(self, outputs: tf.Tensor, masks: tf.Tensor | None = None, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        return tf.tanh(super().choose(outputs, masks, noise))

    def distribution(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> Distribution:
        return _distributions().squashed_gaussian(*self.parameters(outputs))

    def sample(self, outputs: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions and their log-probabilities, both differentiable, for standard normal `noise`."""
        distribution = self.distribution(outputs)
        # From the value before tanh, which cannot be recovered once tanh has rounded to 1.
        unsquashed = super().choose(outputs, noise=noise)
        squashing = distribution.bijector.forward_log_det_jacobian(unsquashed, event_ndims=1)
        return tf.tanh(unsquashed), distribution.distribution.log_prob(unsquashed) - squashing

    def describe(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        return dict(zip(("pre_tanh_mean", "pre_tanh_stddev"), self.parameters(outputs)))


class Joint(StochasticHead):
    """The parts of a Dict or Tuple, independently: each one's logits or means, then all the log deviations."""

    def __init__(self, actions: ActionLayout) -> None:
        super().__init__(actions)
        self._heads = [stochastic_head(part) for _, part in actions.parts]
        self._widths = [head.noise_size for head in self._heads]
        self.units, self.noise_size = sum(head.units for head in self._heads), sum(self._widths)

    def _parts(
        self, outputs: tf.Tensor, masks: tf.Tensor | None
    ) -> Iterator[tuple[StochasticHead, tf.Tensor, tf.Tensor | None]]:
        start, extra, first_mask = 0, self.noise_size, 0
        for head in self._heads:
            more, mask_size = head.units - head.noise_size, head.actions.mask_size
            own = outputs[:, start : start + head.noise_size]
            legal = masks[:, first_mask : first_mask + mask_size] if masks is not None and mask_size else None
            yield head, tf.concat([own, outputs[:, extra : extra + more]], 1) if more else own, legal
            start, extra, first_mask = start + head.noise_size, extra + more, first_mask + mask_size

    def choose(self, outputs: tf.Tensor, masks: tf.Tensor | None = None, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        noises = [noise] * len(self._heads) if isinstance(noise, float) else tf.split(noise, self._widths, 1)
        columns = [
            tf.reshape(tf.cast(head.choose(own, legal, one), tf.float32), [-1, head.actions.size])
            for (head, own, legal), one in zip(self._parts(outputs, masks), noises)
        ]
        return tf.concat(columns, 1)

    def noise(self, uniform: tf.Tensor) -> tf.Tensor:
        return tf.concat([head.noise(one) for head, one in zip(self._heads, tf.split(uniform, self._widths, 1))], 1)

    def distribution(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> Distribution:
        return _distributions().Joint(
            [head.distribution(own, legal) for head, own, legal in self._parts(outputs, masks)]
        )

    def describe(self, outputs: tf.Tensor, masks: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        return {
            name + leaf.name.removeprefix("action"): value
            for (leaf, _), (head, own, legal) in zip(self.actions.parts, self._parts(outputs, masks))
            for name, value in head.describe(own, legal).items()
        }


def stochastic_head(actions: ActionLayout, distribution: str = "auto") -> StochasticHead:
    """The usual distribution for an action space."""
    if actions.parts and distribution == "auto":
        return Joint(actions)
    if distribution == "bernoulli" or not (actions.continuous or actions.choices):
        return Bernoulli(actions)
    return Gaussian(actions) if actions.continuous else Categorical(actions)


def named(name: str) -> type[Head]:
    """A kind of head among those that are imported."""
    kinds: list[Any] = [Head]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if kind.__name__ == name:
            return kind
    raise UsageError(f"This policy has a head of the class {name}. Import that class first.")
