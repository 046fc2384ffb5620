"""Choosing what XLA compiles, and calling it with little overhead."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def operations(function: Any) -> set[str]:
    """The kinds of operation in a concrete function and all that it calls."""
    graph = function.graph.as_graph_def()
    return {node.op for nodes in (graph.node, *(inner.node_def for inner in graph.library.function)) for node in nodes}


def has_convolution(kinds: Iterable[str]) -> bool:
    return any("Conv" in kind for kind in kinds)


def needs_python(kinds: Iterable[str]) -> bool:
    """Whether any of the operations calls back to the host, which XLA cannot."""
    return any("PyFunc" in kind or kind in ("PrintV2", "StringFormat") or "Summary" in kind for kind in kinds)


def compile_call(
    function: Callable[..., Sequence[tf.Tensor]], specs: list[tf.TensorSpec], jit: bool
) -> Callable[[list[Any]], Sequence[tf.Tensor]]:
    """Traces `function` once. The result takes its arguments as a list, and does not check them."""
    inner = tf.function(function, jit_compile=jit, autograph=False)
    if has_gpu():
        # The raw operation would run on the card and copy every argument there, the replay too.
        placed = inner.get_concrete_function(*specs)
        return lambda tensors: placed(*tensors)

    # The raw operation skips tf.function's argument binding. It ignores jit_compile on the outermost function.
    concrete = (tf.function(lambda *args: inner(*args), autograph=False) if jit else inner).get_concrete_function(
        *specs
    )
    captured, types = concrete.captured_inputs, [output.dtype for output in concrete.outputs]
    executor = "SINGLE_THREADED_EXECUTOR" if jit else ""

    def call(tensors: list[Any]) -> Sequence[tf.Tensor]:
        return tf.raw_ops.StatefulPartitionedCall(
            args=tensors + captured, Tout=types, f=concrete, executor_type=executor
        )

    return call
