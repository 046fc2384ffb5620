"""Turning a SavedModel export into another format, without the agent that it came from."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.graphs import computes_in_16_bits
from tfrl.saving.info import format_of, info_path, require_replaceable
from tfrl.saving.onnx_writer import import_converter
from tfrl.saving.portable import Portable, portable_info
from tfrl.saving.staging import write_checked

_MODEL_FILES = ("saved_model.pb", "fingerprint.pb", "variables/*", "assets/*")


def _copy_model(source: Path, place: Path) -> None:
    for file in (file for pattern in _MODEL_FILES for file in source.glob(pattern)):
        copy = place / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def convert(source: Path, target: Path) -> None:
    """Writes the SavedModel export `source` as the .onnx or .tflite file `target`, or copies it to that folder."""
    format = format_of(target)
    if format_of(source) != "savedmodel":
        raise UsageError(f"Only a SavedModel can be converted. Export the run or checkpoint that {source} came from.")
    if any(path.resolve().is_relative_to(source.resolve()) for path in (target, info_path(target))):
        raise UsageError(f"Writing {target} would change {source}, which is being converted. Choose a path outside it.")
    if format == "onnx":
        import_converter()
    require_replaceable(target)
    original = ExportedPolicy(source)
    info = original.info
    write: Callable[[Path], None] = functools.partial(_copy_model, source)
    if format != "savedmodel":
        # The observations come first, however policy.json is sorted.
        names = [*original.leaf_names, *(name for name in info["inputs"] if name not in original.leaf_names)]
        info = portable_info(info | {"inputs": {name: info["inputs"][name] for name in names}}, format)

        def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            return original.model.signatures["serving_default"](**dict(zip(names, inputs)))

        # Both converters leave out the SavedModel's assertions.
        write = Portable(serve, original.observations.leaves, info["inputs"], original.model).write
    write_checked(write, info, target, original.serve, rough=computes_in_16_bits(source), called=str(source))
