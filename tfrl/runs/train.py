"""One run, from its configuration to its exported policy and result."""

import contextlib
import json
import os
import shlex
import time
from typing import Any

import keras

import tfrl
from tfrl.envs.describe import env_spec, public_arguments
from tfrl.envs.group import env_spaces
from tfrl.envs.make import make_env
from tfrl.envs.seeds import episode_seed
from tfrl.errors import Interrupted, NonFiniteError, UsageError
from tfrl.runs.callbacks import Checkpoints, Validation
from tfrl.runs.config import RunConfig
from tfrl.runs.curve import draw_curve
from tfrl.runs.folder import RunFolder, exclusive
from tfrl.runs.signals import stopping_on_signals
from tfrl.saving.checkpoint import FILE_NAME
from tfrl.saving.exported import ExportedPolicy, write_info
from tfrl.saving.files import write_text
from tfrl.training.callbacks import DetailedReport, ScalarReport


def train(
    config: RunConfig,
    out: str | os.PathLike[str] | None = None,
    *,
    verbose: int = 1,
    started: float | None = None,
) -> RunFolder:
    """Starts a run in the empty folder `out`, by default a new one under runs/."""
    with contextlib.ExitStack() as cleanup:
        run = _Run(config, cleanup, started)
        # Everything that can be refused is, before a folder appears.
        agent = run.new_agent()
        folder = RunFolder.fresh(config) if out is None else RunFolder(out)
        cleanup.enter_context(exclusive(folder.path))
        folder.require_empty()
        folder.write_config(config.replace(seed=agent.seed))
        run.complete(agent, folder, verbose)
    return folder


def resume(path: str | os.PathLike[str], *, verbose: int = 1, started: float | None = None, **limits: Any) -> RunFolder:
    """Continues a run from its checkpoint. `limits` replace run settings, such as the total `steps`."""
    folder = RunFolder(path)
    config = folder.config().replace(**limits)
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(exclusive(folder.path))
        if folder.has_finished(config):
            return folder
        run = _Run(config, cleanup, started)
        agent = tfrl.load(folder.checkpoint) if (folder.checkpoint / FILE_NAME).exists() else run.new_agent()
        for name, value in vars(config.agent).items():
            if not isinstance(value, dict) and value != getattr(agent, name):
                raise UsageError(
                    f"{folder.config_file} has {name} = {value}, but the checkpoint was made with "
                    f"{getattr(agent, name)}. Change it back, or start a new run."
                )
        if config.run.steps is not None and config.run.steps < agent.steps:
            raise UsageError(
                f"This run has taken {agent.steps:,} steps, and --steps is its total. Give a larger number."
            )
        if limits:
            agent.notes["reached_stop_score"] = False
        folder.result_file.unlink(missing_ok=True)
        folder.write_config(config)
        folder.forget_metrics_after(agent.steps)
        run.complete(agent, folder, verbose)
    return folder


def use_best_policy(agent: Any) -> int:
    """Gives a run's agent the weights that validated best, and returns the step that they are from."""
    if "best" not in agent.notes:
        return agent.steps
    agent.policy.set_weights(agent.notes["best"]["weights"])
    return agent.notes["best"]["steps"]


class _Run:
    def __init__(self, config: RunConfig, cleanup: contextlib.ExitStack, started: float | None) -> None:
        self.config, self.settings, self.started = config, config.run, started or time.time()

        def make(count: int, workers: bool) -> Any:
            env = make_env(**config.env_arguments(), num_envs=count, workers=workers)
            return cleanup.enter_context(contextlib.closing(env))

        self.env = make(config.run.num_envs, config.run.workers)
        self.eval_env = make(min(config.run.eval_envs, config.run.validation_episodes), False)

    def new_agent(self) -> Any:
        agent = getattr(tfrl, self.config.algorithm.upper())(*env_spaces(self.env), **self.config.agent.to_dict())
        agent.fit(self.env, 0, verbose=0)  # Checks the environment, and notes what it is.
        return agent

    def complete(self, agent: Any, folder: RunFolder, verbose: int) -> None:
        checkpoints = Checkpoints(agent, folder.checkpoint, self.settings.checkpoint_seconds, self.started)
        how_to_resume = f"Resume with: tfrl train --resume {shlex.quote(str(folder.path))}"
        with stopping_on_signals(agent) as signals:
            try:
                if not agent.notes.get("reached_stop_score"):
                    self._fit(agent, folder, checkpoints, verbose)
            except (NonFiniteError, KeyboardInterrupt):
                raise  # The state may be bad, so the last checkpoint stays.
            except Exception as error:
                checkpoints.save()
                error.add_note(f"Saved at step {agent.steps:,}. {how_to_resume}")
                raise
            checkpoints.save()
        if signals:
            raise Interrupted(f"Stopped and saved at step {agent.steps:,}. {how_to_resume}", signals[0])
        self._publish(agent, folder, checkpoints)

    def _fit(self, agent: Any, folder: RunFolder, checkpoints: Checkpoints, verbose: int) -> None:
        settings = self.settings
        callbacks = [
            Validation(self.eval_env, settings),
            checkpoints,
            keras.callbacks.CSVLogger(folder.metrics_file, append=True),
            (DetailedReport if settings.detailed_report else ScalarReport)(folder.path),
        ]
        limit = settings.max_episodes if settings.steps is None else None
        agent.fit(
            self.env,
            max(0, (settings.steps or settings.max_steps) - agent.steps),
            episodes=limit and max(0, limit - agent.episodes),
            epoch_steps=settings.epoch_steps,
            epoch_episodes=settings.epoch_episodes,
            callbacks=callbacks,
            verbose=verbose,
        )

    def _publish(self, agent: Any, folder: RunFolder, checkpoints: Checkpoints) -> None:
        settings = self.settings
        facts = public_arguments(self.config.env_arguments())
        agent.export(folder.savedmodel, steps=use_best_policy(agent), mean_return=None, **facts)
        exported = ExportedPolicy(folder.savedmodel)
        test = exported.evaluate(
            self.eval_env,
            settings.test_episodes,
            seed=episode_seed("test", agent.seed),
            max_steps=settings.eval_max_steps,
        )
        write_info(folder.savedmodel, exported.info | {"mean_return": test.mean_return})
        target = settings.target_score
        if target is None:
            target = getattr(env_spec(self.eval_env), "reward_threshold", None)
        draw_curve(folder, f"{self.config.algorithm.upper()} on {self.config.env}", target)
        result = {
            "format_version": 1,
            "steps": agent.steps,
            "mean_return": test.mean_return,
            "solved": target is not None and test.mean_return >= target,
            "seconds": round(checkpoints.seconds, 2),
            "target_score": target,
            "test_episodes": settings.test_episodes,
        }
        write_text(folder.result_file, json.dumps(result, indent=1) + "\n")
