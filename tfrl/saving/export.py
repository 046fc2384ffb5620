"""Writing a live policy so that it runs without tfrl."""

import functools
import importlib.metadata
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfrl
from tfrl.compiled.calls import needs_python, operations
from tfrl.compiled.clock import uniform_from_seed
from tfrl.envs.privacy import public_task
from tfrl.errors import NonFiniteError, UsageError
from tfrl.models.heads import StochasticHead
from tfrl.models.layers import sublayers
from tfrl.models.policy import Policy
from tfrl.saving.info import FORMAT_VERSION, format_of, require_replaceable
from tfrl.saving.inputs import assertions, input_names
from tfrl.saving.onnx_writer import import_converter
from tfrl.saving.portable import Portable, portable_info
from tfrl.saving.staging import write_checked
from tfrl.spaces.config import space_to_config
from tfrl.spaces.observations import Observed


class _Signatures:
    """The served functions. Each takes its inputs in the order of its specs."""

    def __init__(self, policy: Policy, masked: bool) -> None:
        self.policy = policy
        self.leaves = policy.encoder.layout.leaves
        self._names = input_names(self.leaves, bool(policy.state_size))
        self.specs = [
            tf.TensorSpec((None, *leaf.shape), leaf.dtype, name) for leaf, name in zip(self.leaves, self._names)
        ]
        self.masked = masked
        if masked:
            self.specs.append(tf.TensorSpec((None, policy.head.actions.mask_size), tf.int8, "action_mask"))
        if policy.state_size:
            self.specs.append(tf.TensorSpec((None, policy.state_size), tf.float32, "state"))

    def unguarded(self, *inputs: tf.Tensor, noise: tf.Tensor | float = 0.0) -> dict[str, tf.Tensor]:
        observations = inputs[: len(self.leaves)]
        masks = inputs[len(observations)] if self.masked else None
        return self.policy.serve(observations, masks, noise, inputs[-1] if self.policy.state_size else None)

    def frozen(self, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """As constants, the weights are packed once when a file is opened."""
        with tf.init_scope():
            weights = [(weight, weight.numpy()) for weight in self.policy.weights]
        with keras.StatelessScope(weights):
            return self.unguarded(*inputs)

    def greedy(self, *inputs: tf.Tensor, noise: tf.Tensor | float = 0.0) -> dict[str, tf.Tensor]:
        outputs = self.unguarded(*inputs, noise=noise)
        with tf.control_dependencies(assertions(self._names, self.leaves, inputs)):
            return {name: tf.identity(value) for name, value in outputs.items()}

    def sample(self, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        head = self.policy.head
        uniform = uniform_from_seed([tf.shape(inputs[0])[0], head.noise_size], inputs[-1])
        return self.greedy(*inputs[:-1], noise=head.noise(uniform))  # type: ignore[attr-defined]

    def trace(self) -> tf.types.experimental.ConcreteFunction:
        traced = tf.function(lambda *inputs: self.greedy(*inputs), autograph=False).get_concrete_function(*self.specs)
        if needs_python(operations(traced)):
            raise UsageError(
                "The policy calls Python or prints, which an export cannot. Use TensorFlow or Keras operations only."
            )
        return traced


def _write_saved_model(signatures: _Signatures, path: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(signatures.policy)
    archive.add_endpoint("serving_default", lambda *inputs: signatures.greedy(*inputs), signatures.specs)
    if isinstance(signatures.policy.head, StochasticHead):
        specs = [*signatures.specs, tf.TensorSpec([2], tf.int64, "seed")]
        archive.add_endpoint("sample", lambda *inputs: signatures.sample(*inputs), specs)
    archive.write_out(os.fspath(path), verbose=False)


def _describe(signatures: _Signatures, facts: dict[str, Any]) -> dict[str, Any]:
    def tensor(value: tf.Tensor | tf.TensorSpec) -> dict[str, Any]:
        return {"dtype": value.dtype.name, "shape": [None, *value.shape[1:]]}

    policy = signatures.policy
    example = policy.encoder.layout.examples(1)
    example += [np.ones((1, policy.head.actions.mask_size), np.int8)] if signatures.masked else []
    example.append(np.zeros((1, policy.state_size)))
    for leaf, array in zip(signatures.leaves, example):
        if policy.encoder.has_images and hasattr(leaf.space, "low"):
            array[0] = np.clip(0, leaf.space.low, leaf.space.high)  # Short to write down.
    return {
        "format_version": FORMAT_VERSION,
        **public_task(facts),
        "observation_space": space_to_config(policy.encoder.layout.space),
        "action_space": space_to_config(policy.head.actions.space),
        "inputs": {spec.name: tensor(spec) for spec in signatures.specs},
        "outputs": {name: tensor(value) for name, value in signatures.trace().structured_outputs.items()},
        "versions": {"tfrl": tfrl.__version__, "tensorflow": tf.__version__}
        | {name: importlib.metadata.version(name) for name in ("keras", "gymnasium", "numpy")},
        "example_request": {
            "instances": [{spec.name: array[0].tolist() for spec, array in zip(signatures.specs, example)}]
        },
    }


def _serve_live(policy: Policy, observed: Observed, state: np.ndarray | None) -> dict[str, np.ndarray]:
    leaves = list(map(tf.constant, observed.leaves))
    served = policy.serve(leaves, observed.masks, state=None if state is None else tf.constant(state))
    return {name: value.numpy() for name, value in served.items()}


def export(policy: Policy, path: str | os.PathLike[str], *, format: str, masked: bool, facts: dict[str, Any]) -> None:
    """Writes `policy` to exactly `path`. `facts` go into policy.json."""
    target = Path(path)
    if format != format_of(target):
        raise UsageError(
            "A LiteRT file's name ends in .tflite, an ONNX file's in .onnx, and a SavedModel's in neither. "
            f"For the format {format}, received: {path}"
        )
    if format == "onnx":
        import_converter()
    require_replaceable(target)
    if not all(np.isfinite(weight).all() for weight in policy.get_weights()):
        raise NonFiniteError("The policy's weights hold NaN or infinity. Export the last good checkpoint.")
    signatures = _Signatures(policy, masked)
    info = _describe(signatures, facts)
    write: Callable[[Path], None] = functools.partial(_write_saved_model, signatures)
    if format != "savedmodel":
        info = portable_info(info, format)
        write = Portable(signatures.frozen, signatures.leaves, info["inputs"]).write
    rough = any(layer.compute_dtype.endswith("float16") for layer in sublayers(policy))
    write_checked(write, info, target, functools.partial(_serve_live, policy), rough=rough, called="the live policy")
