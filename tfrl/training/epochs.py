"""`fit`: the loop cut into epochs, with their logs, for Keras callbacks."""

import math
import time
import warnings
from collections.abc import Sequence

import keras
import numpy as np

from tfrl.envs import figures
from tfrl.envs.source import Episode
from tfrl.errors import NonFiniteError, UsageError
from tfrl.spaces.rows import Room
from tfrl.training.callbacks import Logs, Trainee
from tfrl.training.loop import Listeners, Loop

_MEANINGLESS = {
    keras.callbacks.ProgbarLogger: "An epoch has no fixed number of batches. Use fit(verbose=1).",
    keras.callbacks.OrbaxCheckpoint: "It saves a Keras model's state tree. Use ModelCheckpoint or BackupAndRestore.",
}


def _next_multiple(count: int, interval: float) -> float:
    return interval if interval == math.inf else (count // interval + 1) * interval


def _overrides(callback: keras.callbacks.Callback, event: str) -> bool:
    if isinstance(callback, keras.callbacks.TensorBoard):
        return callback.update_freq != "epoch"
    return getattr(callback, "save_freq", None) != "epoch" and any(
        getattr(getattr(callback, name), "__func__", None) is not getattr(keras.callbacks.Callback, name)
        for name in (f"on_train_batch_{event}", f"on_batch_{event}")
    )


def _adapt(callback: keras.callbacks.Callback) -> None:
    """Refuses a stock callback that has no meaning here, and tells one that watches a return which way is up."""
    name, monitor = type(callback).__name__, getattr(callback, "monitor", None)
    for kind, reason in _MEANINGLESS.items():
        if isinstance(callback, kind):
            raise UsageError(f"{name} has no meaning for an agent. {reason}")
    if monitor == "val_loss" and getattr(callback, "save_best_only", True):
        raise UsageError(f"{name} watches val_loss, which an agent does not have. Pass monitor='val_mean_return'.")
    if isinstance(monitor, str) and getattr(callback, "mode", None) == "auto":
        callback.mode = (
            "max"
            if monitor.endswith(("return", "success_rate", "agreement"))
            else "min"
            if monitor.endswith("loss")
            else "auto"
        )


class _Callbacks:
    def __init__(
        self, model: Trainee, callbacks: Sequence[keras.callbacks.Callback], params: dict[str, object]
    ) -> None:
        self._model, self.history = model, keras.callbacks.History()
        self.all = [*callbacks, self.history]
        for callback in self.all:
            _adapt(callback)
        for callback in self.all:
            backs_up = isinstance(callback, keras.callbacks.BackupAndRestore)
            callback.set_model(model.backup_view() if backs_up else model)
            callback.set_params(params)
        self.listeners = Listeners(
            [one.on_train_batch_begin for one in callbacks if _overrides(one, "begin")],
            [one.on_train_batch_end for one in callbacks if _overrides(one, "end")],
            [one.on_episode_end for one in callbacks if hasattr(one, "on_episode_end")],
        )

    def on_epoch(self, event: str, epoch: int, logs: Logs) -> None:
        for callback in self.all:
            # Keras takes the first value for the best, and nothing beats NaN.
            if not math.isnan(logs.get(getattr(callback, "monitor", ""), 0.0)):
                # TensorBoard plots against the epoch number, so it is told the environment steps instead.
                position = self._model.steps if isinstance(callback, keras.callbacks.TensorBoard) else epoch
                getattr(callback, f"on_epoch_{event}")(position, logs)

    def of(self, *kinds: type) -> list[keras.callbacks.Callback]:
        return [callback for callback in self.all if isinstance(callback, kinds)]


def _episode_logs(episodes: list[Episode], log_info: Sequence[str]) -> Logs:
    means = np.mean([episode[:3] for episode in episodes], axis=0).tolist() if episodes else [math.nan] * 3
    own = figures.means([episode.info for episode in episodes if episode.info], log_info)
    for key in log_info if episodes else ():
        if math.isnan(own.get(f"mean_{key}", 0.0)):
            warnings.warn(f"log_info names {key!r}, which was in the last info of no episode.", stacklevel=4)
    return dict(zip(("mean_return", "mean_length", "mean_final_reward"), means)) | own


def fit(
    loop: Loop, model: Trainee, length: Room, epoch: Room, callbacks: Sequence[keras.callbacks.Callback], verbose: int
) -> keras.callbacks.History:
    """Plays for `length` more, in epochs that end at the multiples of `epoch`. Callbacks get `model`."""
    end = Room(model.steps + length.steps, loop.episodes + length.episodes)
    epochs = loop.epochs + math.ceil(length.steps / epoch.steps) if math.isfinite(length.steps + epoch.steps) else 0
    hooks = _Callbacks(model, callbacks, {"verbose": verbose, "epochs": epochs, "steps": None, "last_step": end.steps})
    for callback in hooks.all:
        callback.on_train_begin({})
    logs: Logs = {}
    reported: list[Episode] = []
    try:
        while model.steps < end.steps and loop.episodes < end.episodes and not model.stop_training:
            hooks.on_epoch("begin", loop.epochs, {})
            start_step, start_time = model.steps, time.perf_counter()
            until = Room(*map(min, end, map(_next_multiple, (model.steps, loop.episodes), epoch)))
            # An epoch in which no episode ends repeats the last figures.
            reported = loop.play(until, lambda: model.stop_training, hooks.listeners) or reported
            if model.steps == start_step:
                break  # Stopped as the epoch began: logging it would repeat the last row.
            logs = {
                "steps": model.steps,
                **({"episodes": loop.episodes} if loop.source.plays else {}),
                "updates": loop.learner.updates,
                **(_episode_logs(reported, loop.source.log_info) if loop.source.plays else {}),
                **loop.learner.pop_logs(),
                **loop.actor.exploration.logs(model.steps),
                "steps_per_second": (model.steps - start_step) / (time.perf_counter() - start_time),
            }
            loop.epochs += 1
            hooks.on_epoch("end", loop.epochs - 1, logs)
    except BaseException as error:
        quiet = [one for one in hooks.of(keras.callbacks.TerminateOnNaN) if not one.raise_error]
        if not (quiet and isinstance(error, NonFiniteError)):
            for callback in hooks.of(keras.callbacks.CSVLogger, keras.callbacks.TensorBoard):
                callback.on_train_end(logs)  # Closes their files.
            raise
        print(f"Terminating training. {error}")
    model.finalize_weights()
    for callback in hooks.all:
        callback.on_train_end(logs)
    return hooks.history
