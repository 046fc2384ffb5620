"""A tree of JSON values and arrays as one zip file. Reading it runs no code, and checksums catch damage."""

import contextlib
import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import CheckpointError
from tfrl.saving.files import replacing_file

_CHUNK_BYTES = 1 << 24
_LARGEST_EXPANSION = 50  # Tfrl compresses nothing, but a user's zip tool may have.


@contextlib.contextmanager
def _reporting_damage(path: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # One flipped bit can make zipfile raise almost any class.
        raise CheckpointError(
            f"The checkpoint {path} is truncated or damaged ({error}). Restore it from a copy."
        ) from error


def _chunks(array: np.ndarray) -> Iterator[memoryview]:
    """Views of a contiguous array's bytes, so that no second copy of a large one is ever made."""
    data = array.reshape(-1).view(np.uint8).data
    return (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))


class StoredArray:
    """An array that stays in the file until asked for."""

    def __init__(self, archive: zipfile.ZipFile, entry: dict[str, Any]) -> None:
        self._archive, self._name = archive, entry["$array"]
        self.shape, self.dtype = tuple(entry["shape"]), np.dtype(entry["dtype"])
        if self.dtype.hasobject or archive.getinfo(self._name).file_size != math.prod(self.shape) * self.dtype.itemsize:
            raise ValueError(f"its entry {self._name} has the wrong size or type")

    def read_into(self, destination: np.ndarray) -> np.ndarray:
        if (destination.shape, destination.dtype) != (self.shape, self.dtype):
            raise ValueError(
                f"it holds {self.dtype} {self.shape} where {destination.dtype} {destination.shape} belongs"
            )
        with _reporting_damage(self._archive.filename), self._archive.open(self._name) as file:
            for chunk in _chunks(destination):
                chunk[:] = file.read(len(chunk))
        return destination


def loaded(tree: Any) -> Any:
    """`tree` with every stored array read."""
    if isinstance(tree, StoredArray):
        return tree.read_into(np.empty(tree.shape, tree.dtype))
    if isinstance(tree, dict):
        return {key: loaded(value) for key, value in tree.items()}
    return list(map(loaded, tree)) if isinstance(tree, list) else tree


def write(path: Path, tree: dict[str, Any]) -> None:
    with replacing_file(path) as file, zipfile.ZipFile(file, "w") as archive:

        def store(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray) or value.dtype.hasobject:
                raise TypeError(f"Only JSON values and numeric arrays can be saved. Received: {value!r}")
            name = f"arrays/{len(archive.filelist)}"
            with archive.open(name, "w", force_zip64=True) as entry:
                for chunk in _chunks(np.ascontiguousarray(value)):
                    entry.write(chunk)
            # NumPy knows a type such as bfloat16 only by its name.
            dtype = value.dtype.name if value.dtype.isbuiltin == 2 else value.dtype.str
            return {"$array": name, "dtype": dtype, "shape": value.shape}

        archive.writestr("state.json", json.dumps(tree, default=store))


def _read_tree(archive: zipfile.ZipFile, file_bytes: int) -> dict[str, Any]:
    """Checks every size first, so that no array is allocated that the file could not fill."""
    entries = archive.infolist()
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise ValueError("it is compressed in an unknown way")
    if sum(entry.file_size for entry in entries) > _LARGEST_EXPANSION * file_bytes:
        raise ValueError(f"it claims over {_LARGEST_EXPANSION} times its size")
    unclaimed = set(archive.namelist())

    def stored(entry: dict[str, Any]) -> object:
        if "$array" not in entry:
            return entry
        unclaimed.remove(entry["$array"])
        return StoredArray(archive, entry)

    with archive.open("state.json") as file:
        return dict(json.loads(file.read(archive.getinfo("state.json").file_size), object_hook=stored))


@contextlib.contextmanager
def read(path: Path) -> Iterator[dict[str, Any]]:
    """Raises CheckpointError for a damaged file, as does reading one of its arrays."""
    with path.open("rb") as file:
        with _reporting_damage(path):
            archive = zipfile.ZipFile(file)
            tree = _read_tree(archive, path.stat().st_size)
        with archive:
            yield tree
