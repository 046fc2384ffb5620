"""Value heads: how a network's last outputs become values in the environment's units, and a target a loss."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.math.losses import chosen
from tfrl.models.encoder import Encoded
from tfrl.models.networks import functional

# The bins reach this many value scales to each side of 0. The scale is at least a quarter of the largest return.
_REACH = 5.0
_SMOOTHING = 0.75  # The deviation of a target's Gaussian, in bins.


def bin_edges(bins: int) -> np.ndarray:
    return np.linspace(-_REACH, _REACH, bins + 1, dtype=np.float32)


def bin_centres(bins: int) -> np.ndarray:
    return (bin_edges(bins)[1:] + bin_edges(bins)[:-1]) / 2


def bin_probabilities(targets: tf.Tensor, bins: int) -> tf.Tensor:
    """HL-Gauss (Farebrother et al., 2024): the bins' shares of a Gaussian around `targets` [batch]: [batch, bins]."""
    centres, deviation = bin_centres(bins), _SMOOTHING * 2 * _REACH / bins
    targets = tf.clip_by_value(targets, centres[0], centres[-1])
    below = tf.math.erf((bin_edges(bins) - targets[:, None]) / (deviation * math.sqrt(2)))
    return (below[:, 1:] - below[:, :-1]) / (below[:, -1:] - below[:, :1])


@keras.saving.register_keras_serializable("tfrl")
class Values(keras.Layer):
    """A value network's last layer: its input times `scale`. With `bins`, each value comes as that many logits.

    Args:
        scale: the variable that the agent keeps at the size of its returns.
        scaled: false where the outputs have turned out to be no values.
    """

    def __init__(
        self, bins: int | None = None, scale: keras.Variable | None = None, scaled: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.bins, self.scaled = bins, scaled
        self.scale = self.add_weight((), "ones", trainable=False) if scale is None else scale
        self.built = True

    def call(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.bins:
            logits = tf.reshape(outputs, [-1, outputs.shape[1] // self.bins, self.bins])
            weights = tf.exp(logits - tf.stop_gradient(tf.reduce_max(logits, 2, keepdims=True)))
            outputs = tf.reduce_sum(weights * bin_centres(self.bins), 2) / tf.reduce_sum(weights, 2)
        return outputs * self.scale if self.scaled else outputs

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "bins": self.bins, "scaled": self.scaled}


class ValueHead:
    """The loss of a network from `make_network`, whichever kind of values it ends in. It has no unit.

    Args:
        log: gets `mean_value` and `td_error` from each loss, in units of reward.
    """

    def __init__(self, network: keras.Model, log: Callable[..., None] | None = None) -> None:
        self._log = log
        last = network.layers[-1] if network.layers else None
        self._values = last if isinstance(last, Values) else None
        self._body = network if self._values is None else functional(network.input, self._values.input)

    def loss(
        self,
        inputs: Encoded | list[Encoded],
        targets: tf.Tensor,
        actions: tf.Tensor | None = None,
        penalty: Callable[[tf.Tensor], tf.Tensor] = tf.square,
    ) -> tf.Tensor:
        """Each row's, [batch]: of the value of its action if `actions` are given, else the mean over its values.

        Args:
            penalty: on a scalar value's error. Bins learn by cross-entropy.
        """
        outputs, bins = tf.cast(self._body(inputs, training=True), tf.float32), self._values and self._values.bins
        scale = 1.0 if self._values is None else tf.convert_to_tensor(self._values.scale)
        targets = targets if self._values is None else targets / scale
        outputs = tf.reshape(outputs, [-1, outputs.shape[1] // bins, bins]) if bins else outputs
        outputs = outputs if actions is None else chosen(outputs, actions)[:, None]
        if bins:
            logs = tf.nn.log_softmax(outputs)
            losses = -tf.reduce_sum(bin_probabilities(targets, bins)[:, None] * logs, 2)
            outputs = tf.reduce_sum(tf.exp(logs) * bin_centres(bins), 2)
        else:
            losses = penalty(targets[:, None] - outputs)
        if self._log:
            self._log(mean_value=outputs * scale, td_error=tf.abs(targets[:, None] - outputs) * scale)
        return tf.reduce_mean(losses, axis=1)
