"""Opening whatever holds a policy, and publishing it as a numbered version."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from tfrl.agents.agent import Agent
from tfrl.errors import UsageError
from tfrl.runs.agents import load_lone_agent, load_run_agent
from tfrl.runs.callbacks import use_best_policy
from tfrl.runs.folder import RunFolder
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.files import CHECKPOINT_FILE, scratch_folder
from tfrl.saving.info import info_path, install_export, read_info


class Opened(NamedTuple):
    policy: Agent | ExportedPolicy
    record: dict[str, Any]  # What it says of its environment.
    run: RunFolder | None  # The run that it is, or is a part of.


def _versions(folder: Path, suffix: str = "") -> list[int]:
    return [int(entry.stem) for entry in folder.glob("*") if entry.stem.isdecimal() and entry.suffix == suffix]


def _is_run(path: Path) -> bool:
    """A config.toml put inside an export or a checkpoint does not make it a run."""
    return RunFolder(path).config_file.is_file() and not (info_path(path).exists() or (path / CHECKPOINT_FILE).exists())


def _run_of(path: Path) -> RunFolder | None:
    if _is_run(path):
        return RunFolder(path)
    path = Path(os.path.abspath(path))
    run = RunFolder(path.parent)
    return run if _is_run(run.path) and path in (run.checkpoint, run.savedmodel) else None


def _load(path: Path, algorithm: str | None) -> Agent:
    return load_run_agent(run) if (run := _run_of(path)) else load_lone_agent(path, algorithm)


def open_policy(path: str | os.PathLike[str], algorithm: str | None = None) -> Opened:
    """A run gives its best policy, a checkpoint its latest, and a folder of numbered exports the highest."""
    path = Path(path)
    folder = RunFolder(path)
    if (path / CHECKPOINT_FILE).exists() or (_is_run(path) and not folder.result()):
        agent = _load(path, algorithm)
        if _is_run(path):
            use_best_policy(agent)
        return Opened(agent, agent.env_info, _run_of(path))
    for export in (path, folder.savedmodel, path / str(max(_versions(path), default=1))):
        if info_path(export).exists():
            policy = ExportedPolicy(export)
            return Opened(policy, policy.info, _run_of(path))
    raise UsageError(f"{path} is no run, checkpoint or export of tfrl.")


def publish(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    format: str = "savedmodel",
    algorithm: str | None = None,
) -> Path:
    """Exports a run's best policy, or a checkpoint's latest, and returns where.

    A SavedModel becomes the next of destination/1, destination/2 and so on. A LiteRT file is `destination`
    if that ends in .tflite, and else the next of destination/1.tflite and so on.
    """
    source, target = Path(source), Path(destination)
    if os.path.lexists(target) and (target.suffix == ".tflite" or not target.is_dir()):
        raise UsageError(f"{target} exists. Choose another name, or a folder for numbered versions.")
    if (target / "saved_model.pb").exists():
        raise UsageError(f"{target} is itself a SavedModel. Give the folder that holds the numbered versions.")
    agent, facts = _load(source, algorithm), {}
    if run := _run_of(source):
        if run.result() and run.has_exported_other_task(run.config()):
            raise UsageError(
                f"{run.config_file} names another task than the run finished on. Change it back, or resume the run."
            )
        # The agent's last score may be a lucky validation, or of the task before a change.
        facts = run.config().public_task() | {"mean_return": None}
        if _is_run(source):
            facts["steps"] = use_best_policy(agent)
            if run.has_finished(run.config()):
                facts["mean_return"] = read_info(run.savedmodel)["mean_return"]
    if target.suffix == ".tflite":
        agent.export(target, "litert", **facts)
        return target
    suffix = ".tflite" if format == "litert" else ""
    with scratch_folder() as scratch:
        agent.export(built := scratch / f"policy{suffix}", format, **facts)
        target.mkdir(parents=True, exist_ok=True)
        # Two publishers must not pick the same number.
        with FileLock(target.resolve().with_name(f".{target.resolve().name}.lock")):
            version = target / f"{max(_versions(target, suffix), default=0) + 1}{suffix}"
            install_export(built, version)
    return version
