"""Converting a TensorFlow function to ONNX, through tf2onnx."""

import contextlib
import importlib
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import tensorflow as tf

from tfrl.errors import import_extra
from tfrl.saving.onnx_reader import import_runtime, messages, open_onnx

OPSET = 17
_GRAPPLER_NOTE = re.compile(rb"I\d{4} .* (devices|single_machine)\.cc:|WARNING: All log messages before absl")

# `split_float64` reads a float64's bits as an int64, which this opset has no operator for. Each step here is exact:
# the logarithm only guesses the exponent, and a comparison corrects it.
_FLOAT64_BITS = f"""
<domain: "tfrl", opset_import: ["" : {OPSET}]>
Bitcast (value) => (bits) {{
    zero = Constant <value = double {{0}}> ()
    two = Constant <value = double {{2}}> ()
    least = Constant <value = double {{-1022}}> ()
    most = Constant <value = double {{1023}}> ()
    binade = Constant <value = double {{4503599627370496}}> ()
    sign_bit = Constant <value = int64 {{-9223372036854775808}}> ()
    size = Abs (value)
    log_size = Log (size)
    log_two = Log (two)
    logarithm = Div (log_size, log_two)
    nearest = Round (logarithm)
    guess = Clip (nearest, least, most)
    guessed_power = Pow (two, guess)
    too_high = Less (size, guessed_power)
    excess = Cast <to = 11> (too_high)
    corrected = Sub (guess, excess)
    exponent = Max (corrected, least)
    power = Pow (two, exponent)
    significand = Div (size, power)
    steps = Mul (significand, binade)
    biased = Sub (exponent, least)
    start = Mul (biased, binade)
    low_bits = Cast <to = 7> (steps)
    high_bits = Cast <to = 7> (start)
    unsigned = Add (high_bits, low_bits)
    is_negative = Less (value, zero)
    negative = Cast <to = 7> (is_negative)
    sign = Mul (negative, sign_bit)
    bits = Add (unsigned, sign)
}}
"""


def import_converter() -> ModuleType:
    """Raises unless all of the onnx extra is there."""
    import_runtime()
    level = os.environ.get("TF_CPP_MIN_LOG_LEVEL")
    try:
        return import_extra("tf2onnx.convert", "An ONNX file", "onnx")
    finally:  # The import sets this, and child processes would inherit it.
        os.environ.pop("TF_CPP_MIN_LOG_LEVEL", None)
        os.environ.update({} if level is None else {"TF_CPP_MIN_LOG_LEVEL": level})


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, ("tf2onnx", "tensorflow")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        # tf2onnx also calls `logging.warning`, which configures a root logger that has no handler.
        logging.root.addHandler(handler := logging.NullHandler())
        undo.callback(logging.root.removeHandler, handler)
        yield


@contextlib.contextmanager
def _without_grappler_notes() -> Iterator[None]:
    """Grappler writes straight to the descriptor, and its level is fixed at import. All other text is passed on."""
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as terminal:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal.fileno(), 2)
            held.seek(0)
            terminal.writelines(line for line in held if not _GRAPPLER_NOTE.match(line))


def _without_bitcasts(onnx: ModuleType, model: Any) -> Any:
    for node in messages(model.graph):
        if isinstance(node, onnx.NodeProto) and node.op_type == "Bitcast":
            node.domain = "tfrl"
            node.ClearField("attribute")
    model.functions.append(onnx.parser.parse_function(_FLOAT64_BITS))
    model.opset_import.add(domain="tfrl", version=1)
    model = importlib.import_module("onnx.inliner").inline_local_functions(model)
    model.ClearField("opset_import")
    model.opset_import.add(domain="", version=OPSET)
    return model


def convert(function: Any, specs: Sequence[tf.TensorSpec]) -> bytes:
    """A model of standard operators only. The `tf.function` gives a dict, and all its tensors begin with the batch."""
    converter, (onnx, _) = import_converter(), import_runtime()
    # tf2onnx logs what it cannot convert and goes on. Opening the result tells whether that mattered.
    with _without_logs(), _without_grappler_notes():
        model, _ = converter.from_function(function, specs, OPSET)
    model = _without_bitcasts(onnx, model)
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim[:1]:
            axis.dim_param = "batch"
    content = model.SerializeToString()
    open_onnx(content)
    return content
