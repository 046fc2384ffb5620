"""Loading a SavedModel that may be a stranger's, from any path."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfrl.saving.files import scratch_folder

# TensorFlow's operations that reach files, the network or Python. A policy needs none.
_REACHING = re.compile(r"File(?!name)|PyFunc|Print|Debug|Dataset|Reader|Summary|Rpc|ImmutableConst|Dump|Save|MergeV2")
_SAVING = {"SaveV2", "MergeV2Checkpoints"}
_HALVES = (tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum)
# TensorFlow reads a path as a pattern, and only as UTF-8.
_UNREADABLE_PATH = re.compile(r"[\[\]*?\ud800-\udfff]" if os.sep == "\\" else r"[\[\]*?\\\ud800-\udfff]")


def _read_graph(path: Path) -> Any:
    (model,) = SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
    return model


def computes_in_16_bits(path: Path) -> bool:
    nodes = (node for function in _read_graph(path).graph_def.library.function for node in function.node_def)
    return any(value.type in _HALVES for node in nodes for value in node.attr.values())


def _require_harmless(path: Path) -> None:
    model = _read_graph(path)
    if not model.HasField("object_graph_def"):
        raise ValueError("it is a TensorFlow 1 graph, which runs as it loads")
    functions = model.graph_def.library.function
    callers = b"".join(one.SerializeToString() for one in (model.object_graph_def, *functions))
    for function in functions:
        kinds = {node.op for node in function.node_def if _REACHING.search(node.op)}
        # Every SavedModel has a function that saves its variables, and which nothing calls.
        if kinds and not (kinds <= _SAVING and callers.count(function.signature.name.encode()) == 1):
            raise ValueError(f"its graph reaches outside itself, with {', '.join(sorted(kinds))}")


def load_saved_model(path: Path) -> Any:
    _require_harmless(path)
    if not _UNREADABLE_PATH.search(os.fspath(path.absolute())):
        return tf.saved_model.load(os.fspath(path.absolute()))
    with scratch_folder() as scratch:
        return tf.saved_model.load(os.fspath(shutil.copytree(path, scratch / "model")))
