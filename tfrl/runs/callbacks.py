"""What a run adds to `fit`: choosing the best policy, stopping, and checkpoints."""

import math
import time
from pathlib import Path
from typing import Any

import keras

from tfrl.envs.seeds import episode_seed
from tfrl.runs.config import RunSettings


class Validation(keras.callbacks.Callback):
    """Scores the greedy policy after each epoch, keeps the best in the agent's notes, and stops at the score."""

    def __init__(self, env: Any, settings: RunSettings) -> None:
        super().__init__()
        self._env, self._settings = env, settings

    def _score(self, episodes: int, offset: int) -> float:
        seed = episode_seed("validation", self.model.seed, self.model.steps) + offset
        return self.model.evaluate(self._env, episodes, seed=seed, max_steps=self._settings.eval_max_steps).mean_return

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        agent, settings = self.model, self._settings
        if agent.stop_training:  # Interrupted: be quick, and choose as an unbroken run would.
            logs["val_mean_return"] = math.nan
            return
        stop_score = settings.stop_score if settings.steps is None and settings.stop_score is not None else math.inf
        score = logs["val_mean_return"] = self._score(settings.validation_episodes, 0)
        best = agent.notes["best"]["score"] if "best" in agent.notes else -math.inf
        # Sooner or later a few episodes are lucky, so more of them decide.
        if score >= best and settings.rematch_episodes:
            score = self._score(settings.rematch_episodes, settings.validation_episodes)
        if score >= stop_score and settings.confirm_episodes:
            score = self._score(settings.confirm_episodes, settings.validation_episodes + settings.rematch_episodes)
        if score >= best:
            agent.notes["best"] = {
                "score": score,
                "steps": agent.steps,
                "weights": agent.policy.get_weights(),
            }
        agent.notes["reached_stop_score"] = score >= stop_score
        agent.stop_training |= score >= stop_score


class Checkpoints(keras.callbacks.Callback):
    """Saves now and then, and keeps the run's wall time across resumptions."""

    def __init__(self, agent: Any, path: Path, interval: float, started: float) -> None:
        super().__init__()
        self._agent, self._path, self._interval = agent, path, interval
        self._origin = started - agent.notes.get("seconds", 0.0)
        self._due = time.time() + interval

    @property
    def seconds(self) -> float:
        return time.time() - self._origin

    def save(self) -> None:
        start = time.time()
        self._agent.notes["seconds"] = self.seconds
        self._agent.save(self._path)
        self._due = time.time() + max(self._interval, 20 * (time.time() - start))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if time.time() >= self._due:
            self.save()

    def on_episode_end(self, episode: Any) -> None:
        # One epoch of a slow simulator can take hours.
        if time.time() > self._due + self._interval + 60:
            self.save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["seconds"] = self.seconds
