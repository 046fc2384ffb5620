"""Many runs at once, each in an ordinary run folder."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tfrl.errors import UsageError
from tfrl.experiments.jobs import Runner
from tfrl.experiments.statistics import summarize
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder, exclusive
from tfrl.saving.files import write_text


def _steps_taken(folder: RunFolder) -> int:
    """At most: a checkpoint may be up to an epoch ahead of the metrics."""
    if result := folder.result():
        return result["steps"]
    rows, settings = folder.metrics(), folder.config(importing=False).run
    return min(settings.total_steps, int(rows[-1]["steps"] if rows else 0) + settings.epoch_steps)


def _require_usable(folder: RunFolder, config: RunConfig) -> None:
    """The folder must be new, or as an earlier call left it. Once a run has started, only `steps` may change."""
    config.to_toml()  # Refuses what config.toml cannot hold.
    config.require_source_outside(folder.path)
    if not folder.config_file.exists():
        folder.require_empty()
    elif folder.has_started() and not folder.has_finished(config):
        old, new = folder.config(config.algorithm).values(), config.values()
        for name in new | old:
            if old.get(name) != new.get(name) and not (name == "steps" and new[name]):
                raise UsageError(
                    f"{folder.path} holds a run with {name} = {old.get(name)}, not {new.get(name)}. "
                    "Choose another folder."
                )
        folder.require_resumable()
        if config.run.total_steps < (taken := _steps_taken(folder)):
            raise UsageError(
                f"{folder.path} has taken up to {taken:,} steps, and --steps is its total. "
                "Give a larger number, or choose another folder."
            )


def _require_own_summary(file: Path) -> None:
    with contextlib.suppress(ValueError, AttributeError):
        if not file.exists() or {"format_version", "groups"} <= json.loads(file.read_bytes()).keys():
            return
    raise UsageError(f"{file} is not a sweep's summary, and this one's would replace it. Choose another folder.")


def prepare(path: Path, config: RunConfig) -> RunFolder:
    """The folder of a run with `config`, for `Runner.run`."""
    _require_usable(folder := RunFolder(path), config)
    if not folder.has_started():
        path.mkdir(parents=True, exist_ok=True)
        folder.write_config(config)
    return folder


def _finish(jobs: list[tuple[RunFolder, RunConfig]], runner: Runner, verbose: int) -> dict[Path, str | None]:
    """Runs what is unfinished, behind one progress bar, and returns each folder's error."""

    def progress(folder: RunFolder, config: RunConfig) -> float:
        rows = folder.metrics()
        return rows[-1]["steps"] / config.run.total_steps if rows else 0.0

    due = [(folder, config) for folder, config in jobs if not folder.has_finished(config)]
    layout = "{l_bar}{bar}| {n:.1f}/{total} runs [{elapsed}{postfix}]"
    with runner.pool() as pool, tqdm(total=len(jobs), bar_format=layout, disable=not verbose) as bar:
        tasks = {pool.submit(runner.run, folder, config.run.steps): (folder, config) for folder, config in due}
        waiting = set(tasks)
        while waiting:
            waiting = futures.wait(waiting, timeout=1).not_done
            under_way = sum(min(1, progress(*tasks[task])) for task in waiting if task.running())
            bar.n = len(jobs) - len(waiting) + under_way
            bar.set_postfix(failed=sum(task.done() and task.result() is not None for task in tasks))
    return {folder.path: task.result() for task, (folder, _) in tasks.items()}


def sweep(
    groups: Mapping[str, RunConfig], seeds: Sequence[int], out: Path, runner: Runner, verbose: int = 1
) -> dict[str, Any]:
    """Trains each group on each seed in out/GROUP/seed-N, and writes and returns the summary."""
    names = {name: re.sub(r"[^\w.=+-]+", "_", name).strip("_") for name in groups}
    if len({name.lower() for name in names.values()}) < len(names):
        raise UsageError(f"Some of the groups {list(names)} would share a folder. Give them a sweep each.")
    groups = dict(groups)
    for name, config in groups.items():
        if earlier := next((out / names[name]).glob("seed-*/config.toml"), None):
            groups[name] = config.continuing(RunFolder(earlier.parent).config(config.algorithm))
    configs = {(name, seed): config.replace(seed=seed) for seed in seeds for name, config in groups.items()}
    folders = {(name, seed): RunFolder(out / names[name] / f"seed-{seed}") for name, seed in configs}
    _require_own_summary(out / "summary.json")
    for key, config in configs.items():
        _require_usable(folders[key], config)
    with exclusive(out):
        for key, config in configs.items():
            prepare(folders[key].path, config)
        errors = _finish([(folders[key], configs[key]) for key in configs], runner, verbose)
        summary: dict[str, Any] = {"format_version": 1, "groups": {}}
        for name, config in groups.items():
            runs = []
            for seed in seeds:
                folder = folders[name, seed]
                error = errors.get(folder.path)
                outcome = {"error": error} if error else folder.result() or {}
                outcome.pop("format_version", None)
                runs.append({"seed": seed, "folder": folder.path.relative_to(out).as_posix(), **outcome})
            summary["groups"][name] = {
                "algorithm": config.algorithm,
                "env": config.env,
                "score_by": config.measure,
                **summarize([run["score"] for run in runs if run.get("score") is not None]),
                "solved": sum(run.get("solved", False) for run in runs),
                "failed": sum("error" in run for run in runs),
                "runs": runs,
            }
        write_text(out / "summary.json", json.dumps(summary, indent=1) + "\n")
    return summary
