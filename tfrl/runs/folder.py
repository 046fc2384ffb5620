"""A run's folder: what is in it, and who may write to it. Nothing here imports TensorFlow."""

import contextlib
import csv
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfrl.errors import UsageError
from tfrl.runs.config import RunConfig
from tfrl.saving.files import write_text


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps other processes out of `folder`. The system frees the lock if this one dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


def is_empty(folder: Path) -> bool:
    """Whether `folder` holds nothing of value: at most a lock, or what a killed write left."""
    return not folder.exists() or (
        folder.is_dir() and all(one.name == ".lock" or one.suffix == ".partial" for one in folder.iterdir())
    )


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.toml"
        self.metrics_file = self.path / "metrics.csv"
        self.result_file = self.path / "result.json"
        self.checkpoint = self.path / "checkpoint"
        self.savedmodel = self.path / "savedmodel"

    @classmethod
    def fresh(cls, config: RunConfig) -> "RunFolder":
        """A new, empty folder under runs/."""
        stem = "-".join([config.algorithm, re.sub(r"[^\w.-]", "_", config.env), time.strftime("%Y%m%d-%H%M%S")])
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (path := Path("runs", stem if number == 1 else f"{stem}-{number}")).mkdir(parents=True)
                break
        return cls(path)

    def require_empty(self) -> None:
        if not is_empty(self.path):
            remedy = ", or continue that run with --resume" if self.config_file.exists() else ""
            raise UsageError(f"{self.path} is not empty. Choose another folder{remedy}.")

    def config(self) -> RunConfig:
        if not self.config_file.is_file():
            raise UsageError(f"{self.path} is no run's folder: it has no config.toml.")
        return RunConfig.read(self.config_file)

    def write_config(self, config: RunConfig) -> None:
        write_text(self.config_file, config.to_toml())

    def result(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return json.loads(self.result_file.read_bytes()) if self.result_file.exists() else None

    def has_finished(self, config: RunConfig) -> bool:
        return bool(self.result()) and self.config() == config

    def _metric_lines(self) -> list[str]:
        text = self.metrics_file.read_text(encoding="utf-8-sig") if self.metrics_file.exists() else ""
        return text.splitlines(keepends=True)

    def metrics(self) -> list[dict[str, float]]:
        """The complete rows of metrics.csv."""
        rows = [row for row in csv.DictReader(self._metric_lines(), restval="") if any(row.values())]
        try:
            return [
                {name: float("nan" if value in ("NA", "") else value) for name, value in row.items()}
                for row in (rows if not rows or all(rows[-1].values()) else rows[:-1])
            ]
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"{self.metrics_file} must be comma-separated numbers, as tfrl wrote it: {error}"
            ) from error

    def forget_metrics_after(self, step: int) -> None:
        """Drops what a killed run logged after its last checkpoint, since those steps will run again."""
        lines = [line for line in self._metric_lines() if line.endswith("\n")]
        kept = [line for line, row in zip(lines[1:], csv.DictReader(lines)) if float(row["steps"]) <= step]
        write_text(self.metrics_file, "".join(lines[:1] + kept) if kept else "")
