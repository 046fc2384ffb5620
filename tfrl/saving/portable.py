"""LiteRT and ONNX, which are one file and run without TensorFlow. Neither can raise, so they give `valid`."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.compiled import litert
from tfrl.errors import UsageError
from tfrl.saving import onnx_writer
from tfrl.saving.info import format_of
from tfrl.saving.inputs import unlike_outputs, valid_rows
from tfrl.spaces.observations import Leaf


def portable_info(info: dict[str, Any], format: str) -> dict[str, Any]:
    """From a SavedModel's policy.json, that of the same policy in `format`."""
    outputs = info["outputs"] | {"valid": {"dtype": "bool", "shape": [None]}}
    names = dict(zip(info["inputs"], unlike_outputs(list(info["inputs"]), outputs if format == "onnx" else ())))

    def renamed(by_input: dict[str, Any]) -> dict[str, Any]:
        return {names[name]: value for name, value in by_input.items()}

    example = {"instances": list(map(renamed, info["example_request"]["instances"]))}
    return info | {"inputs": renamed(info["inputs"]), "outputs": outputs, "example_request": example}


@dataclasses.dataclass
class Portable:
    """A policy to be written as one file.

    Attributes:
        serve: takes the inputs in the order of `inputs`, where the `leaves` come first.
        inputs: as policy.json describes them.
        owner: tracks any variables that `serve` reads.
    """

    serve: Callable[..., dict[str, tf.Tensor]]
    leaves: Sequence[Leaf]
    inputs: dict[str, dict[str, Any]]
    owner: Any = None

    def write(self, path: Path) -> None:
        def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            return {**self.serve(*inputs), "valid": valid_rows(self.leaves, inputs)}

        function, is_onnx = tf.function(serve, autograph=False), format_of(path) == "onnx"
        specs = [tf.TensorSpec(one["shape"], one["dtype"], name) for name, one in self.inputs.items()]
        try:
            if is_onnx:
                model = onnx_writer.convert(function, specs)
            else:
                model = litert.convert(function.get_concrete_function(*specs), self.owner)
        except Exception as error:  # The converters' error classes are not public.
            raise UsageError(
                f"The policy needs operations that {'ONNX' if is_onnx else 'LiteRT'} lacks; export a SavedModel "
                f"instead. {str(error).strip()[-300:]}"
            ) from error
        path.write_bytes(model)
