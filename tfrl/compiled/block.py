"""A block of updates as one call. Entering TensorFlow costs more than a small network's update."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.compiled.calls import compile_call, has_convolution, has_gpu, needs_python, operations
from tfrl.errors import UsageError
from tfrl.replay.batch import Batch

Inputs = dict[str, tf.Tensor]


class Block:
    """Runs `program(inputs, self)`, which calls `self.repeat` once and `self.step` for each update.

    Args:
        program: returns what `repeat` returned.
        step: one update, from a batch to its logs.
        inputs: specifications of the tensors that each call will bring.
        outputs: variables whose new values come back with the logs, which saves reading each one.
        eager: trace nothing.
        jit: True, False or "auto".
        autograph: convert Python control flow in `step`; this slows tracing.
    """

    def __init__(
        self,
        program: Callable[[Inputs, "Block"], tf.Tensor],
        step: Callable[[Batch], Any],
        inputs: Mapping[str, tf.TensorSpec],
        outputs: list[Any],
        *,
        eager: bool,
        jit: bool | str,
        autograph: bool,
    ) -> None:
        self.log_names = ["loss"]
        self._program, self._train, self._names, self._outputs = program, step, list(inputs), outputs
        self._eager, self._jit, self._autograph = eager, jit, autograph
        self._traced = tf.function(self._step, autograph=autograph)
        self._compiled_step = tf.function(lambda batch: self._traced(batch), jit_compile=True, autograph=False)
        # "eager", "graph", "xla step" (a graph loop around it) or "xla block".
        self.mode = "eager" if eager else ""
        self._call: Callable[[list[Any]], Any] = lambda tensors: self._run(*tensors)
        if not eager:
            self._fixed_shapes = all(spec.shape.is_fully_defined() for spec in inputs.values())
            traced = tf.function(self._run, autograph=False)
            traced.get_concrete_function(*inputs.values())  # Sets the mode.
            self._call = compile_call(traced, list(inputs.values()), jit=self.mode == "xla block")

    def __call__(self, tensors: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The mean logs and the flattened `outputs`, given the inputs in their order."""
        results = self._call(tensors)[0].numpy()
        return results[: len(self.log_names)], results[len(self.log_names) :]

    def _run(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        logs = self._program(dict(zip(self._names, tensors)), self)
        return [tf.concat([logs, *(tf.reshape(variable, [-1]) for variable in self._outputs)], 0)]

    def _step(self, batch: Batch) -> tf.Tensor:
        logs = self._train(batch)
        if not isinstance(logs, Mapping) or not logs:
            raise UsageError(f"train_step must return a dict of numbers, such as {{'loss': loss}}. Received: {logs!r}")
        self.log_names = list(logs)
        return tf.stack([tf.reduce_mean(tf.cast(value, tf.float32)) for value in logs.values()])

    def _choose_mode(self, kinds: set[str]) -> str:
        # XLA would compile again for each new number of rows.
        if not self._jit or not self._fixed_shapes or (self._jit == "auto" and needs_python(kinds)):
            return "graph"
        # XLA's CPU convolutions are ten times slower inside a loop, and on a GPU the replay stays on the host.
        return "xla step" if has_convolution(kinds) or has_gpu() else "xla block"

    def convert(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        """A user's hook other than `step`, with Python control flow allowed in the same way."""
        return tf.function(hook) if self._autograph and not self._eager else hook

    def step(self, batch: Batch) -> tf.Tensor:
        if self._eager:
            return self._step(batch)
        self.mode = self.mode or self._choose_mode(operations(self._traced.get_concrete_function(batch)))
        return (self._compiled_step if self.mode == "xla step" else self._traced)(batch)

    def repeat(self, count: int, update: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        """The mean of `update(0)` to `update(count - 1)`, run in order."""
        if self._eager or count == 1:
            return tf.add_n([update(tf.constant(index, tf.int64)) for index in range(count)]) / count
        body = tf.function(update, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64))
        _, total = tf.while_loop(
            lambda index, _: index < count,
            lambda index, total: (index + 1, total + body(index)),
            (tf.constant(0, tf.int64), tf.zeros([len(self.log_names)])),
            parallel_iterations=1,
        )
        return total / count
