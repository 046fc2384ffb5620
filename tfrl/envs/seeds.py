"""Seeds for episodes, in ranges that keep training, choosing and scoring apart."""

import numpy as np

# All are above the seeds that people type, and within ALE's 32 bits.
_RANGES = {"test": 1, "validation": 2, "training": 3}
_WIDTH = 2**28


def episode_seed(purpose: str, seed: int, step: int = 0) -> int:
    """The first of up to a million consecutive seeds."""
    index = _RANGES[purpose]
    return index * _WIDTH + int(np.random.default_rng([seed, index, step]).integers(_WIDTH - 2**20))
