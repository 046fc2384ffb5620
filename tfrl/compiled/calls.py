"""Choosing what XLA compiles, and calling it with little overhead."""

import warnings
from collections.abc import Callable, Iterable, Sequence

import keras
import numpy as np
import tensorflow as tf

type Traced = tf.types.experimental.ConcreteFunction


def on_accelerator() -> bool:
    """Whether TensorFlow computes on a device with memory of its own."""
    with tf.init_scope():
        return tf.DeviceSpec.from_string(tf.abs([0.0]).device).device_type != "CPU"


def operations(function: Traced) -> set[str]:
    """The kinds of operation in a concrete function and all that it calls."""
    graph = function.graph.as_graph_def()
    return {node.op for nodes in (graph.node, *(inner.node_def for inner in graph.library.function)) for node in nodes}


def multiply_adds(function: Traced) -> int:
    """Those of the matrix products whose shapes are known."""
    products = [op for op in function.graph.get_operations() if "MatMul" in op.type]
    return sum((op.outputs[0].shape.num_elements() or 0) * (op.inputs[0].shape[-1] or 0) for op in products)


def has_convolution(kinds: Iterable[str]) -> bool:
    return any("Conv" in kind for kind in kinds)


def needs_python(kinds: Iterable[str]) -> bool:
    """Whether any of the operations calls back to the host, which XLA cannot."""
    return any("PyFunc" in kind or kind in ("PrintV2", "StringFormat") or "Summary" in kind for kind in kinds)


def suits_xla(jit_compile: bool | str, kinds: Iterable[str], networks: Sequence[keras.Layer]) -> bool:
    if jit_compile != "auto":
        return bool(jit_compile)
    # Keras's setter declines for a layer without `supports_jit`, under op determinism, and on Apple's GPUs.
    holder = keras.Model()
    holder.networks = list(networks)
    with warnings.catch_warnings(action="ignore"):
        holder.jit_compile = True
    return holder.jit_compile and not needs_python(kinds)


def compile_call(
    function: Callable[..., Sequence[tf.Tensor]], specs: list[tf.TensorSpec], jit: bool
) -> Callable[[list[tf.Tensor] | list[np.ndarray]], Sequence[tf.Tensor]]:
    """Traces `function` once. The result takes its arguments as a list, and does not check them."""
    inner = tf.function(function, jit_compile=jit, autograph=False)
    if on_accelerator():
        # The raw operation would run on the card and copy every argument there, the replay too.
        placed = inner.get_concrete_function(*specs)
        return lambda tensors: placed(*tensors)

    # The raw operation skips tf.function's argument binding. It ignores jit_compile on the outermost function.
    outer = tf.function(lambda *args: inner(*args), autograph=False) if jit else inner
    concrete = outer.get_concrete_function(*specs)
    captured, types = concrete.captured_inputs, [output.dtype.as_datatype_enum for output in concrete.outputs]
    executor = "SINGLE_THREADED_EXECUTOR" if jit or not specs else ""
    run = tf.raw_ops.StatefulPartitionedCall
    return lambda tensors: run(args=tensors + captured, Tout=types, f=concrete, executor_type=executor)
