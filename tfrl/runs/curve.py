"""One run's learning curve."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.runs.algorithms import title
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings import RETURN
from tfrl.saving.files import replacing_file


def curve_figure(titles: Sequence[str], x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    """A figure with an empty panel for each title."""
    columns = min(len(titles), 3)
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(1.5 + 4 * columns, 3.4 * rows), dpi=130, layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, heading in zip(panels, titles):
        axes.set_title(heading, parse_math=False)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, panels


def steps_label(configs: Iterable[RunConfig]) -> str:
    return "Updates" if all(config.run.data for config in configs) else "Environment steps"


def draw_curve(folder: RunFolder, config: RunConfig, target: float | None) -> None:
    heading, measure = f"{title(config.algorithm)} on {config.task_name}", config.measure
    figure, (axes,) = curve_figure([heading], steps_label([config]), "Return" if measure == RETURN else measure)
    rows = folder.metrics()
    lines = [(measure, "training", 0.6), (f"val_{measure}", "greedy" if config.env else "held out", 1.0)]
    for name, label, alpha in lines[bool(config.run.data) :]:
        points = [(row["steps"], row[name]) for row in rows if np.isfinite(row.get(name, np.nan))]
        axes.plot(*np.reshape(points, (-1, 2)).T, ".-", label=label, alpha=alpha)
    if target is not None:
        axes.axhline(target, color="gray", linestyle="--", linewidth=1, label="target")
    axes.legend(frameon=False)
    with replacing_file(folder.path / "curve.png") as file:
        figure.savefig(file, format="png")
