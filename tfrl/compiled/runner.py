"""Runs a policy for an environment step, at far less than the cost of a TensorFlow call."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.compiled import litert
from tfrl.compiled.calls import compile_call, has_convolution, multiply_adds, operations, suits_xla
from tfrl.math.packing import flatten
from tfrl.models.encoder import leaf_specs
from tfrl.models.layers import in_float32
from tfrl.models.policy import Policy
from tfrl.settings import AgentSettings
from tfrl.spaces.observations import Observed

# Actions for the environments, the same in the networks' terms, and with memory the next state.
Decision = tuple[np.ndarray, np.ndarray, Any]
# Takes the observation's leaves, the noise, any state and any mask.
Call = Callable[[list[np.ndarray]], Decision]
# Each batch size takes memory for good, so after this many, batches are cut and padded to a few fixed sizes.
_EXACT_SIZES = 6
_PADDED_SIZES = (4, 32, 256)
# Multiply-adds an observation, from which a network costs more than calling TensorFlow does.
_HEAVY = 1_000_000


class Runner:
    """Light networks run in LiteRT, on a copy of the weights. Others run through TensorFlow. Not thread-safe."""

    def __init__(self, policy: Policy, settings: AgentSettings) -> None:
        self._policy, self._eager = policy, settings.run_eagerly
        self._variables: list[tf.Variable] | None = None
        self._models: dict[bool, bytes | None] = {}
        self.heavy = self._jit = convertible = False
        if not self._eager:
            graph = tf.function(self._choose, autograph=False).get_concrete_function(*self._specs(False, 1))
            kinds = operations(graph)
            self.heavy = has_convolution(kinds) or (settings.revision > 1 and multiply_adds(graph) >= _HEAVY)
            self._jit = self.heavy and suits_xla(settings.jit_compile, kinds, [policy])
            convertible = not self.heavy and all(weight.dtype == "float32" for weight in policy.weights)
        # The variables that LiteRT holds copies of.
        self.weights = list(policy.weights) if convertible else []
        self._read = compile_call(lambda: [flatten(self.weights)], [], jit=False) if self.weights else None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._calls: dict[tuple[int, bool], Call] = {}
        ends = [0, *itertools.accumulate(math.prod(weight.shape) for weight in self.weights)]
        self._values, self._version = bytearray(4 * ends[-1]), 0
        self._flat = np.frombuffer(self._values, np.float32)
        self._parts = [part.reshape(one.shape) for part, one in zip(np.split(self._flat, ends[1:]), self.weights)]

    def act_on(self, variables: list[tf.Variable]) -> None:
        """Makes a shallow copy a runner of its own, with the conversions shared, that acts on other variables.

        In LiteRT it acts on what it is given to `load`.
        """
        self._variables = variables
        self._start_afresh()

    def __call__(self, observed: Observed, noise: np.ndarray, state: np.ndarray | None = None) -> Decision:
        leaves, masks = observed
        inputs = [*leaves, noise] if state is None else [*leaves, noise, state]
        if masks is not None:
            inputs.append(masks)
        if call := self._calls.get((len(noise), masks is not None)):
            return call(inputs)
        if len(self._calls) < _EXACT_SIZES and len(noise) <= 16 * _PADDED_SIZES[-1]:
            return self._call_for(len(noise), masks is not None)(inputs)
        size = next((size for size in _PADDED_SIZES if size >= len(noise)), _PADDED_SIZES[-1])
        call, parts = self._call_for(size, masks is not None), []
        for start in range(0, len(noise), size):
            rows = np.minimum(np.arange(start, start + size), len(noise) - 1)
            parts.append(call([array[rows] for array in inputs]))
        joined = [np.concatenate(column)[: len(noise)] for column in zip(*parts) if column[0] is not None]
        return joined[0], joined[1], None if state is None else joined[2]

    def load(self, values: np.ndarray | None = None) -> None:
        """Takes the values of `weights`, end to end; by default the current ones.

        Nothing in TensorFlow tells of a change to a variable, so all of them are read and compared.
        """
        if values is None:
            if not self._read or self._values.startswith(current := self._read([])[0]):
                return
            values = current.numpy()
        self._flat[:], self._version = values, self._version + 1

    def _specs(self, masked: bool, size: int | None = None) -> list[tf.TensorSpec]:
        policy, head = self._policy, self._policy.head
        specs = [*leaf_specs(policy.encoder.layout.leaves, size), tf.TensorSpec((size, head.noise_size))]
        specs += [tf.TensorSpec((size, policy.state_size))] if policy.state_size else []
        specs += [tf.TensorSpec((size, head.actions.mask_size), tf.bool)] if masked else []
        return [tf.TensorSpec(spec.shape, spec.dtype, f"input_{index}") for index, spec in enumerate(specs)]

    def _choose(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        policy, count = self._policy, len(self._policy.encoder.layout.leaves)
        noise, *rest = inputs[count:]
        state = rest.pop(0) if policy.state_size else None
        _, actions, state = policy.decide(inputs[:count], rest[0] if rest else None, noise, state)
        return [policy.to_env(actions), actions, *([] if state is None else [state])]

    def _call_for(self, size: int, masked: bool) -> Call:
        if (size, masked) not in self._calls:
            self._calls[size, masked] = self._in_litert(size, masked) or self._in_tensorflow(size, masked)
        return self._calls[size, masked]

    def _in_tensorflow(self, size: int, masked: bool) -> Call:
        def choose(*inputs: tf.Tensor) -> list[tf.Tensor]:
            if self._variables is None:
                return self._choose(*inputs)
            with keras.StatelessScope(list(zip(self._policy.variables, self._variables))):
                return self._choose(*inputs)

        traced = None if self._eager else compile_call(choose, self._specs(masked, size), self._jit)

        def call(inputs: list[np.ndarray]) -> Decision:
            env_actions, actions, *state = traced(inputs) if traced else choose(*map(tf.constant, inputs))
            return env_actions.numpy(), actions.numpy(), state[0].numpy() if state else None

        return call

    def _convert(self, masked: bool) -> bytes:
        specs = self._specs(masked)

        def stateless(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            with keras.StatelessScope(list(zip(self.weights, tensors[len(specs) :]))):
                return dict(zip(("env", "stored", "state"), self._choose(*tensors[: len(specs)])))

        weights = [tf.TensorSpec(weight.shape, name=f"weight_{index}") for index, weight in enumerate(self.weights)]
        with in_float32(self._policy):  # LiteRT has no arithmetic in 16 bits.
            traced = tf.function(stateless, autograph=False).get_concrete_function(*specs, *weights)
        return litert.convert(traced)

    def _in_litert(self, size: int, masked: bool) -> Call | None:
        names = [spec.name for spec in self._specs(masked)]
        try:
            if self.weights and masked not in self._models:
                self._models[masked] = self._convert(masked)
            if not (model := self._models.get(masked)):
                return None
            fixed = litert.FixedBatch(model, names, size)
        except Exception:  # The converter's error class is not public.
            self._models[masked] = None
            return None
        interpreter, indices = fixed.interpreter, [fixed.inputs[name] for name in names]
        set_tensor, invoke, loaded = interpreter.set_tensor, interpreter.invoke, -1
        getters = {name: functools.partial(interpreter.get_tensor, index) for name, index in fixed.outputs.items()}
        get_env, get_stored, get_state = getters["env"], getters["stored"], getters.get("state")
        places = [(fixed.inputs[f"weight_{index}"], part) for index, part in enumerate(self._parts)]

        def call(inputs: list[np.ndarray]) -> Decision:
            nonlocal loaded
            if loaded != self._version:
                loaded = self._version
                for index, part in places:
                    set_tensor(index, part)
            for index, array in zip(indices, inputs):
                set_tensor(index, array)
            invoke()
            return get_env(), get_stored(), get_state and get_state()

        return call
