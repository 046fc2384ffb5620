"""Values that change with the number of environment steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Linear(NamedTuple):
    """Moves from `start` to `end` over `steps` environment steps, then stays."""

    start: float
    end: float
    steps: int

    def at(self, step: Any, minimum: Callable[..., Any] = np.minimum) -> Any:
        """For arrays, or with TensorFlow's `minimum` for tensors."""
        return self.start + (self.end - self.start) * minimum(step / self.steps, 1.0)


# A number, a line or a Keras schedule.
Rate = float | Linear | Callable[[int], float]


def values_at(schedule: Rate, steps: np.ndarray) -> np.ndarray:
    """Its value at each of the ascending `steps`."""
    if isinstance(schedule, Linear):
        return schedule.at(steps)
    if callable(schedule):
        # A Keras schedule costs more to call than many environment steps, so interpolate.
        ends = [int(steps.min()), int(steps.max())]
        return np.interp(steps, ends, [float(schedule(step)) for step in ends])
    return np.full(steps.shape, float(schedule))
