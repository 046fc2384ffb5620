"""Learning curves of groups of runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.experiments.statistics import estimate, summarize
from tfrl.runs.algorithms import title
from tfrl.runs.curve import curve_figure, steps_label
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings import RETURN
from tfrl.saving.files import install_file, scratch_folder

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def find_groups(paths: Sequence[Path]) -> dict[tuple[str, str], list[RunFolder]]:
    """The runs at or under `paths`, by environment and label. Runs that differ only in seed form a group."""
    files: dict[Path, None] = {}
    for path in paths:
        if not (found := sorted(file.resolve() for file in path.rglob("config.toml"))):
            raise UsageError(f"There is no run at or under {path}. Give the folders of runs or sweeps.")
        files |= dict.fromkeys(found)
    folders = [RunFolder(file.parent) for file in files]
    configs = {folder: folder.config(importing=False).replace(seed=0) for folder in folders}
    runs = [(folder, config.values() | {"env": config.task_name}) for folder, config in configs.items()]
    groups: dict[tuple[str, str], list[RunFolder]] = {}
    for folder, values in runs:
        rivals = [
            other for _, other in runs if (other["algorithm"], other["env"]) == (values["algorithm"], values["env"])
        ]
        varied = [name for name in values if any(other.get(name) != values[name] for other in rivals)]
        label = ", ".join([title(values["algorithm"]), *(f"{name}={values[name]}" for name in varied)])
        groups.setdefault((values["env"], label), []).append(folder)
    # Whole presets differ in too much to list, and their folders are named for them.
    short = {key: (key[0], group[0].path.parent.name) if len(key[1]) > 60 else key for key, group in groups.items()}
    return {short[key]: group for key, group in groups.items()} if len(set(short.values())) == len(short) else groups


def _curve(folder: RunFolder, x: str, y: str) -> np.ndarray:
    try:
        points = np.array([(row[x], row[y]) for row in folder.metrics()]).reshape(-1, 2)
    except KeyError as error:
        raise UsageError(f"{folder.metrics_file} has no column {error}. Choose one of its own with --y.") from None
    return points[np.isfinite(points).all(axis=1)].T


def _band(curves: list[np.ndarray], finished: list[bool]) -> tuple[np.ndarray, np.ndarray]:
    """A grid, and the estimate with its interval on it. Only a run that finished keeps its last value."""
    grid = np.linspace(min(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves), 200)
    values = np.array([np.interp(grid, x, y, right=None if done else np.nan) for (x, y), done in zip(curves, finished)])
    present, band = np.isfinite(values), np.empty((3, len(grid)))
    for runs in np.unique(present, axis=1).T:
        points = (runs == present.T).all(axis=1)
        band[:, points] = estimate(values[runs][:, points])
    return grid, band


def plot(paths: Sequence[Path], out: Path, x: str = "steps", y: str | None = None) -> dict[str, dict[str, Any]]:
    """Draws a panel an environment, and returns each group's summary of its final scores.

    `y` is by default the validation of the figure that scores the runs.
    """
    groups = find_groups(paths)
    configs = [folders[0].config(importing=False) for folders in groups.values()]
    measures = {config.measure for config in configs}
    y = y or f"val_{measures.pop() if len(measures) == 1 else RETURN}"
    x_label = steps_label(configs) if x == "steps" else "Wall time (s)"
    envs = list(dict.fromkeys(env for env, _ in groups))
    figure, panels = curve_figure(
        envs, x_label, {"val_mean_return": "Greedy return", "mean_return": "Training return"}.get(y, y)
    )
    summaries = {}
    for (env, label), folders in groups.items():
        results = [result for folder in folders if (result := folder.result())]
        name = y.removeprefix("val_")
        if results and name not in (RETURN, *results[0].get("figures", ())):
            name = results[0]["score_by"]
        summaries[f"{label} on {env}"] = {
            **summarize([result[name] for result in results if result.get(name) is not None]),
            "score_by": name,
            "runs": len(results),
        }
        curves = {folder: curve for folder in folders if (curve := _curve(folder, x, y)).size}
        if not curves:
            continue
        axes = panels[envs.index(env)]
        grid, (middle, low, high) = _band(list(curves.values()), [bool(folder.result()) for folder in curves])
        cycle, index = divmod(len(axes.lines), len(_COLOURS))
        axes.plot(
            grid,
            middle,
            ("-", "--", ":")[cycle % 3],
            color=_COLOURS[index],
            label=f"{label} (n={len(curves)})",
            marker="o" if grid[0] == grid[-1] else None,
        )
        axes.fill_between(grid, low, high, color=_COLOURS[index], alpha=0.18, linewidth=0)
        for text in axes.legend(frameon=False, fontsize="small").get_texts():
            text.set_parse_math(False)
    if not any(axes.lines for axes in panels):
        raise UsageError(f"None of these runs has logged {y} yet, so there is nothing to draw.")
    with scratch_folder() as scratch:
        figure.savefig(drawn := scratch / f"plot{out.suffix}", dpi=200)
        install_file(drawn, out)
    return summaries
