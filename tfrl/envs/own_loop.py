"""Where transitions come from when a program owns the loop, and calls `act` and `observe`."""

from collections.abc import Sequence

import numpy as np

from tfrl.envs.source import Choice
from tfrl.errors import UsageError
from tfrl.spaces.observations import Observed, Raw
from tfrl.spaces.reader import Reader, read_rewards, require_finite
from tfrl.spaces.rows import Rows, State

# These transitions get an environment of their own, apart from an episode that `fit` has paused.
_ENV = np.array([-1])


class OwnLoop:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # An environment may overwrite its array when it steps, so these pair the program's object with a copy.
        self.acted_on: tuple[Raw, Observed] | None = None
        self._arrived_at: tuple[Raw, Observed] | None = None
        self.proposed: Choice | None = None  # By the last exploring `act`.
        self._expected: list[np.ndarray] | None = None  # What the next transition starts from, if mid-episode.
        # A recurrent policy's state now, and before the `act` that `observe` has yet to follow, with its choice.
        self.state: np.ndarray | None = None
        self.acted: Sequence[np.ndarray] | None = None

    @property
    def first(self) -> np.ndarray:
        return np.array([self._expected is None])

    def forget(self) -> None:
        self.state = self.acted = None

    def forget_if_reset(self, observed: Observed) -> None:
        """Before an `act`: the program may have reset its environment without saying so."""
        if self.acted is None and self._expected and not self._continues(observed):
            self.forget()

    def _continues(self, start: Observed) -> bool:
        return bool(self._expected) and all(
            a.tobytes() == b.tobytes() for a, b in zip(self._expected or (), start.leaves)
        )

    def _before(self, observation: Raw, mask: Raw, following: Raw) -> Observed:
        leaves = self._reader.observations.leaves
        now = self._reader.one(observation, mask)
        overwritten = any(np.may_share_memory(leaf.pick(observation), leaf.pick(following)) for leaf in leaves)
        for given, copy in filter(None, (self.acted_on, self._arrived_at if overwritten else None)):
            if all(leaf.pick(given) is leaf.pick(observation) for leaf in leaves) or given is observation:
                return copy if copy.masks is not None else Observed(copy.leaves, now.masks)
        if overwritten:
            raise UsageError(
                "observation and next_observation are the same array, so the environment has overwritten the first. "
                "Pass it to act just before the step, or copy it."
            )
        return now

    def take(
        self, before: tuple[Raw, Raw], action: Raw, reward: Raw, after: tuple[Raw, Raw], terminated: bool, ended: bool
    ) -> Rows:
        """One transition. `before` and `after` are each an observation and its mask."""
        reached = self._reader.one(*after)
        start, rewards = self._before(*before, after[0]), read_rewards([reward], 1)
        # A Gaussian's sample may have been clipped for the environment, and learning needs it whole.
        if self.proposed and self._reader.actions.flat(action).tobytes() == self.proposed[0].tobytes():
            actions = self.proposed[1]
        else:
            actions = require_finite(self._reader.actions.from_env(action), "action")
        continues = self._continues(start)
        self._expected, self._arrived_at = (None, None) if ended else (reached.leaves, (after[0], reached))
        self.acted_on = self.proposed = None
        flags = dict(zip(("first", "terminated", "ended"), np.array([[not continues], [terminated], [ended]], bool)))
        return Rows.between(start, reached, envs=_ENV, actions=actions, rewards=rewards, **flags)

    def get_state(self) -> State:
        return {"proposed": self.proposed, "expected": self._expected, "state": self.state, "acted": self.acted}

    def set_state(self, state: State) -> None:
        self.proposed, self._expected = state["proposed"], state["expected"]
        self.state, self.acted = state["state"], state["acted"]
