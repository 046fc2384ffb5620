"""One run, from its configuration to its exported policy and result.

Whatever can be refused is, before the run's folder appears or changes.
"""

import contextlib
import os
from pathlib import Path
from typing import Any

from tfrl.agents.agent import Agent
from tfrl.envs.imports import importing_nothing_from
from tfrl.errors import UsageError
from tfrl.runs.agents import load_run_agent
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder, exclusive
from tfrl.runs.run import Run
from tfrl.runs.signals import leaving_on_signals


def train(
    config: RunConfig,
    out: str | os.PathLike[str] | None = None,
    *,
    verbose: int = 1,
    started: float | None = None,
) -> RunFolder:
    """Starts a run in the empty folder `out`, by default a new one under runs/."""
    if out is not None:
        RunFolder(out).require_empty()
        config.require_source_outside(Path(out))
    config.to_toml()  # Refuses what config.toml cannot hold.
    with contextlib.ExitStack() as cleanup:
        run = Run(config, cleanup, started)
        folder = RunFolder.fresh(config) if out is None else RunFolder(out)
        cleanup.enter_context(exclusive(folder.path))
        folder.require_empty()
        run.complete(folder, verbose)
    return folder


def resume(path: str | os.PathLike[str], *, verbose: int = 1, started: float | None = None, **limits: Any) -> RunFolder:
    """Continues a run from its checkpoint. `limits` replace run settings, such as the total `steps`."""
    folder = RunFolder(path)
    folder.config()  # Only a run's folder gets a lock.
    with exclusive(folder.path), importing_nothing_from(folder.path), contextlib.ExitStack() as cleanup:
        before = folder.config()
        config = before.replace(**limits)
        config.require_fitting()
        if config.run.init != before.run.init and folder.has_checkpoint():
            raise UsageError("--init starts a new run. Leave it out to resume, or leave out --resume.")
        if folder.has_finished(config):
            return folder
        folder.require_resumable()
        config.to_toml()
        agent = load_run_agent(folder) if folder.has_checkpoint() else None
        if agent is not None:
            _require_same_agent(agent, config, folder)
            _require_budget(agent, config, before)
            if folder.result() and config.run.budget() != before.run.budget():
                # The user has seen that result, and asks for more.
                agent.notes.update(
                    reached_stop_score=False, validated={"steps": agent.steps, "episodes": agent.episodes}
                )
        with leaving_on_signals("Stopped before anything had changed."):
            run = Run(config, cleanup, started, agent)
            run.review(task_changed=config.env_arguments() != before.env_arguments())
        run.complete(folder, verbose)
    return folder


def _require_same_agent(agent: Agent, config: RunConfig, folder: RunFolder) -> None:
    made_with = agent.settings.to_dict()
    wanted = config.agent.to_dict() | config.agent.left_to_spaces(agent.actions.size, agent.encoder.has_codes)
    for name, value in wanted.items():
        if not isinstance(value, dict) and value != made_with[name]:
            raise UsageError(
                f"{folder.config_file} has {name} = {value}, but the checkpoint was made with "
                f"{made_with[name]}. Change it back, or start a new run."
            )


def _require_budget(agent: Agent, config: RunConfig, before: RunConfig) -> None:
    """Refuses a total that the run has passed, and a new one that the other budget leaves without effect."""
    new, old = config.run, before.run
    budgets = [(agent.steps, new.total_steps, old.total_steps, "steps", "--steps" if new.steps else "--max-steps")]
    if new.max_episodes and not new.steps:
        budgets.append((agent.episodes, new.max_episodes, old.max_episodes or 0, "episodes", "--max-episodes"))
    if new.max_minutes is not None:
        minutes = agent.notes.get("seconds", 0.0) / 60
        if minutes >= new.max_minutes and new.budget() != old.budget():
            raise UsageError(f"This run has taken {minutes:.3g} minutes, and --max-minutes is its total. Give more.")
    wants_more = any(taken < total != old_total for taken, total, old_total, _, _ in budgets)
    for taken, total, _, unit, flag in budgets:
        if taken > total or (taken == total and wants_more):
            raise UsageError(f"This run has taken {taken:,} {unit}, and {flag} is its total. Give a larger number.")
