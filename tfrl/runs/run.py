"""A run in progress: training its agent into its folder, and leaving that resumable whatever happens."""

import contextlib
import json
import shlex
import time
from collections.abc import Sized
from typing import Any

import tensorflow as tf

from tfrl.agents.agent import Agent
from tfrl.envs.group import env_spaces
from tfrl.envs.make import scoring_env, training_env
from tfrl.errors import NOTE_PREFIX, Interrupted, NonFiniteError
from tfrl.runs.agents import Spaces, load_run_agent, new_agent, start_from
from tfrl.runs.callbacks import BestOnLogs, BestPolicy, Selection
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder
from tfrl.runs.logs import LoggedEpisodes, require_same_logs
from tfrl.runs.metrics import MetricsFile
from tfrl.runs.results import export_and_score
from tfrl.runs.signals import leaving_on_signals, stopping_on_signals
from tfrl.runs.upkeep import Checkpoints, Deadline, EarlySignals, MetricsLog
from tfrl.saving.files import scratch_folder, write_text
from tfrl.training.callbacks import DetailedReport, ScalarReport


def _device_name(agent: Agent) -> str:
    device = tf.DeviceSpec.from_string(agent.policy.weights[0].value.device)
    if device.device_type != "GPU":
        return f"the {device.device_type}"
    card = tf.config.get_visible_devices("GPU")[0]
    return f"the GPU ({tf.config.experimental.get_device_details(card).get('device_name', card.name)})"


class Run:
    def __init__(
        self, config: RunConfig, cleanup: contextlib.ExitStack, started: float | None, agent: Agent | None = None
    ) -> None:
        """Makes the environments, and an agent unless one is given, and checks that they can reach the end."""
        self.settings = settings = config.run
        self.started, task = started or time.time(), config.env_arguments()
        self.env, self.eval_env = None, None
        if config.env and not settings.data:
            self.env = cleanup.enter_context(training_env(**task, count=settings.num_envs, workers=settings.workers))
        if config.env:
            count = min(settings.eval_envs, settings.validation_episodes)
            self.eval_env = cleanup.enter_context(scoring_env(**task, count=count))
        spaces = None if self.eval_env is None else env_spaces(self.eval_env if self.env is None else self.env)
        path = settings.data or settings.demonstrations
        self.logs = LoggedEpisodes(path, settings, spaces) if path else None
        if agent is not None:
            require_same_logs(agent, self.logs)
        self.agent: Any = agent or self._new_agent(config, self.logs.spaces if self.logs else spaces or ())
        self.config = config.replace(seed=self.agent.seed)
        # Checks the environment and the data, and notes what they are.
        self._fit_agent(0, verbose=0, validation_env=self.eval_env if settings.data else None)
        self.validation = self._selection()
        if agent is None:
            self._rehearse()

    def _new_agent(self, config: RunConfig, spaces: Spaces) -> Agent:
        agent = new_agent(config, spaces)
        if config.run.init:
            start_from(agent, RunFolder(config.run.init))
        if self.logs:
            agent.notes["data_fingerprint"] = self.logs.fingerprint
        return agent

    def _selection(self) -> Selection:
        if self.eval_env is None:
            on_logs = BestOnLogs(self.logs.held_out if self.logs else None, self.settings, self.config.can_choose)
            on_logs.set_model(self.agent)
            return on_logs
        by_playing = BestPolicy(self.eval_env, self.settings)
        by_playing.set_model(self.agent)
        by_playing.require_measurable()
        return by_playing

    def _fit_agent(self, steps: int, episodes: int | None = None, **options: Any) -> None:
        options["epoch_steps"] = self.settings.epoch_steps
        if self.logs and self.settings.data:
            self.agent.fit(self.logs.training, steps, **options)
            return
        if self.logs:
            options["demonstrations"] = self.logs.training
        self.agent.fit(self.env, steps, episodes=episodes, epoch_episodes=self.settings.epoch_episodes, **options)

    def _rehearse(self) -> None:
        with scratch_folder() as scratch:
            (folder := RunFolder(scratch)).write_config(self.config)
            self.agent.save(folder.checkpoint)
            load_run_agent(folder)
            self.agent.export(folder.savedmodel)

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
            lines = [*(self.logs.description() if self.logs else ()), f"Training on {_device_name(agent)}"]
            print(*lines, sep="\n", flush=True)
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
        deadline = Deadline(settings.max_minutes, checkpoints.seconds)
        if self.validation.is_owed():
            self._end_epoch_again([*callbacks, ScalarReport(folder.path)], metrics)
        if not (agent.notes.get("reached_stop_score") or signals or deadline.has_passed):
            steps, episodes = settings.left(agent.steps, agent.episodes)
            report = (DetailedReport if settings.detailed_report else ScalarReport)(folder.path)
            try:
                self._fit_agent(steps, episodes, callbacks=[*callbacks, report, deadline], verbose=verbose)
            finally:
                deadline.on_train_end()
        if not signals and self.validation.is_owed(deadline.has_passed):
            self._end_epoch_again([*callbacks, ScalarReport(folder.path)], metrics)

    def _end_epoch_again(self, callbacks: list[Any], metrics: MetricsFile) -> None:
        """Makes up for the validation that a stop cut or skipped."""
        agent = self.agent
        logs = agent.notes.get("unvalidated_logs", {})
        logs = dict(logs) if logs.get("steps") == agent.steps else {"steps": agent.steps, "episodes": agent.episodes}
        agent.stop_training = False
        for callback in callbacks:
            callback.set_model(agent)
            callback.on_train_begin()
            callback.on_epoch_end(len(metrics.rows), logs)
            callback.on_train_end()

    def _publish(self, folder: RunFolder, checkpoints: Checkpoints) -> None:
        agent = self.agent
        ended_by = "budget" if 0 in self.settings.left(agent.steps, agent.episodes) else "time"
        result = {
            "format_version": 1,
            "steps": agent.steps,
            "updates": agent.updates,
            "ended_by": "score" if agent.notes.get("reached_stop_score") else ended_by,
            **export_and_score(agent, self.config, folder, self.eval_env, self.logs),
            "seconds": round(checkpoints.seconds, 2),
        }
        write_text(folder.result_file, json.dumps(result, indent=1) + "\n")
