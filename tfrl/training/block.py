"""A block of updates as one call. Entering TensorFlow costs more than a small network's update."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.compiled.calls import compile_call, has_convolution, on_accelerator, operations, suits_xla
from tfrl.errors import UsageError
from tfrl.math.packing import flatten
from tfrl.memory.base import Assess, Program
from tfrl.memory.batch import Batch
from tfrl.settings import AgentSettings

# How many updates ran, their mean logs, and the values of the outputs.
Results = tuple[int, list[float], np.ndarray]


class Hooks(NamedTuple):
    """All that the learner knows of an algorithm."""

    update: Callable[[Batch], Mapping[str, tf.Tensor]]
    assess: Assess
    networks: Sequence[keras.Layer]
    optimizers: Sequence[keras.Optimizer]
    is_enough: Callable[[Mapping[str, tf.Tensor]], tf.Tensor | bool]  # From an update's logs: whether the block ends.


class Block:
    """Draws `program`'s batches and updates on each. `mode` says how it runs.

    Args:
        outputs: variables whose new values come back with the logs, which saves reading each one.
    """

    def __init__(self, program: Program, hooks: Hooks, outputs: list[keras.Variable], settings: AgentSettings) -> None:
        self.program, self._hooks, self._outputs, self._jit = program, hooks, outputs, settings.jit_compile
        self.log_names = ["loss"]
        # "eager", "graph", "xla step" (a graph loop around it) or "xla block".
        self.mode = "eager"
        self._step, self._assess = self._update, hooks.assess
        self._call: Callable[[list[tf.Tensor]], Sequence[tf.Tensor]] = lambda tensors: self._run(*tensors)
        self._proven = settings.run_eagerly or self._jit != "auto"
        if not settings.run_eagerly:
            self._trace_plainly_first()

    def __call__(self, tensors: list[tf.Tensor]) -> Results:
        """Given the inputs in their order."""
        try:
            results = self._call(tensors)[0].numpy()
        except tf.errors.InvalidArgumentError, tf.errors.UnimplementedError:
            if self._proven or self.mode == "graph":
                raise
            self._jit = False  # Only compiling tells that XLA lacks something, and then no update has run.
            self._trace_plainly_first()
            return self(tensors)
        self._proven = True
        count, *logs = results[: len(self.log_names) + 1].tolist()
        return int(count), logs, results[len(self.log_names) + 1 :]

    def _trace_plainly_first(self) -> None:
        try:
            self._trace(autograph=False)
        except TypeError:  # Python control flow on a tensor. AutoGraph converts that, but slows tracing.
            self._trace(autograph=True)

    def _trace(self, autograph: bool) -> None:
        specs, step = list(self.program.specs.values()), tf.function(self._update, autograph=autograph)
        compiled = tf.function(lambda batch: step(batch), jit_compile=True, autograph=False)

        def traced_step(batch: Batch) -> tf.Tensor:
            self.mode = self._choose_mode(operations(step.get_concrete_function(batch)))
            return (compiled if self.mode == "xla step" else step)(batch)

        self._step, self._assess = traced_step, tf.function(self._hooks.assess) if autograph else self._hooks.assess
        self.mode = ""
        traced = tf.function(self._run, autograph=False)
        traced.get_concrete_function(*specs)  # Sets the mode.
        self._call = compile_call(traced, specs, jit=self.mode == "xla block")

    def _choose_mode(self, kinds: set[str]) -> str:
        # XLA would compile again for each new number of rows.
        fixed = all(spec.shape.is_fully_defined() for spec in self.program.specs.values())
        if not (fixed and suits_xla(self._jit, kinds, self._hooks.networks)):
            return "graph"
        # XLA's CPU convolutions are ten times slower inside a loop, and on a GPU the replay stays on the host.
        return "xla step" if has_convolution(kinds) or on_accelerator() else "xla block"

    def _update(self, batch: Batch) -> tf.Tensor:
        logs = self._hooks.update(batch)
        if not isinstance(logs, Mapping) or not logs:
            raise UsageError(f"train_step must return a dict of numbers, such as {{'loss': loss}}. Received: {logs!r}")
        self.log_names = list(logs)
        return tf.stack([tf.reduce_mean(tf.cast(value, tf.float32)) for value in logs.values()])

    def _run(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        count, draw = self.program.draw(dict(zip(self.program.specs, tensors)), self._assess)

        def update(index: tf.Tensor) -> tf.Tensor:
            return self._step(draw(index))

        def is_enough(logs: tf.Tensor) -> tf.Tensor | bool:
            return self._hooks.is_enough(dict(zip(self.log_names, tf.unstack(logs))))

        if isinstance(count, int) and count == 1:
            return [flatten([1.0, update(tf.constant(0, tf.int64)), *self._outputs])]
        if self.mode == "eager":
            done = [update(tf.constant(0, tf.int64))]
            while len(done) < count and not is_enough(done[-1]):
                done.append(update(tf.constant(len(done), tf.int64)))
            return [flatten([float(len(done)), tf.reduce_mean(done, 0), *self._outputs])]
        body = tf.function(update, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64))

        def next_update(index: tf.Tensor, total: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
            logs = body(index)
            return index + 1, total + logs, tf.convert_to_tensor(is_enough(logs))

        ran, total, _ = tf.while_loop(
            lambda index, _, enough: (index < count) & ~enough,
            next_update,
            (tf.constant(0, tf.int64), tf.zeros([len(self.log_names)]), tf.constant(False)),
            parallel_iterations=1,
        )
        ran = tf.cast(ran, tf.float32)
        return [flatten([ran, total / ran, *self._outputs])]
