"""Summaries over seeds that a few outliers do not sway (Agarwal et al., 2021)."""

from typing import Any

import numpy as np
from scipy import stats


def interquartile_mean(values: Any, axis: int = 0) -> Any:
    return stats.trim_mean(values, 0.25, axis=axis)


def estimate(values: Any) -> tuple[Any, Any, Any]:
    """The interquartile mean over the first axis, and its 95% percentile bootstrap interval (NaN for one run)."""
    values = np.asarray(values, float)
    middle = interquartile_mean(values)
    if len(values) < 2:
        return middle, middle * np.nan, middle * np.nan
    result = stats.bootstrap((values,), interquartile_mean, n_resamples=2_000, batch=200, method="percentile", rng=0)
    return middle, *result.confidence_interval


def summarize(scores: list[float]) -> dict[str, Any]:
    if not scores:
        return {"iqm": None, "interval": None}
    middle, low, high = map(float, estimate(scores))
    return {"iqm": middle, "interval": [low, high] if len(scores) > 1 else None}


def describe(summary: dict[str, Any]) -> str:
    if summary["iqm"] is None:
        return "no finished run"
    interval = " (95% interval {:.1f} to {:.1f})".format(*summary["interval"]) if summary["interval"] else ""
    return f"interquartile mean {summary['iqm']:.1f}{interval}"
