"""One run, from its configuration to its exported policy and result.

Whatever can be refused is, before the run's folder appears or changes.
"""

import contextlib
import json
import os
import shlex
import time
from collections.abc import Sized
from typing import Any

import tensorflow as tf

import tfrl
from tfrl.agents.agent import Agent
from tfrl.envs.describe import env_spec
from tfrl.envs.group import env_spaces
from tfrl.envs.imports import importing_nothing_from
from tfrl.envs.make import scoring_env, training_env
from tfrl.envs.seeds import episode_seed
from tfrl.errors import NOTE_PREFIX, Interrupted, NonFiniteError, UsageError
from tfrl.runs.callbacks import BestPolicy, Checkpoints, EarlySignals, MetricsLog, use_best_policy
from tfrl.runs.config import RunConfig
from tfrl.runs.curve import draw_curve
from tfrl.runs.folder import RunFolder, exclusive
from tfrl.runs.metrics import MetricsFile
from tfrl.runs.signals import leaving_on_signals, stopping_on_signals
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.files import scratch_folder, write_text
from tfrl.saving.info import install_export, write_info
from tfrl.training.callbacks import DetailedReport, ScalarReport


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
    config.to_toml()  # Refuses what config.toml cannot hold.
    with contextlib.ExitStack() as cleanup:
        run = _Run(config, cleanup, started)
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
        if folder.has_finished(config):
            return folder
        folder.require_resumable()
        config.to_toml()
        agent = tfrl.load(folder.checkpoint) if folder.has_checkpoint() else None
        if agent is not None:
            _require_same_agent(agent, config, folder)
            _require_budget(agent, config, before)
            if folder.result() and config.run.budget() != before.run.budget():
                # The user has seen that result, and asks for more.
                agent.notes.update(
                    reached_stop_score=False, validated={"steps": agent.steps, "episodes": agent.episodes}
                )
        with leaving_on_signals("Stopped before anything had changed."):
            run = _Run(config, cleanup, started, agent)
            run.review(task_changed=config.env_arguments() != before.env_arguments())
        run.complete(folder, verbose)
    return folder


def _require_same_agent(agent: Agent, config: RunConfig, folder: RunFolder) -> None:
    made_with = {**agent.settings.to_dict(), "seed": agent.seed, "algorithm": type(agent).__name__.lower()}
    for name, value in {"algorithm": config.algorithm, **config.agent.to_dict()}.items():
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
    wants_more = any(taken < total != old_total for taken, total, old_total, _, _ in budgets)
    for taken, total, _, unit, flag in budgets:
        if taken > total or (taken == total and wants_more):
            raise UsageError(f"This run has taken {taken:,} {unit}, and {flag} is its total. Give a larger number.")


def _device_name(agent: Agent) -> str:
    device = tf.DeviceSpec.from_string(agent.policy.weights[0].value.device)
    if device.device_type != "GPU":
        return f"the {device.device_type}"
    card = tf.config.get_visible_devices("GPU")[0]
    return f"the GPU ({tf.config.experimental.get_device_details(card).get('device_name', card.name)})"


class _Run:
    def __init__(
        self, config: RunConfig, cleanup: contextlib.ExitStack, started: float | None, agent: Agent | None = None
    ) -> None:
        """Makes the environments, and an agent unless one is given, and checks that they can reach the end."""
        self.settings = settings = config.run
        self.started, task = started or time.time(), config.env_arguments()
        self.env = cleanup.enter_context(training_env(**task, count=settings.num_envs, workers=settings.workers))
        count = min(settings.eval_envs, settings.validation_episodes)
        self.eval_env = cleanup.enter_context(scoring_env(**task, count=count))
        self.agent = agent or getattr(tfrl, config.algorithm.upper())(*env_spaces(self.env), **config.agent.to_dict())
        self.config = config.replace(seed=self.agent.seed)
        self.agent.fit(self.env, 0, verbose=0)  # Checks the environment, and notes what it is.
        if agent is None:
            self._rehearse()
        self.validation = BestPolicy(self.eval_env, settings)
        self.validation.set_model(self.agent)

    def _rehearse(self) -> None:
        with scratch_folder() as scratch:
            self.agent.save(scratch / "checkpoint")
            tfrl.load(scratch / "checkpoint")
            self.agent.export(scratch / "savedmodel")

    def review(self, task_changed: bool) -> None:
        """Judges the best policy, and a reason to stop, by the task and settings as they are now."""
        task_changed |= self.validation.rescore_best()
        if self.agent.steps and not self.validation.is_owed():
            stopped = self.agent.notes.get("reached_stop_score", False)
            if task_changed or stopped:
                self.validation.validate()
                self.agent.notes["reached_stop_score"] &= stopped

    def complete(self, folder: RunFolder, verbose: int) -> None:
        agent = self.agent
        checkpoints = Checkpoints(agent, folder.checkpoint, self.settings.checkpoint_seconds, self.started)
        metrics = MetricsFile(folder.metrics_file, agent.steps)
        how_to_resume = f"Resume with: tfrl train --resume {shlex.quote(str(folder.path))}"
        if verbose:
            print(f"Training on {_device_name(agent)}", flush=True)
        with stopping_on_signals(agent) as signals:
            folder.result_file.unlink(missing_ok=True)
            folder.write_config(self.config)
            checkpoints.save()  # From here on, a missing checkpoint is a lost one.
            metrics.write()
            try:
                self._fit(folder, checkpoints, metrics, signals, verbose)
            except NonFiniteError:
                raise  # The state may be bad, so the last checkpoint stays.
            except Exception as error:
                if not signals:  # Else the signal has ended a simulator too.
                    checkpoints.save()
                    error.add_note(f"{NOTE_PREFIX}Saved at step {agent.steps:,}. {how_to_resume}")
                    raise
            checkpoints.save()
        stopped = f"Stopped and saved at step {agent.steps:,}. {how_to_resume}"
        if signals:
            raise Interrupted(stopped, signals[0])
        with leaving_on_signals(stopped):
            try:
                self._publish(folder, checkpoints)
            except Exception as error:
                error.add_note(f"{NOTE_PREFIX}Saved at step {agent.steps:,}. {how_to_resume}")
                raise

    def _fit(
        self, folder: RunFolder, checkpoints: Checkpoints, metrics: MetricsFile, signals: Sized, verbose: int
    ) -> None:
        agent, settings = self.agent, self.settings
        callbacks = [EarlySignals(signals), self.validation, checkpoints, MetricsLog(metrics)]
        if self.validation.is_owed():
            self._end_epoch_again([*callbacks, ScalarReport(folder.path)], metrics)
        if agent.notes.get("reached_stop_score") or signals:
            return
        steps, episodes = settings.left(agent.steps, agent.episodes)
        agent.fit(
            self.env,
            steps,
            episodes=episodes,
            epoch_steps=settings.epoch_steps,
            epoch_episodes=settings.epoch_episodes,
            callbacks=[*callbacks, (DetailedReport if settings.detailed_report else ScalarReport)(folder.path)],
            verbose=verbose,
        )

    def _end_epoch_again(self, callbacks: list[Any], metrics: MetricsFile) -> None:
        """Makes up for the validation that a stop cut or skipped."""
        agent = self.agent
        logs = agent.notes.get("unvalidated_logs", {})
        logs = dict(logs) if logs.get("steps") == agent.steps else {"steps": agent.steps, "episodes": agent.episodes}
        for callback in callbacks:
            callback.set_model(agent)
            callback.on_train_begin()
            callback.on_epoch_end(len(metrics.rows), logs)
            callback.on_train_end()

    def _publish(self, folder: RunFolder, checkpoints: Checkpoints) -> None:
        agent, settings = self.agent, self.settings
        # An export appears only with its score.
        with scratch_folder() as scratch:
            agent.export(built := scratch / "policy", steps=use_best_policy(agent), **self.config.public_task())
            exported = ExportedPolicy(built)
            seed = episode_seed("test", agent.seed)
            test = exported.evaluate(
                self.eval_env, settings.test_episodes, seed=seed, max_steps=settings.eval_max_steps
            )
            write_info(built, exported.info | {"mean_return": test.mean_return})
            install_export(built, folder.savedmodel)
        target = settings.target_score
        if target is None:
            target = getattr(env_spec(self.eval_env), "reward_threshold", None)
        draw_curve(folder, f"{self.config.algorithm.upper()} on {self.config.env}", target)
        result = {
            "format_version": 1,
            "steps": agent.steps,
            "mean_return": test.mean_return,
            "solved": target is not None and bool(test.mean_return >= target),
            "seconds": round(checkpoints.seconds, 2),
            "target_score": None if target is None else float(target),
            "test_episodes": settings.test_episodes,
        }
        write_text(folder.result_file, json.dumps(result, indent=1) + "\n")
