"""Converting to LiteRT, and opening the result."""

from typing import Any

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter


def convert(function: Any, owner: Any = None) -> bytes:
    """A flatbuffer of built-in operations only. `owner` must track any variables that `function` uses."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], owner or tf.Module())
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    return converter.convert()


class FixedBatch:
    """A model with its tensors allocated for one batch size. `inputs` and `outputs` give their indices."""

    def __init__(self, model: bytes, batched: list[str], size: int) -> None:
        self.interpreter = Interpreter(model_content=model)
        runner = self.interpreter.get_signature_runner()
        inputs = runner.get_input_details()
        self.inputs = {name: detail["index"] for name, detail in inputs.items()}
        self.outputs = {name: detail["index"] for name, detail in runner.get_output_details().items()}
        del runner  # The interpreter refuses to allocate or run while a runner is alive.
        for name in batched:
            self.interpreter.resize_tensor_input(self.inputs[name], [size, *inputs[name]["shape"][1:]])
        self.interpreter.allocate_tensors()


def announce() -> None:
    """Makes LiteRT print, now, the line that it prints once in a process and has no switch for."""
    FixedBatch(convert(tf.function(tf.abs, autograph=False).get_concrete_function(tf.TensorSpec([1]))), [], 1)
