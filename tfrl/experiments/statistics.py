"""Summaries over seeds that a few outliers do not sway (Agarwal et al., 2021)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from tfrl.runs.scores import shown
from tfrl.runs.settings import RETURN


def interquartile_mean(values: ArrayLike, axis: int = 0) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis=axis)


def estimate(values: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The interquartile mean over the first axis, and its 95% bootstrap interval (NaN for one run)."""
    values = np.asarray(values, float)
    middle = interquartile_mean(values)
    if len(values) < 2:
        return middle, middle * np.nan, middle * np.nan
    # Plain percentiles of a few runs are too narrow, so they are widened as Student's t widens the normal's.
    count = len(values)
    tail = max(1e-6, stats.norm.sf(np.sqrt(count / (count - 1)) * stats.t.isf(0.025, count - 1)))
    result = stats.bootstrap(
        (values,),
        interquartile_mean,
        n_resamples=2_000,
        batch=200,
        confidence_level=1 - 2 * tail,
        method="percentile",
        rng=0,
    )
    return middle, result.confidence_interval.low, result.confidence_interval.high


def summarize(scores: list[float]) -> dict[str, Any]:
    if not scores:
        return {"iqm": None, "interval": None}
    middle, low, high = map(float, estimate(scores))
    return {"iqm": middle, "interval": [low, high] if len(scores) > 1 else None}


def describe(summary: dict[str, Any]) -> str:
    if summary["iqm"] is None:
        return "no finished run with a score"
    figure = "" if summary["score_by"] == RETURN else f" in {summary['score_by']}"
    interval = " (95% interval {} to {})".format(*map(shown, summary["interval"])) if summary["interval"] else ""
    return f"interquartile mean {shown(summary['iqm'])}{figure}{interval}"
