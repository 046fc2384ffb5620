"""Running mean and variance."""

from typing import Any

import numpy as np


class Moments:
    """Merges batches exactly (Chan et al., 1979), in float64."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count = 0
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)

    def update(self, batch: np.ndarray) -> None:
        self.count += len(batch)
        share = len(batch) / self.count
        shift = batch.mean(axis=0, dtype=np.float64) - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(0, np.float64)

    def get_state(self) -> dict[str, Any]:
        return {"count": self.count, "mean": np.asarray(self.mean), "variance": np.asarray(self.variance)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.count, self.mean, self.variance = state["count"], state["mean"], state["variance"]
