"""Callbacks that keep a run's files up to date, and end it when a signal or the clock says so."""

import math
import threading
import time
from collections.abc import Sized
from pathlib import Path

import keras

from tfrl.agents.agent import Agent
from tfrl.runs.metrics import MetricsFile
from tfrl.training.callbacks import Logs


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


class Deadline(keras.callbacks.Callback):
    """Ends `fit` between two steps once the run has had its minutes. Call `on_train_end` whatever happens."""

    def __init__(self, minutes: float | None, seconds_used: float) -> None:
        super().__init__()
        self._end = time.monotonic() + (math.inf if minutes is None else 60 * minutes - seconds_used)
        self._timer: threading.Timer | None = None

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self._end

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if (left := self._end - time.monotonic()) < threading.TIMEOUT_MAX:
            self._timer = threading.Timer(left, setattr, (self.model, "stop_training", True))
            self._timer.start()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._timer:
            self._timer.cancel()
