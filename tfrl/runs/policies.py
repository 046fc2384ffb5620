"""Opening whatever holds a policy."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.agents.agent import Agent
from tfrl.errors import UsageError
from tfrl.runs.agents import load_lone_agent, load_run_agent
from tfrl.runs.folder import RunFolder
from tfrl.saving.best import use_best_policy
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.files import CHECKPOINT_FILE
from tfrl.saving.info import info_path
from tfrl.saving.versions import latest


class Opened(NamedTuple):
    policy: Agent | ExportedPolicy
    record: dict[str, Any]  # What it says of its environment.
    run: RunFolder | None  # The run that it is, or is a part of.


def is_run(path: Path) -> bool:
    """A config.toml put inside an export or a checkpoint does not make it a run."""
    return RunFolder(path).config_file.is_file() and not (info_path(path).exists() or (path / CHECKPOINT_FILE).exists())


def run_of(path: Path) -> RunFolder | None:
    if is_run(path):
        return RunFolder(path)
    path = Path(os.path.abspath(path))
    run = RunFolder(path.parent)
    return run if is_run(run.path) and path in (run.checkpoint, run.savedmodel) else None


def load_agent(path: Path, algorithm: str | None) -> Agent:
    return load_run_agent(run) if (run := run_of(path)) else load_lone_agent(path, algorithm)


def open_policy(path: str | os.PathLike[str], algorithm: str | None = None) -> Opened:
    """A run gives its best policy, a checkpoint its latest, and a folder of numbered exports the highest."""
    path = Path(path)
    folder = RunFolder(path)
    if (path / CHECKPOINT_FILE).exists() or (is_run(path) and not folder.result()):
        agent = load_agent(path, algorithm)
        if is_run(path):
            use_best_policy(agent)
        return Opened(agent, agent.env_info, run_of(path))
    for export in (path, folder.savedmodel, latest(path)):
        if info_path(export).exists():
            policy = ExportedPolicy(export)
            return Opened(policy, policy.info, run_of(path))
    raise UsageError(f"{path} is no run, checkpoint or export of tfrl.")
