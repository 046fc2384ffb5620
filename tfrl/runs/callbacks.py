"""What a run adds to `fit`: choosing the best policy, stopping, checkpoints and metrics.csv."""

import functools
import math
import time
from collections.abc import Sized
from pathlib import Path

import gymnasium
import keras
import numpy as np
from gymnasium.vector import VectorEnv

from tfrl.agents.agent import Agent
from tfrl.runs.config import RunSettings
from tfrl.runs.metrics import MetricsFile
from tfrl.training.callbacks import Logs, Validation


def use_best_policy(agent: Agent) -> int:
    """Gives a run's agent the weights that validated best, and returns the step that they are from."""
    if "best" not in agent.notes:
        return agent.steps
    # A checkpoint gives a scalar weight back as a plain number.
    agent.policy.set_weights(list(map(np.asarray, agent.notes["best"]["weights"])))
    return agent.notes["best"]["steps"]


class BestPolicy(Validation):
    """Scores the greedy policy after each epoch, keeps the best in the agent's notes, and stops at the score."""

    def __init__(self, env: gymnasium.Env | VectorEnv, settings: RunSettings) -> None:
        super().__init__(env, settings.validation_episodes, max_steps=settings.eval_max_steps)
        self._settings = settings
        self._stop_score = math.inf if settings.steps or settings.stop_score is None else settings.stop_score

    def _scores(self, steps: int, best: float) -> tuple[float, float]:
        """The validation score of the policy of `steps`, and the score that decides."""
        settings, play = self._settings, functools.partial(self.score, steps)
        score = first = play(settings.validation_episodes, 0)
        # Sooner or later a few episodes are lucky, so more of them decide.
        if score >= best and settings.rematch_episodes:
            score = play(settings.rematch_episodes, settings.validation_episodes)
        if score >= self._stop_score and settings.confirm_episodes:
            score = play(settings.confirm_episodes, settings.validation_episodes + settings.rematch_episodes)
        return first, score

    def validate(self) -> float:
        agent, notes = self.model, self.model.notes
        best = notes["best"]["score"] if "best" in notes else -math.inf
        first, score = self._scores(agent.steps, best)
        if score >= best:
            notes["best"] = {"score": score, "steps": agent.steps, "weights": agent.policy.get_weights()}
        notes["reached_stop_score"] = score >= self._stop_score
        notes["validated"] = {"steps": agent.steps, "episodes": agent.episodes}
        return first

    def rescore_best(self) -> bool:
        """Has the best policy play its episodes again, and says whether its score changed, and so the task.

        Comparing arguments would not do: a checkpoint holds none that is text, and the code may have changed.
        """
        agent = self.model
        if not (best := agent.notes.get("best")):
            return False
        latest, before = agent.policy.get_weights(), best["score"]
        try:
            best["score"] = self._scores(use_best_policy(agent), -math.inf)[1]
        finally:
            agent.policy.set_weights(latest)
        return best["score"] != before

    def is_owed(self) -> bool:
        """Whether a run stopped after an epoch's last step, and before the end of its validation."""
        agent, settings = self.model, self._settings
        done = agent.notes.get("validated", {"steps": 0, "episodes": 0})
        if settings.epoch_episodes:
            ended = agent.episodes % settings.epoch_episodes == 0 and agent.episodes > done["episodes"]
        else:
            ended = agent.steps % settings.epoch_steps == 0
        return agent.steps > done["steps"] and (ended or 0 in settings.left(agent.steps, agent.episodes))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        agent = self.model
        # Until the validation is over, a checkpoint carries the epoch's row.
        agent.notes["unvalidated_logs"] = {name: float(value) for name, value in logs.items()}
        if agent.stop_training:  # Interrupted: be quick.
            logs["val_mean_return"] = math.nan
            return
        logs["val_mean_return"] = self.validate()
        del agent.notes["unvalidated_logs"]
        agent.stop_training |= agent.notes["reached_stop_score"]


class Checkpoints(keras.callbacks.Callback):
    """Saves now and then, and keeps the run's wall time across resumptions."""

    def __init__(self, agent: Agent, path: Path, interval: float, started: float) -> None:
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

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if time.time() >= self._due:
            self.save()

    def on_episode_end(self, episode: object) -> None:
        # One epoch of a slow simulator can take hours.
        if time.time() > self._due + self._interval + 60:
            self.save()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["seconds"] = self.seconds


class MetricsLog(keras.callbacks.Callback):
    """Unlike Keras's CSVLogger, it can complete a row, and takes columns that appear later."""

    def __init__(self, metrics: MetricsFile) -> None:
        super().__init__()
        self._metrics = metrics

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._metrics.add({"epoch": epoch, **logs})


class EarlySignals(keras.callbacks.Callback):
    """`fit` clears `stop_training` as it starts, which would lose a signal that came just before."""

    def __init__(self, received: Sized) -> None:
        super().__init__()
        self._received = received

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.model.stop_training |= len(self._received) > 0
