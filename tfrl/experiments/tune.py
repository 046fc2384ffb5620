"""Searching settings with Optuna."""

import urllib.parse
from collections.abc import Collection
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tfrl.errors import TfrlError, UsageError, import_extra
from tfrl.experiments.jobs import Runner
from tfrl.experiments.ranges import Span, search_space, suggest, with_choices
from tfrl.experiments.sweep import prepare, sweep
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder, exclusive
from tfrl.saving.files import write_text

CONFIRMATION_SEEDS = 1_000_000  # Where they start; trials use their own numbers as seeds.


def curve_score(folder: RunFolder) -> float:
    """The mean of the validation curve, which rewards learning both soon and well. Higher is better."""
    config = folder.config(importing=False)
    return config.run.sign * float(np.nanmean([row[f"val_{config.measure}"] for row in folder.metrics()]))


class _Search:
    def __init__(self, base: RunConfig, space: dict[str, Span], out: Path, runner: Runner) -> None:
        self.optuna = optuna = import_extra("optuna", "tfrl tune", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self.out, self.runner = space, out, runner
        storage = optuna.storages.RDBStorage("sqlite:///" + urllib.parse.quote(str(out.absolute() / "study.db")))
        self.study = optuna.create_study(
            study_name="tfrl",
            storage=storage,
            load_if_exists=True,
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(3),
        )
        searched = f"# searched: {sorted(self.space)}"
        task = self.study.user_attrs.get("task", base.to_toml() + searched)
        # Not compared as text, which gains a line whenever a release adds a setting.
        stored = RunConfig.parse(task, out / "study.db", importing=base.algorithm)
        self.base = base.continuing(stored)
        if stored != self.base or not task.endswith(searched):
            raise UsageError(f"{out} holds a search with other settings. Repeat its command, or choose another folder.")
        if "task" not in self.study.user_attrs:
            self.study.set_user_attr("task", task)
        # A trial that a stopped search left behind runs again with the same choices.
        for trial in self.study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
            self.study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
            self.study.enqueue_trial(trial.params)

    def finished(self) -> list[Any]:
        return [trial for trial in self.study.trials if "outcome" in trial.user_attrs and trial.state.is_finished()]

    def run_trial(self) -> None:
        if self.runner.stopping:
            return
        trial, states = self.study.ask(), self.optuna.trial.TrialState
        choices = {name: suggest(trial, name, span) for name, span in self.space.items()}
        folder = prepare(
            self.out / "trials" / str(trial.number),
            with_choices(self.base, choices).replace(seed=trial.number),
        )
        total, epoch = self.base.run.steps or 0, self.base.run.epoch_steps
        # The first look comes at the end of an epoch, about a third of the way.
        for steps in sorted({min(total, max(1, total // 3 // epoch) * epoch), total}):
            if error := self.runner.run(folder, steps):
                if self.runner.stopping:
                    return
                break
            trial.report(curve_score(folder), steps)
            if steps < total and trial.should_prune():
                break
        state = states.FAIL if error else states.PRUNED if steps < total else states.COMPLETE
        trial.set_user_attr("outcome", error or state.name.lower())
        self.study.tell(trial, curve_score(folder) if state == states.COMPLETE else None, state)


def tune(
    base: RunConfig,
    fixed: Collection[str],
    trials: int,
    confirm_seeds: int,
    out: Path,
    runner: Runner,
    verbose: int = 1,
) -> dict[str, Any]:
    """Searches around `base` until `trials` have finished, and writes out/best.toml. `fixed` settings stay.

    The winner and `base` then meet on fresh seeds, and best.toml holds whichever does better there.
    """
    if not base.can_choose:
        raise UsageError(f"Logs cannot say which of {base.algorithm}'s policies is better. Name an environment.")
    base.require_source_outside(out)
    steps = base.run.total_steps
    timed = base.replace(steps=steps, epoch_steps=min(base.run.epoch_steps, max(1, steps // 6)), epoch_episodes=None)
    space = search_space(base, fixed)
    if not (out / "study.db").exists():
        RunFolder(out).require_empty()
    with exclusive(out):
        search = _Search(timed, space, out, runner)
        base, timed = replace(base, agent=search.base.agent), search.base
        done = len(search.finished())
        with runner.pool() as pool:
            tasks = futures.as_completed([pool.submit(search.run_trial) for _ in range(trials - done)])
            for task in tqdm(tasks, total=max(trials, done), initial=done, unit="trial", disable=not verbose):
                task.result()
        outcomes = [trial.user_attrs["outcome"] for trial in search.finished()]
        if "complete" not in outcomes:
            raise TfrlError(f"No trial finished. The last one failed with: {outcomes[-1]}")
        best = search.study.best_trial
        winner = f"trial-{best.number}"
        groups = {winner: with_choices(timed, best.params), "start": timed}
        summary = sweep(
            groups,
            range(CONFIRMATION_SEEDS, CONFIRMATION_SEEDS + confirm_seeds),
            out / "confirm",
            runner,
            verbose,
        )
        scores = {
            name: float(
                np.mean(
                    [
                        -np.inf if "error" in run else curve_score(RunFolder(out / "confirm" / run["folder"]))
                        for run in group["runs"]
                    ]
                )
            )
            for name, group in summary["groups"].items()
        }
        confirmed = scores[winner] >= scores["start"]
        chosen = (with_choices(base, best.params) if confirmed else base).replace(
            steps=None, max_steps=steps, seed=None
        )
        write_text(out / "best.toml", chosen.to_toml())
    counts = {outcome: outcomes.count(outcome) for outcome in ("complete", "pruned")}
    return {
        **counts,
        "failed": len(outcomes) - sum(counts.values()),
        "winner": best.number,
        "choices": best.params,
        "confirmed": confirmed,
        "winner_score": base.run.sign * scores[winner],
        "start_score": base.run.sign * scores["start"],
    }
