"""Ways to bring rewards of any size into a range that one learning rate suits."""

from collections.abc import Callable

import numpy as np

REWARD_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "clip": lambda rewards: rewards.clip(-1, 1),
    # Unlike clipping, this keeps a large reward ahead of a small one.
    "sqrt": lambda rewards: np.sign(rewards) * (np.sqrt(np.abs(rewards) + 1) - 1),
}
