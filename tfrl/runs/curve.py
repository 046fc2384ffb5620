"""One run's learning curve."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.runs.folder import RunFolder


def curve_axes(title: str, x_label: str = "Environment steps") -> tuple[Figure, Any]:
    figure = Figure(figsize=(6, 3.6), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, parse_math=False)
    axes.set(xlabel=x_label, ylabel="Return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def draw_curve(folder: RunFolder, title: str, target: float | None) -> None:
    figure, axes = curve_axes(title)
    rows = folder.metrics()
    for name, label, alpha in (("mean_return", "training", 0.6), ("val_mean_return", "greedy", 1.0)):
        points = [(row["steps"], row[name]) for row in rows if np.isfinite(row[name])]
        axes.plot(*np.reshape(points, (-1, 2)).T, ".-", label=label, alpha=alpha)
    if target is not None:
        axes.axhline(target, color="gray", linestyle="--", linewidth=1, label="target")
    axes.legend(frameon=False)
    figure.savefig(folder.path / "curve.png")
