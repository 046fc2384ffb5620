"""Writing a policy that runs without tfrl, and checking it before it appears under its name."""

import importlib.metadata
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfrl
from tfrl.compiled import litert
from tfrl.compiled.calls import needs_python, operations
from tfrl.compiled.clock import uniform_from_seed
from tfrl.envs.privacy import public_task
from tfrl.errors import NonFiniteError, TfrlError, UsageError
from tfrl.models.heads import StochasticHead
from tfrl.models.layers import sublayers
from tfrl.models.policy import Policy
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.files import scratch_folder
from tfrl.saving.info import FORMAT_VERSION, install_export, require_replaceable, write_info
from tfrl.saving.inputs import assertions, input_names, valid_rows
from tfrl.spaces.config import space_to_config
from tfrl.spaces.observations import Observed

_CHECKED_ROWS, _CHECKED_STEPS = 64, 4


class _Signatures:
    """The served functions. Each takes its inputs in the order of its specs."""

    def __init__(self, policy: Policy, masked: bool, can_raise: bool) -> None:
        self.policy, self._can_raise = policy, can_raise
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

    def greedy(self, *inputs: tf.Tensor, noise: tf.Tensor | float = 0.0) -> dict[str, tf.Tensor]:
        observations = inputs[: len(self.leaves)]
        masks = inputs[len(observations)] if self.masked else None
        outputs = self.policy.serve(observations, masks, noise, inputs[-1] if self.policy.state_size else None)
        if not self._can_raise:
            return {**outputs, "valid": valid_rows(self.leaves, observations)}
        with tf.control_dependencies(assertions(self._names, self.leaves, observations)):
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


def _write_litert(signatures: _Signatures, path: Path) -> None:
    # As constants, the weights are packed once when the file is opened.
    weights = [(weight, weight.numpy()) for weight in signatures.policy.weights]

    def frozen(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        with keras.StatelessScope(weights):
            return signatures.greedy(*inputs)

    try:
        model = litert.convert(tf.function(frozen, autograph=False).get_concrete_function(*signatures.specs))
    except Exception as error:  # The converter's error class is not public.
        raise UsageError(
            f"The policy needs operations that LiteRT lacks; export a SavedModel instead. {str(error).strip()[-300:]}"
        ) from error
    path.write_bytes(model)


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


def _agrees(served: np.ndarray, expected: np.ndarray, rough: bool) -> bool:
    if expected.dtype.kind == "f":
        return np.allclose(served, expected, atol=(3e-2 if rough else 1e-3) * max(1.0, np.abs(expected).max()))
    return bool(np.mean(served != expected) < (0.2 if rough else 0.02))  # Rounding may break a tie another way.


def _check(signatures: _Signatures, path: Path) -> None:
    """Compares what was written with the live policy; with memory, along a sequence."""
    policy, exported = signatures.policy, ExportedPolicy(path)
    leaves, masks, state = policy.encoder.layout.examples(_CHECKED_ROWS), None, None
    if signatures.masked:
        draws = np.random.default_rng(0).random((_CHECKED_ROWS, policy.head.actions.mask_size))
        masks = policy.head.actions.read_masks(list(draws < 0.5))
    # With 16 bits, the order of the operations shows in the second digit.
    rough = any(layer.compute_dtype.endswith("float16") for layer in sublayers(policy))
    for _ in range(_CHECKED_STEPS if policy.state_size else 1):
        served = exported.serve(Observed(leaves, masks), state)
        live = policy.serve(list(map(tf.constant, leaves)), masks, state=None if state is None else tf.constant(state))
        # A tie that broke another way shows in the state too.
        same = np.ones(_CHECKED_ROWS, bool)
        for name, value in live.items():
            expected, rows = value.numpy(), same if name == "next_state" else slice(None)
            if not _agrees(served[name][rows], expected[rows], rough):
                raise TfrlError(
                    f"The export's {name} differs from the live policy's, so nothing was written. Does the network "
                    "draw random numbers or read Python state when training=False?"
                )
            if expected.dtype.kind != "f":
                same &= (served[name] == expected).reshape(_CHECKED_ROWS, -1).all(1)
        leaves, state = [np.roll(leaf, 1, 0) for leaf in leaves], served.get("next_state")


def export(policy: Policy, path: str | os.PathLike[str], *, format: str, masked: bool, facts: dict[str, Any]) -> None:
    """Writes `policy` to exactly `path`. `facts` go into policy.json."""
    target, is_litert = Path(path), format == "litert"
    if is_litert != (target.suffix == ".tflite"):
        raise UsageError(f"A LiteRT file's name, and no other export's, ends in .tflite. Received: {path}")
    require_replaceable(target)
    if not all(np.isfinite(weight).all() for weight in policy.get_weights()):
        raise NonFiniteError("The policy's weights hold NaN or infinity. Export the last good checkpoint.")
    signatures = _Signatures(policy, masked, can_raise=not is_litert)
    info = _describe(signatures, facts)
    with scratch_folder() as scratch:
        place = scratch / ("policy.tflite" if is_litert else "policy")
        (_write_litert if is_litert else _write_saved_model)(signatures, place)
        write_info(place, info)
        with tf.device("/CPU:0"):  # A card may round products to TF32, and LiteRT does not.
            _check(signatures, place)
        install_export(place, target)
