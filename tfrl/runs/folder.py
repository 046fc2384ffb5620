"""A run's folder: what is in it, and who may write to it. Nothing here imports TensorFlow."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfrl.envs.imports import importing_nothing_from
from tfrl.errors import UsageError
from tfrl.runs.algorithms import title
from tfrl.runs.config import RunConfig
from tfrl.runs.metrics import read_metrics
from tfrl.runs.settings import RETURN
from tfrl.saving.files import CHECKPOINT_FILE, is_empty, write_text
from tfrl.saving.info import info_path, read_info, require_replaceable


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


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.toml"
        self.metrics_file = self.path / "metrics.csv"
        self.result_file = self.path / "result.json"
        self.checkpoint = self.path / "checkpoint"
        self.savedmodel = self.path / "savedmodel"

    @classmethod
    def fresh(cls, config: RunConfig) -> RunFolder:
        """A new, empty folder under runs/."""
        task = re.sub(r"[^\w.-]", "_", config.task_name)
        stem = "-".join([title(config.algorithm).lower(), task, time.strftime("%Y%m%d-%H%M%S")])
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (path := Path("runs", stem if number == 1 else f"{stem}-{number}")).mkdir(parents=True)
                break
        return cls(path)

    def require_empty(self) -> None:
        if not is_empty(self.path):
            remedy = ", or continue that run with --resume" if self.config_file.exists() else ""
            raise UsageError(f"{self.path} is not empty. Choose another folder{remedy}.")

    def config(self, importing: bool | str = True) -> RunConfig:
        """Imports the user's own agent, if it names one; see `RunConfig.parse`."""
        if not self.config_file.is_file():
            raise UsageError(f"{self.path} is no run's folder: it has no config.toml.")
        with importing_nothing_from(self.path):
            return RunConfig.read(self.config_file, importing)

    def write_config(self, config: RunConfig) -> None:
        write_text(self.config_file, config.to_toml())

    def result(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        try:
            result = json.loads(self.result_file.read_bytes()) if self.result_file.exists() else None
        except ValueError as error:
            raise UsageError(f"{self.result_file} is damaged ({error}). Delete it, and resume the run.") from error
        # Earlier releases scored by the return alone.
        return result and {"score_by": RETURN, "score": result.get(RETURN)} | result

    def has_finished(self, config: RunConfig) -> bool:
        """Whether the result and the export are those of `config`. Someone may have edited config.toml since."""
        result = self.result()
        if not result or self.config(config.algorithm) != config:
            return False
        if config.run.steps not in (None, result["steps"]) and result.get("ended_by") != "time":
            return False
        if not info_path(self.savedmodel).exists():
            return not self.has_checkpoint()  # With one, the export can be made again.
        return not self.has_exported_other_task(config)

    def has_exported_other_task(self, config: RunConfig) -> bool:
        if not info_path(self.savedmodel).exists():
            return False
        exported, task = read_info(self.savedmodel), config.public_task()
        # 0.1 recorded other parts of the arguments.
        return "withheld_args" in exported and json.dumps(task) != json.dumps({name: exported[name] for name in task})

    def has_checkpoint(self) -> bool:
        return (self.checkpoint / CHECKPOINT_FILE).exists()

    def has_started(self) -> bool:
        return self.has_checkpoint() or self.result_file.exists() or self.savedmodel.exists() or bool(self.metrics())

    def require_resumable(self) -> None:
        if self.has_started() and not self.has_checkpoint():
            raise UsageError(
                f"{self.path} has results but no checkpoint, so it cannot continue. Restore {self.checkpoint}, or "
                f"start again in another folder with --preset {self.config_file}."
            )
        require_replaceable(self.savedmodel)

    def metrics(self) -> list[dict[str, float]]:
        return read_metrics(self.metrics_file)
