"""Writing so that a crash or a full disk leaves the old contents or the new, never a part."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

CHECKPOINT_FILE = "agent.zip"  # Here, since runs look for it before TensorFlow is imported.

_SCRATCH_PREFIX = ".partial-"


def is_leftover(path: Path) -> bool:
    """Whether `path` is a lock, or what a killed write left."""
    name = path.name
    return name == ".lock" or name.startswith(_SCRATCH_PREFIX) or (name[0] == "." and name.endswith(".partial"))


def is_empty(folder: Path) -> bool:
    """Whether `folder` is missing or holds nothing of value."""
    return not folder.exists() or (folder.is_dir() and all(map(is_leftover, folder.iterdir())))


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    # A fixed name, so that what a killed process leaves does not pile up. In a stranger's folder it may be a link.
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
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
def scratch_folder() -> Iterator[Path]:
    """A place to build in, so that what fails leaves nothing at its destination."""
    with tempfile.TemporaryDirectory(prefix="tfrl-") as scratch:
        yield Path(scratch)


def install_file(source: Path, target: Path) -> None:
    """Copies `source` to a path that the user chose. A link there stays, and leads to the copy."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as original, replacing_file(target) as file:
        shutil.copyfileobj(original, file)


def install_folder(source: Path, target: Path, seal: str) -> None:
    """Copies the files of `source` into `target`, whose other files stay.

    The file `seal` says that the folder is whole. It is away while the others are renamed into place.
    """
    target = target.resolve()
    beside = target if target.exists() else target.parent
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=beside) as scratch:
        staged = Path(shutil.copytree(source, Path(scratch, "new")))
        if not target.exists():
            staged.rename(target)
            return
        (target / seal).unlink(missing_ok=True)
        names = [file.relative_to(staged) for file in staged.rglob("*") if file.is_file()]
        for name in sorted(names, key=lambda name: (name == Path(seal), name)):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(target / name)
