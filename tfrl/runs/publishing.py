"""Publishing a policy as a file, or as the next numbered version."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from tfrl.errors import UsageError
from tfrl.runs.policies import is_run, load_agent, run_of
from tfrl.saving.best import use_best_policy
from tfrl.saving.convert import convert
from tfrl.saving.files import scratch_folder
from tfrl.saving.info import SUFFIXES, format_of, info_path, install_export, read_info
from tfrl.saving.versions import last_number, latest


def _exporter(source: Path, algorithm: str | None) -> Callable[[Path], object]:
    """What writes the policy of `source` to a path, in the format that its suffix names."""
    if not is_run(source) and info_path(export := latest(source)).exists():
        return functools.partial(convert, export)
    agent, facts = load_agent(source, algorithm), dict[str, Any]()
    if run := run_of(source):
        if run.result() and run.has_exported_other_task(run.config()):
            raise UsageError(
                f"{run.config_file} names another task than the run finished on. Change it back, or resume the run."
            )
        # The agent's last score may be a lucky validation, or of the task before a change.
        facts = run.config().public_task() | {"mean_return": None}
        if is_run(source):
            facts["steps"] = use_best_policy(agent)
            if run.has_finished(run.config()):
                facts["mean_return"] = read_info(run.savedmodel)["mean_return"]
    return functools.partial(agent.export, **facts)


def publish(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    format: str | None = None,
    algorithm: str | None = None,
) -> Path:
    """Exports a run's best policy, a checkpoint's latest or a SavedModel's, and returns where.

    That is `destination` if it ends in .tflite or .onnx. Else it is the next of destination/1, destination/2 and so
    on, with the suffix of `format`.
    """
    target = Path(destination)
    is_file = format_of(target) != "savedmodel"
    if is_file and format not in (None, format_of(target)):
        raise UsageError(f"{target} is no name for the format {format}. Change one of the two.")
    if os.path.lexists(target) and (is_file or not target.is_dir()):
        raise UsageError(f"{target} exists. Choose another name, or a folder for numbered versions.")
    if (target / "saved_model.pb").exists():
        raise UsageError(f"{target} is itself a SavedModel. Give the folder that holds the numbered versions.")
    write = _exporter(Path(source), algorithm)
    if is_file:
        write(target)
        return target
    suffix = SUFFIXES[format or "savedmodel"]
    with scratch_folder() as scratch:
        write(built := scratch / f"policy{suffix}")
        target.mkdir(parents=True, exist_ok=True)
        # Two publishers must not pick the same number.
        with FileLock(target.resolve().with_name(f".{target.resolve().name}.lock")):
            version = target / f"{last_number(target, suffix) + 1}{suffix}"
            install_export(built, version)
    return version
