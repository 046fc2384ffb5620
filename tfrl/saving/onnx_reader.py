"""Opening an ONNX file that may be a stranger's."""

import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from tfrl.errors import import_extra


def import_runtime() -> tuple[ModuleType, ModuleType]:
    """onnx and onnxruntime."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else onnxruntime reports its use to its makers.
    return import_extra("onnx", "An ONNX file", "onnx"), import_extra("onnxruntime", "An ONNX file", "onnx")


def messages(message: Any) -> Iterator[Any]:
    """A protobuf message and all inside it: tensors and nodes also occur in attributes, branches and functions."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from messages(inner)


def _require_harmless(onnx: ModuleType, model: Any) -> None:
    for part in messages(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location == part.EXTERNAL):
            raise ValueError(f"its graph reaches outside itself, for the data of the tensor {part.name!r}")
        if isinstance(part, onnx.NodeProto) and (part.domain not in ("", "ai.onnx") or not onnx.defs.has(part.op_type)):
            raise ValueError(f"{part.domain}{'.' if part.domain else ''}{part.op_type} is no standard ONNX operator")


def open_onnx(content: bytes) -> Callable[..., dict[str, np.ndarray]]:
    """A function from the inputs, as keywords, to the outputs by name."""
    onnx, runtime = import_runtime()
    _require_harmless(onnx, onnx.ModelProto.FromString(content))
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised as well.
    options.add_session_config_entry("session.load_model_format", "ONNX")  # As it was inspected.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Environments need the cores too.
    session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs)))
