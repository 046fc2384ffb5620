"""Opening whatever holds a policy, and publishing it as a numbered version."""

import os
from pathlib import Path
from typing import Any

from filelock import FileLock

import tfrl
from tfrl.envs.describe import public_arguments
from tfrl.errors import UsageError
from tfrl.runs.folder import RunFolder
from tfrl.runs.train import use_best_policy
from tfrl.saving.checkpoint import FILE_NAME
from tfrl.saving.exported import ExportedPolicy, info_path, read_info


def _versions(folder: Path, suffix: str = "") -> list[int]:
    return [int(entry.stem) for entry in folder.glob("*") if entry.stem.isdecimal() and entry.suffix == suffix]


def _env_arguments(info: dict[str, Any], path: Path) -> dict[str, Any]:
    """The environment of the policy at `path`: its run's configuration knows it best."""
    for run in map(RunFolder, (path, path.absolute().parent)):
        if run.config_file.is_file() and path.absolute() in (
            one.absolute() for one in (run.path, run.checkpoint, run.savedmodel)
        ):
            return run.config().env_arguments()
    return {name: info[name] for name in ("env_id", "env_args", "wrappers")}


def open_policy(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """Something with `evaluate`, and its `env_id`, `env_args` and `wrappers`.

    A run gives its best policy, a checkpoint its latest, and a folder of numbered exports the highest.
    """
    path = Path(path)
    run = RunFolder(path)
    if (path / FILE_NAME).exists() or (run.config_file.exists() and not run.result()):
        agent = tfrl.load(path)
        if run.config_file.exists():
            use_best_policy(agent)
        return agent, _env_arguments(agent.env_info, path)
    for export in (path, run.savedmodel, path / str(max(_versions(path), default=1))):
        if info_path(export).exists():
            policy = ExportedPolicy(export)
            return policy, _env_arguments(policy.info, path)
    raise UsageError(f"{path} is no run, checkpoint or export of tfrl.")


def publish(source: str | os.PathLike[str], destination: str | os.PathLike[str], format: str = "savedmodel") -> Path:
    """Exports a run's best policy, or a checkpoint's latest, and returns where.

    A SavedModel becomes the next of destination/1, destination/2 and so on. A LiteRT file is `destination`
    if that ends in .tflite, and else the next of destination/1.tflite and so on.
    """
    run, target, agent = RunFolder(source), Path(destination), tfrl.load(source)
    facts = public_arguments(_env_arguments(agent.env_info, run.path))
    if run.config_file.exists():
        facts["steps"] = use_best_policy(agent)
        if run.result():
            facts["mean_return"] = read_info(run.savedmodel)["mean_return"]
    if target.suffix == ".tflite":
        if target.exists():
            raise UsageError(f"{target} exists. Choose another name, or a folder for numbered files.")
        agent.export(target, "litert", **facts)
        return target
    if (target / "saved_model.pb").exists():
        raise UsageError(f"{target} is itself a SavedModel. Give the folder that holds the numbered versions.")
    target.mkdir(parents=True, exist_ok=True)
    # Two publishers must not pick the same number.
    with FileLock(target.absolute().with_name(f".{target.absolute().name}.lock")):
        suffix = ".tflite" if format == "litert" else ""
        version = target / f"{max(_versions(target, suffix), default=0) + 1}{suffix}"
        agent.export(version, format, **facts)
    return version
