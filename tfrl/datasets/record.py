"""Makes a dataset of what happens in an environment."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from tfrl.datasets.dataset import Dataset
from tfrl.errors import UsageError
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import ObservationLayout, Observed, Raw
from tfrl.spaces.reader import Reader, read_rewards


class Recorder(gymnasium.Wrapper):
    """Copies the steps that pass through it, for `dataset()`."""

    def __init__(self, env: gymnasium.Env) -> None:
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"A Recorder wraps a single Gymnasium environment. Received: {env!r}")
        super().__init__(env)
        self._reader = Reader(ObservationLayout(env.observation_space), ActionLayout(env.action_space))
        self._latest: Observed | None = None  # None between episodes.
        self._starting = True
        # For each step: what was seen, the action, the reward, whether it terminated, and the episode's number.
        self._steps: list[tuple[Observed, np.ndarray, float, bool, int]] = []
        self._finals: list[Observed] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Raw, dict[str, Any]]:
        self._latest, self._starting = None, True
        observation, info = self.env.reset(seed=seed, options=options)
        self._latest = self._reader.one(observation, info.get("action_mask"))
        return observation, info

    def step(self, action: Raw) -> tuple[Raw, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._latest is None:
            raise UsageError("No episode is in progress. Call reset() before step().")
        taken = np.array(action).ravel()  # Before the environment can change it.
        observation, reward, terminated, truncated, info = self.env.step(action)
        after = self._reader.one(observation, info.get("action_mask"))
        episode = len(self._finals) - (not self._starting)
        self._steps.append((self._latest, taken, read_rewards(reward, 1)[0], bool(terminated), episode))
        self._finals[episode:] = [after]
        self._latest, self._starting = None if terminated or truncated else after, False
        return observation, reward, terminated, truncated, info

    def dataset(self) -> Dataset:
        """The episodes so far. One that is in progress, or that a reset ended, counts as cut off."""
        if not self._steps:
            raise UsageError("Nothing has been recorded. Call reset() and step() first.")
        seen, actions, rewards, terminated, episodes = zip(*self._steps)
        before, layout = Observed.join(seen), self._reader.observations
        return Dataset(
            layout.nest(before.leaves),
            actions,
            rewards,
            episodes=np.array(episodes),
            terminated=terminated,
            final_observations=layout.nest(Observed.join(self._finals).leaves),
            action_masks=before.masks,
            observation_space=self.observation_space,
            action_space=self.action_space,
        )
