"""Writing scores down, and comparing them. Nothing here imports TensorFlow."""

import math
from collections.abc import Sequence

import numpy as np


def shown(score: float | None, beside: float | None = None) -> str:
    """Four significant digits and at least one decimal, or as many as tell `score` from the target `beside`."""
    if score is None or not math.isfinite(score):
        return "unknown" if score is None or math.isnan(score) else str(score)
    decimals = max(1, 3 - math.floor(math.log10(abs(score) or 1)))
    while beside is not None and decimals < 17 and np.sign(round(score, decimals) - beside) != np.sign(score - beside):
        decimals += 1
    return np.format_float_positional(score, decimals, trim="0")


def standard_error(values: Sequence[float] | np.ndarray) -> float:
    """Of their mean."""
    return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else 0.0


def is_clearly_higher(values: Sequence[float] | np.ndarray, others: Sequence[float] | np.ndarray, span: float) -> bool:
    """Whether the mean of `values` is higher by more than chance, and by enough of `span` to matter."""
    noise = math.hypot(standard_error(values), standard_error(others))
    return bool(np.mean(values) - np.mean(others) > max(2 * noise, 0.05 * span))


def is_rising(curve: Sequence[float]) -> bool | None:
    """Whether the last quarter of a curve is clearly above the one before it. None if it is too short to tell."""
    if len(curve) < 4:
        return None
    count = max(2, len(curve) // 4)
    return is_clearly_higher(curve[-count:], curve[-2 * count : -count], float(np.ptp(curve)))
