"""Enough of the episodes in progress to play them again, with no pickle."""

import numpy as np

from tfrl.envs.group import EnvGroup, Start
from tfrl.spaces.observations import Observed
from tfrl.spaces.rows import State

# Longer episodes are forgotten, so that an endless one cannot fill memory.
LONGEST_EPISODE = 100_000


class Journal:
    """Each environment's seed or random state at its last reset, and the actions since."""

    def __init__(self, starts: list[Start]) -> None:
        self.starts = starts
        self.actions: list[np.ndarray] = []
        self.ticks = 0
        self.began = np.zeros(len(starts), int)  # The tick at which each episode began.

    def record(self, actions: np.ndarray) -> None:
        self.actions.append(actions)
        self.ticks += 1
        if len(self.actions) > LONGEST_EPISODE:
            del self.actions[: LONGEST_EPISODE // 10]

    def begin(self, rows: np.ndarray, starts: list[Start]) -> None:
        for row, start in zip(rows.tolist(), starts):
            self.starts[row] = start
        self.began[rows] = self.ticks
        del self.actions[: max(0, len(self.actions) - (self.ticks - self.began.min()))]

    def episode_actions(self, row: int) -> list[np.ndarray]:
        return [actions[row] for actions in self.actions[self.began[row] - self.ticks :]]

    def replay(self, envs: EnvGroup) -> Observed | None:
        """Brings `envs` to where the journal ends and returns what they see; None where that is impossible."""
        oldest = int(self.began.min())
        if not envs.rewindable or envs.count != len(self.starts) or self.ticks - oldest > len(self.actions):
            return None
        if any(start is None for start in self.starts):
            return None
        began, observed, ended = self.began, envs.reset(0), envs.nowhere
        for tick in range(oldest, self.ticks + 1):
            if np.any(ended & (began < tick)):
                return None
            # All step together, so an environment plays throwaway episodes until its own is due to begin.
            if len(rows := np.flatnonzero(ended | (began == tick))):
                observed = observed.replace(rows, envs.rewind(rows, [self.starts[row] for row in rows]))
            if tick < self.ticks:
                actions = self.actions[tick - self.ticks].copy()
                if observed.masks is not None:
                    actions[began > tick] = envs.reader.actions.any_legal(envs.count, observed.masks)[began > tick]
                observed, _, _, ended = envs.step(actions)
        return observed

    def get_state(self) -> State:
        return {"starts": self.starts, "began": self.began, "ticks": self.ticks, "actions": np.array(self.actions)}

    @classmethod
    def from_state(cls, state: State) -> Journal:
        journal = cls(state["starts"])
        journal.began, journal.ticks, journal.actions = np.array(state["began"]), state["ticks"], list(state["actions"])
        return journal
