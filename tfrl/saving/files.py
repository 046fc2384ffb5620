"""Writing so that a crash or a full disk leaves the old contents or the new, never a part."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    # A fixed name, so that what a killed process leaves is overwritten and does not pile up.
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing_file(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Gives a hidden place beside `path` to build in, and moves the result to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield scratch / "new"
        if path.exists():
            path.rename(scratch / "old")
        (scratch / "new").rename(path)
    finally:
        if (scratch / "old").exists() and not path.exists():
            (scratch / "old").rename(path)
        shutil.rmtree(scratch)
