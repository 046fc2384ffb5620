"""Runs the policy for an environment step, at far less than the cost of a TensorFlow call."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.compiled import litert
from tfrl.compiled.calls import compile_call, has_convolution, needs_python, operations
from tfrl.models.encoder import leaf_specs
from tfrl.models.policy import Policy
from tfrl.spaces.observations import Observed

# Takes the observation's leaves, the noise and any mask. Gives actions for the environment and for storage.
Runner = Callable[[list[np.ndarray]], tuple[np.ndarray, np.ndarray]]
# Each batch size needs an interpreter or compilation of its own, so only this many get one.
MOST_SIZES = 8


class Actor:
    """Dense networks run in LiteRT, with the weights as inputs. Others run through `tf.function`."""

    def __init__(self, policy: Policy, *, eager: bool, jit: bool | str) -> None:
        self._policy, self._eager = policy, eager
        self._runners: dict[tuple[int, bool], Runner] = {}
        self._models: dict[bool, bytes | None] = {}
        self._loaded: list[tuple[Any, list[int]]] = []  # Each interpreter's setter, and its weights' indices.
        self._graph = tf.function(self._choose, autograph=False)
        kinds = set() if eager else operations(self._graph.get_concrete_function(self._specs(False)))
        self.convolves = has_convolution(kinds)
        self._jit = bool(jit) and self.convolves and not needs_python(kinds)
        convertible = not (eager or self.convolves or needs_python(kinds))
        convertible &= all(weight.dtype == "float32" for weight in policy.weights)
        # The variables that LiteRT holds copies of.
        self.weights = list(policy.weights) if convertible else []
        ends = [0, *itertools.accumulate(math.prod(weight.shape) for weight in self.weights)]
        self._parts = [
            (slice(*span), tuple(weight.shape)) for span, weight in zip(itertools.pairwise(ends), self.weights)
        ]
        self._read_weights = tf.function(
            lambda: tf.concat([tf.reshape(one, [-1]) for one in self.weights], 0), autograph=False
        )
        self._to_env = tf.function(policy.to_env, autograph=False)
        self.noise_size = policy.head.noise_size
        self._no_noise = np.zeros((1, self.noise_size), np.float32)
        self.stale = True
        self._witness = b""
        if self.weights:
            handle, dtype = self.weights[-1].value.handle, tf.float32.as_datatype_enum
            self._read_last = functools.partial(tf.raw_ops.ReadVariableOp, resource=handle, dtype=dtype)
        for weight in self.weights:
            self._watch(weight)

    def __call__(self, observed: Observed, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        leaves, masks = observed
        runner = self._runners.get((len(noise), masks is None)) or self._make_runner(len(noise), masks is not None)
        if self.stale:
            self.load(self._read_weights().numpy() if self.weights else np.empty(0))
        return runner([*leaves, noise] if masks is None else [*leaves, noise, masks])

    def greedy(self, observed: Observed) -> np.ndarray:
        if len(self._no_noise) != len(observed.leaves[0]):
            self._no_noise = np.zeros((len(observed.leaves[0]), self.noise_size), np.float32)
        return self(observed, self._no_noise)[0]

    def place(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Like a call, for actions that the network had no part in."""
        return self._to_env(actions).numpy(), actions

    def load(self, flat_weights: np.ndarray) -> None:
        """Takes new values of `weights`."""
        for set_tensor, indices in self._loaded:
            for index, (part, shape) in zip(indices, self._parts):
                set_tensor(index, flat_weights[part].reshape(shape))
        self._witness = flat_weights[self._parts[-1][0]].tobytes() if self.weights else b""
        self.stale = False

    def _watch(self, weight: keras.Variable) -> None:
        """Makes `weight.assign`, which `set_weights` and `load_weights` use, mark the copies as stale."""
        assign = weight.assign

        def assign_and_mark(value: Any) -> Any:
            self.stale = True
            return assign(value)

        weight.assign = assign_and_mark

    def notice_changes(self) -> None:
        """An outside optimizer goes around `assign`. It moves the last weight too, which is cheap to read."""
        if self.weights and not self.stale:
            self.stale = memoryview(self._read_last()).tobytes() != self._witness

    def _specs(self, masked: bool, size: int | None = None) -> list[tf.TensorSpec]:
        head = self._policy.head
        masks = [tf.TensorSpec((size, head.actions.mask_size), tf.bool)] if masked else []
        specs = [
            *leaf_specs(self._policy.encoder.layout.leaves, size),
            tf.TensorSpec((size, head.noise_size)),
            *masks,
        ]
        return [tf.TensorSpec(spec.shape, spec.dtype, f"input_{index}") for index, spec in enumerate(specs)]

    def _choose(self, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        count = len(self._policy.encoder.layout.leaves)
        noise, masks = [*inputs[count:], None][:2]
        actions = self._policy.head.choose(self._policy.outputs(inputs[:count]), masks, noise)
        return self._policy.to_env(actions), actions

    def _choose_eagerly(self, inputs: list[np.ndarray]) -> tuple[tf.Tensor, tf.Tensor]:
        return self._choose([tf.constant(array) for array in inputs])

    def _make_runner(self, size: int, masked: bool) -> Runner:
        function: Any
        if self._eager:
            function = self._choose_eagerly
        elif len(self._runners) >= MOST_SIZES:
            function = self._graph.get_concrete_function(self._specs(masked))
        elif self.weights and (runner := self._litert_runner(size, masked)):
            self._runners[size, not masked] = runner
            return runner
        else:
            function = compile_call(lambda *inputs: self._choose(list(inputs)), self._specs(masked, size), self._jit)

        def run(inputs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            env_actions, actions = function(inputs)
            return env_actions.numpy(), actions.numpy()

        if len(self._runners) < MOST_SIZES:
            self._runners[size, not masked] = run
        return run

    def _convert(self, masked: bool) -> bytes | None:
        specs = self._specs(masked)

        def stateless(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            with keras.StatelessScope(list(zip(self.weights, tensors[len(specs) :]))):
                return dict(zip(("env", "stored"), self._choose(list(tensors[: len(specs)]))))

        weights = [tf.TensorSpec(weight.shape, name=f"weight_{index}") for index, weight in enumerate(self.weights)]
        return litert.convert(tf.function(stateless, autograph=False).get_concrete_function(*specs, *weights))

    def _litert_runner(self, size: int, masked: bool) -> Runner | None:
        names = [spec.name for spec in self._specs(masked)]
        try:
            if masked not in self._models:
                self._models[masked] = self._convert(masked)
            if (model := self._models[masked]) is None:
                return None
            fixed = litert.FixedBatch(model, names, size)
        except Exception:  # The converter's error class is not public.
            self._models[masked] = None
            return None
        interpreter, indices = fixed.interpreter, [fixed.inputs[name] for name in names]
        set_tensor, invoke = interpreter.set_tensor, interpreter.invoke
        get_env, get_stored = (
            functools.partial(interpreter.get_tensor, fixed.outputs[name]) for name in ("env", "stored")
        )
        self._loaded.append((set_tensor, [fixed.inputs[f"weight_{index}"] for index in range(len(self.weights))]))
        self.stale = True

        def run(inputs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            for index, array in zip(indices, inputs):
                set_tensor(index, array)
            invoke()
            return get_env(), get_stored()

        return run
