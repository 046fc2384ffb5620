"""The best policy, which a run keeps in its agent's notes."""

from typing import Any

import numpy as np


def use_best_policy(agent: Any) -> int:
    """Gives a run's agent the weights that validated best, and returns the step that they are from."""
    if "best" not in agent.notes:
        return agent.steps
    # A checkpoint gives a scalar weight back as a plain number.
    agent.policy.set_weights(list(map(np.asarray, agent.notes["best"]["weights"])))
    return agent.notes["best"]["steps"]
