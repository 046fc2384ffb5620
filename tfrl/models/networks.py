"""The built-in networks, and checks on users' own."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.dense import QuickDense
from tfrl.models.encoder import Encoded
from tfrl.settings import AgentSettings

# Filters, kernel size and stride. The large one is from Mnih et al. (2015), and needs 36 pixels a side.
LARGE_IMAGE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL_IMAGE_LAYERS = ((16, 3, 1), (32, 3, 2))
_FEW_CELLS = 64  # A grid of codes up to this size goes straight to the dense layers.


@keras.saving.register_keras_serializable("tfrl")
class Dueling(keras.Layer):
    """Q = V + A - mean(A) (Wang et al., 2016), from [batch, 1 + actions]; with `bins`, on the logits of each."""

    def __init__(self, bins: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bins = bins

    def call(self, outputs: tf.Tensor) -> tf.Tensor:
        width = outputs.shape[1]
        outputs = tf.reshape(outputs, [-1, width // self.bins, self.bins]) if self.bins else outputs
        advantages = outputs[:, 1:]
        values = outputs[:, :1] + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)
        return tf.reshape(values, [-1, width - self.bins]) if self.bins else values


@keras.saving.register_keras_serializable("tfrl")
class RootMeanSquareNorm(keras.Layer):
    """RMS normalisation (Zhang and Sennrich, 2019) with no learned gain, which did not help."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs * tf.math.rsqrt(tf.reduce_mean(tf.square(inputs), 1, keepdims=True) + 1e-6)


@keras.saving.register_keras_serializable("tfrl")
class AppendLogDeviation(keras.Layer):
    """Adds a learned log deviation for each mean, or `count` of them, the same for every observation."""

    def __init__(self, count: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = count

    def build(self, shape: tuple[int, ...]) -> None:
        self.log_deviation = self.add_weight((self.count or shape[1],), "zeros")

    def call(self, means: tf.Tensor) -> tf.Tensor:
        return tf.concat([means, tf.zeros_like(means[:, : self.count]) + self.log_deviation], axis=1)


@keras.saving.register_keras_serializable("tfrl")
class PatchConv2D(keras.layers.Conv2D):
    """An unpadded convolution whose size is a multiple of its stride, as one matrix product and shifted sums.

    On an image's few channels, a CPU spends longer copying out overlapping windows than multiplying them.
    """

    def convolution_op(self, inputs: tf.Tensor, kernel: keras.Variable) -> tf.Tensor:
        stride, filters = self.strides[0], self.filters
        span, run = self.kernel_size[0] // stride, stride * inputs.shape[3]
        height, width = inputs.shape[1] // stride, inputs.shape[2] // stride
        rows = tf.reshape(inputs[:, : height * stride, : width * stride], [-1, height, stride, width, run])
        patches = tf.reshape(tf.transpose(rows, [0, 1, 3, 2, 4]), [-1, stride * run])
        parts = tf.transpose(tf.reshape(kernel, [span, stride, span, run, filters]), [1, 3, 0, 2, 4])
        products = tf.reshape(patches @ tf.reshape(parts, [stride * run, -1]), [-1, height, width, span**2 * filters])
        shifted = []
        for index in range(span**2):
            (top, left), first = divmod(index, span), index * filters
            bottom, right = top + height - span + 1, left + width - span + 1
            shifted.append(products[:, top:bottom, left:right, first : first + filters])
        return tf.add_n(shifted)


class NetworkBuilder:
    """Stacks layers as the settings say, each with a seed of its own."""

    def __init__(self, settings: AgentSettings, seed: int, dtype_policy: str) -> None:
        self._settings, self._dtype = settings, dtype_policy
        self._random = np.random.default_rng(seed)
        # After a norm it gains nothing: XLA would compute the norm again to transpose it.
        self._dense = QuickDense if settings.revision > 3 and not settings.normalize_layers else keras.layers.Dense

    def _layer_options(self) -> dict[str, Any]:
        try:
            kernel = keras.initializers.get(self._settings.kernel_initializer)
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"kernel_initializer must name a Keras initializer. Received: {self._settings.kernel_initializer!r}"
            ) from error
        if "seed" in (config := kernel.get_config()):
            kernel = kernel.from_config({**config, "seed": int(self._random.integers(2**31))})
        return {
            "kernel_initializer": kernel,
            "bias_initializer": keras.initializers.Constant(self._settings.bias_value),
            "dtype": self._dtype,
        }

    def _convolves(self, height: int, width: int) -> bool:
        is_few_codes = self._settings.code_bits and height * width <= _FEW_CELLS and not self._settings.conv_layers
        return min(height, width) >= 5 and not is_few_codes

    def _features(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        if len(inputs.shape) == 4 and self._convolves(*inputs.shape[1:3]):
            layers, padding = self._settings.conv_layers or LARGE_IMAGE_LAYERS, self._settings.conv_padding
            if not self._settings.conv_layers and min(inputs.shape[1:3]) < 36:
                layers, padding = SMALL_IMAGE_LAYERS, "same"
            for layer in layers:
                if padding == "valid" and min(inputs.shape[1:3]) < layer[1]:
                    raise UsageError(f"The image is too small for conv_layers {layers}. Use smaller sizes or strides.")
                tiles = padding == "valid" and layer[2] > 1 and layer[1] % layer[2] == 0 and inputs.shape[3] < 16
                inputs = (PatchConv2D if tiles else keras.layers.Conv2D)(
                    *layer, padding, activation="relu", **self._layer_options()
                )(inputs)
        return inputs if len(inputs.shape) == 2 else keras.layers.Flatten(dtype=self._dtype)(inputs)

    def _hidden_layer(self, inputs: keras.KerasTensor, width: int) -> keras.KerasTensor:
        if not self._settings.normalize_layers:
            return self._dense(width, self._settings.activation, **self._layer_options())(inputs)
        # The norm makes the weights' length irrelevant, but if it grew, the same step would turn them less and less.
        dense = keras.layers.Dense(width, kernel_constraint=keras.constraints.UnitNorm(), **self._layer_options())
        normalized = RootMeanSquareNorm(dtype=self._dtype)(dense(inputs))
        dense.kernel.assign(dense.kernel_constraint(dense.kernel))
        # Else an observation at its mean would give zeros, whose ReLUs pass no gradient.
        dense.bias.assign_add(self._random.normal(0, 0.1, width))
        return keras.layers.Activation(self._settings.activation, dtype=self._dtype)(normalized)

    def _joined_features(self, inputs: Encoded) -> keras.KerasTensor:
        features = [self._features(one) for one in keras.tree.flatten(inputs)]
        return features[0] if len(features) == 1 else keras.layers.Concatenate(dtype=self._dtype)(features)

    def features(self, example: Encoded) -> keras.Model:
        """What a recurrent cell sees: the flattened inputs, or with images a dense layer after the convolutions."""
        inputs = keras.tree.flatten(symbolic(example))
        hidden = self._joined_features(inputs)
        if any(len(one.shape) == 4 for one in inputs):
            hidden = self._hidden_layer(hidden, max(self._settings.hidden_units, default=64))
        return functional(inputs, keras.layers.Identity(dtype=self._dtype)(hidden), "features")

    def cell(self) -> keras.Layer:
        if not isinstance(kind := self._settings.recurrent_cell, str):
            return kind
        seeds = self._random.integers(2**31, size=2).tolist()
        return (keras.layers.GRUCell if kind == "gru" else keras.layers.LSTMCell)(
            self._settings.recurrent_units,
            kernel_initializer=keras.initializers.GlorotUniform(seeds[0]),
            recurrent_initializer=keras.initializers.Orthogonal(seed=seeds[1]),
            seed=0,
            dtype="float32",
        )

    def build(
        self, example: Encoded, units: int, last: keras.Layer | None = None, name: str | None = None
    ) -> keras.Model:
        """Convolutions on each image, dense layers on everything together, then `units` outputs and `last`."""
        hidden = self._joined_features(inputs := symbolic(example))
        for width in self._settings.hidden_units:
            hidden = self._hidden_layer(hidden, width)
        outputs = (output := self._dense(units, **self._layer_options() | {"dtype": "float32"}))(hidden)
        if self._settings.normalize_layers:
            output.kernel.assign(output.kernel * 0.01)
        if last is not None:
            last.dtype_policy = "float32"
        return functional(inputs, outputs if last is None else last(outputs), name)

    def twin(self, network: keras.Model, example: Encoded) -> keras.Model:
        """A network like `network`, with fresh weights."""
        try:
            twin = keras.models.clone_model(network)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise UsageError(
                f"Cannot copy {network.name!r} to make its twin. Give it get_config, or two outputs."
            ) from error
        twin(example)
        # A seeded initializer would give the twin the same weights, and an unseeded one would ignore our seed.
        for fresh, original in zip(twin.trainable_weights, network.trainable_weights):
            fresh.assign(self._random.permuted(original.numpy()))
        return twin


def symbolic(example: Encoded) -> Encoded:
    return keras.tree.map_structure(lambda tensor: keras.Input(tuple(tensor.shape[1:])), example)


def functional(inputs: Encoded, outputs: keras.KerasTensor, name: str | None = None) -> keras.Model:
    # Keras asks for inputs named after their keys, but a user's key could clash with a layer's name.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return keras.Model(inputs, outputs, name=name)


def ending_in(layer: keras.Layer, network: keras.Model, example: Encoded, *, inline: bool) -> keras.Model:
    """`network` and then `layer`. With `inline`, the result lists the layers of a functional `network` as its own."""
    inputs = network.input if inline else symbolic(example)
    return functional(inputs, layer(network.output if inline else network(inputs)), network.name)


def side_by_side(networks: Sequence[keras.Model], example: Encoded, name: str) -> keras.Model:
    """One model whose columns are the outputs of `networks`."""
    inputs = symbolic(example)
    for index, network in enumerate(networks):
        if network.name in [other.name for other in networks[:index]]:
            network.name += f"_{index}"
    return functional(
        inputs, keras.layers.Concatenate(dtype="float32")([network(inputs) for network in networks]), name
    )


def check_network(network: object, example: Encoded, units: Sequence[int], role: str) -> int:
    """Builds a network by calling it, and returns its number of outputs, which must be one of `units`."""
    if not isinstance(network, keras.Model):
        raise UsageError(f"{role} must be a keras.Model. Received: {network!r}")
    shapes = keras.tree.map_structure(lambda tensor: str(("batch", *tensor.shape[1:])).replace("'", ""), example)
    try:
        outputs = network(example, training=False)
    except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
        raise UsageError(f"{role} must accept float32 inputs of shape {shapes}, but raised: {error}") from error
    shape = tuple(outputs.shape) if tf.is_tensor(outputs) else type(outputs).__name__
    if shape not in [(len(keras.tree.flatten(example)[0]), count) for count in units]:
        received = f"(batch, {', '.join(map(str, shape[1:]))})" if tf.is_tensor(outputs) else f"a {shape}"
        raise UsageError(
            f"{role} must return shape (batch, {units[0]}), but returned {received}. End it in Dense({units[0]})."
        )
    return shape[1]  # type: ignore[return-value]
