"""Values that change with the number of environment steps."""

from typing import Any, NamedTuple

import numpy as np


class Linear(NamedTuple):
    """Moves from `start` to `end` over `steps` environment steps, then stays."""

    start: float
    end: float
    steps: int


def values_at(schedule: Any, steps: np.ndarray) -> np.ndarray:
    """A number, `Linear` or Keras schedule at each of the ascending `steps`."""
    if isinstance(schedule, Linear):
        return np.interp(steps, [0, schedule.steps], [schedule.start, schedule.end])
    if callable(schedule):
        # A Keras schedule costs more to call than many environment steps, so interpolate.
        ends = [int(steps.min()), int(steps.max())]
        return np.interp(steps, ends, [float(schedule(step)) for step in ends])
    return np.full(steps.shape, float(schedule))
