"""Turns the steps of any environment into transitions, and keeps its episodes going between calls."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from tfrl.envs.group import EnvGroup, group
from tfrl.envs.journal import Journal
from tfrl.envs.seeds import episode_seed
from tfrl.envs.transitions import Transitions, replace
from tfrl.errors import NonFiniteError
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import ObservationLayout, Observed


class Episode(NamedTuple):
    score: float
    length: int
    final_reward: float
    actions: list[np.ndarray]  # Empty unless `Collector.keep_actions` is set.


class EpisodeRestartWarning(UserWarning):
    """The episode in progress could not be restored, so a new one began."""


def require_finite(array: np.ndarray, source: str, step: int) -> None:
    # The dot product is a quick first test; it can also overflow, so the second one decides.
    if array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
        row = int(np.argwhere(~np.isfinite(array))[0, 0])
        where = f" of environment {row}" if len(array) > 1 else ""
        raise NonFiniteError(
            f"NaN or infinity in the {source}{where} at step {step + row}. Nothing was learned from it; "
            "fix the environment and resume."
        )


class Collector:
    def __init__(self, observations: ObservationLayout, actions: ActionLayout, seed: int) -> None:
        self._layouts = observations, actions
        self._seed = seed
        self._float_leaves = [
            (index, f"observation {leaf.name!r}" if leaf.path else "observation")
            for index, leaf in enumerate(observations.leaves)
            if leaf.dtype.kind == "f"
        ]
        self._journal = Journal([])
        self._rows: np.ndarray
        self._fingerprint: list[Any] | None = None
        self.env: Any = None
        self.envs: EnvGroup
        self.observed: Observed
        self.first: np.ndarray
        self.finished: list[Episode] = []
        self.keep_actions = False

    def attach(self, env: Any, step: int) -> None:
        """Continues the episodes in progress on `env`, restoring them unless it was left as it is."""
        if env is self.env and self._fingerprint == self.envs.generators(self._rows):
            self._fingerprint = None
            return
        self.env, self._fingerprint, self.envs = env, None, group(env, *self._layouts)
        self._rows = np.arange(self.envs.count)
        if self._journal.starts:
            found = self._journal.replay(self.envs)
            if found is not None and all(map(np.array_equal, found.leaves, self.observed.leaves)):
                return
            warnings.warn(
                f"The episode in progress at step {step} could not be restored, so a new episode begins. "
                "Training goes on, but will not match an uninterrupted run bit for bit.",
                EpisodeRestartWarning,
                stacklevel=2,
            )
        seed = episode_seed("training", self._seed, step)
        self.observed = self._checked(self.envs.reset(seed), step)
        self._journal = Journal([seed + row for row in range(self.envs.count)])
        self.first = ~self.envs.nowhere
        self._scores = np.zeros(self.envs.count)

    def detach(self) -> None:
        """Notes the environment's random state, to tell later whether someone else has reset it."""
        self._fingerprint = self.envs.generators(self._rows)

    def release(self, env: Any) -> None:
        """Says that someone else is about to use `env`."""
        if self.env is not None and getattr(env, "unwrapped", env) is self.env.unwrapped:
            self._fingerprint = None

    def _checked(self, observed: Observed, step: int) -> Observed:
        for index, source in self._float_leaves:
            require_finite(observed.leaves[index], source, step)
        return observed

    def step(self, env_actions: np.ndarray, actions: np.ndarray, step: int) -> Transitions:
        """Takes one step everywhere. `step` is how many transitions came before."""
        envs, idle = self.envs, self.envs.idle
        after, rewards, terminated, ended = envs.step(env_actions)
        if not math.isfinite(sum(rewards.tolist())):
            require_finite(rewards, "reward", step + 1)
        observed = self._checked(after, step + 1)
        if ended is not envs.nowhere:
            # Nothing is recorded before the reset, so a failure in it leaves a journal that replays.
            rows = ended.nonzero()[0]
            starts = envs.generators(rows)
            observed = self._checked(replace(after, rows, envs.restart(rows)), step + 1)

        transitions = Transitions(self._rows, self.first, actions, rewards, terminated, ended, self.observed, after)
        self._journal.record(env_actions)
        self.observed, self.first = observed, ended
        self._scores += rewards
        if ended is not envs.nowhere:
            self._finish(rows, rewards, starts)
        if idle is None:
            return transitions
        waited = np.isin(self._rows, idle)
        self.first = ended | waited
        self._scores[idle] = 0
        self._journal.begin(idle, [None] * len(idle))
        return transitions.select(~waited)

    def _finish(self, rows: np.ndarray, rewards: np.ndarray, starts: list[Any]) -> None:
        journal = self._journal
        for row in rows.tolist():
            taken = journal.episode_actions(row) if self.keep_actions else []
            length = journal.ticks - journal.began[row]
            self.finished.append(Episode(float(self._scores[row]), length, float(rewards[row]), taken))
        self._scores[rows] = 0
        journal.begin(rows, starts)

    def get_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        if self._journal.starts:
            state |= {"journal": self._journal.get_state(), "observed": self.observed._asdict()}
            state |= {"first": self.first, "scores": self._scores}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        if "journal" in state:
            self._journal, self.observed = Journal.from_state(state["journal"]), Observed(**state["observed"])
            self.first, self._scores = state["first"], state["scores"]
