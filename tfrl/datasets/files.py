"""What every format needs of the disk and of memory."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tfrl import machine
from tfrl.errors import UsageError


def require_memory(needed: float) -> None:
    if needed > (available := machine.memory_bytes()):
        raise UsageError(
            f"Reading it takes about {needed / 1e9:.3g} GB, and this machine has {available / 1e9:.3g} GB of memory. "
            "Use fewer episodes or columns, or a machine with more memory."
        )


@contextlib.contextmanager
def replacing(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """A new file that takes the place of `path` once it is whole."""
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        with partial.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
