"""A tree of JSON values and arrays as one zip file. Reading it runs no code, and checksums catch damage."""

import contextlib
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.saving.files import replacing_file

_CHUNK_BYTES = 1 << 24


def _chunks(array: np.ndarray) -> Iterator[memoryview]:
    """Views of a contiguous array's bytes, so that no second copy of a large one is ever made."""
    data = array.reshape(-1).view(np.uint8).data
    return (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))


class StoredArray:
    """An array that stays in the file until asked for."""

    def __init__(self, archive: zipfile.ZipFile, entry: dict[str, Any]) -> None:
        self._archive, self._name = archive, entry["$array"]
        self.shape, self.dtype = tuple(entry["shape"]), np.dtype(entry["dtype"])

    def read_into(self, destination: np.ndarray) -> np.ndarray:
        if (destination.shape, destination.dtype) != (self.shape, self.dtype):
            raise ValueError(
                f"it holds {self.dtype} {self.shape} where {destination.dtype} {destination.shape} belongs"
            )
        if self.dtype.hasobject or self._archive.getinfo(self._name).file_size != destination.nbytes:
            raise ValueError(f"its entry {self._name} has the wrong size or type")
        with self._archive.open(self._name) as file:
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
            return {"$array": name, "dtype": value.dtype.str, "shape": value.shape}

        archive.writestr("state.json", json.dumps(tree, default=store))


@contextlib.contextmanager
def read(path: Path) -> Iterator[dict[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        yield json.loads(
            archive.read("state.json"),
            object_hook=lambda entry: StoredArray(archive, entry) if "$array" in entry else entry,
        )
