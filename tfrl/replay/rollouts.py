"""Preparing fresh transitions for on-policy agents."""

from typing import Any

import numpy as np

from tfrl.envs.transitions import Transitions, link
from tfrl.math.moments import Moments


def split_whole_episodes(gathered: Transitions) -> tuple[Transitions, Transitions]:
    """The rows of finished episodes, and of those still going. Abandoned episodes are dropped."""
    latest: dict[int, int] = {}
    episode = link(gathered, latest)
    for row, previous in enumerate(episode):
        episode[row] = row if previous < 0 else episode[previous]
    episodes = np.array(episode)
    finished = np.isin(episodes, episodes[gathered.ended])
    return gathered.select(finished), gathered.select(np.isin(episodes, episodes[list(latest.values())]) & ~finished)


class RewardScaler:
    """Divides rewards by the running deviation of the discounted return (Engstrom et al., 2020)."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._returns: dict[int, float] = {}
        self._moments = Moments()

    def scale(self, new: Transitions) -> np.ndarray:
        returns = []
        for env, first, reward in zip(new.envs.tolist(), new.first.tolist(), new.rewards.tolist()):
            self._returns[env] = reward + (0.0 if first else self._gamma * self._returns.get(env, 0.0))
            returns.append(self._returns[env])
        self._moments.update(np.array(returns))
        return np.clip(new.rewards / np.sqrt(self._moments.variance + 1e-8), -10, 10)

    def get_state(self) -> dict[str, Any]:
        return {"returns": list(self._returns.items()), "moments": self._moments.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._returns = dict(state["returns"])
        self._moments.set_state(state["moments"])
