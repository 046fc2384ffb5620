"""Callbacks that stock Keras lacks."""

import math
import os
from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from tfrl.envs.group import Env
from tfrl.envs.seeds import episode_seed
from tfrl.envs.source import Episode
from tfrl.models.encoder import leaf_specs
from tfrl.training.evaluation import Evaluation

Logs = dict[str, float]
_HISTOGRAM_ROWS = 32
_LATEST_EPISODES = 20
_SHOWN_LOGS = {"greedy": "val_mean_return", "success": "val_success_rate", "agreement": "val_action_agreement"}


class Trainee(Protocol):
    """What `fit` itself needs of the object that callbacks get as `model`."""

    stop_training: bool

    @property
    def steps(self) -> int: ...

    def backup_view(self) -> object: ...

    def finalize_weights(self) -> None: ...


def play_validation(model: Any, env: Env, steps: int, episodes: int, offset: int = 0, **options: Any) -> Evaluation:
    """On episodes that belong to the step `steps` alone, from number `offset` of them."""
    return model.evaluate(env, episodes, seed=episode_seed("validation", model.seed, steps) + offset, **options)


def figures_of(played: Evaluation) -> Logs:
    return {"mean_return": played.mean_return, **played.metrics}


def as_validation(figures: Logs) -> Logs:
    return {f"val_{name}": value for name, value in figures.items()}


class Validation(keras.callbacks.Callback):
    """Logs the greedy policy's figures after each epoch, as `val_mean_return` and so on. `others` hear of a test."""

    def __init__(
        self, env: Env, episodes: int, others: Sequence[keras.callbacks.Callback] = (), max_steps: int | None = None
    ) -> None:
        super().__init__()
        self._env, self._episodes, self._others, self._max_steps = env, episodes, others, max_steps

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        for callback in self._others:
            callback.on_test_begin({})
        played = play_validation(self.model, self._env, self.model.steps, self._episodes, max_steps=self._max_steps)
        logs.update(as_validation(figures_of(played)))
        for callback in self._others:
            callback.on_test_end(figures_of(played))


class ProgressBar(keras.callbacks.Callback):
    """What `fit(verbose=1)` shows. The training return is that of the latest episodes, so it appears with the first."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        total = self.params["last_step"]
        self._latest: deque[float] = deque(maxlen=_LATEST_EPISODES)
        self._shown: dict[str, str] = {}
        self._bar = tqdm(
            total=total if total < math.inf else None,
            initial=self.model.steps,
            unit="step",
            unit_scale=True,
            mininterval=0.5,
        )

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._show({label: logs.get(name, math.nan) for label, name in _SHOWN_LOGS.items()})

    def on_episode_end(self, episode: Episode) -> None:
        self._latest.append(episode.score)
        self._show({"return": sum(self._latest) / len(self._latest)})

    def _show(self, scores: Logs) -> None:
        for label, score in scores.items():
            if not math.isnan(score):
                self._shown[label] = f"{label}={score:.{4 if abs(score) < 9_999 else 6}g}"
        self._bar.set_postfix_str(", ".join(self._shown.values()), refresh=False)
        self._bar.update(self.model.steps - self._bar.n)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._bar.close()


class ScalarReport(keras.callbacks.Callback):
    """Writes each epoch's logs to TensorBoard under their own names, against environment steps."""

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        super().__init__()
        self._log_dir = os.fspath(log_dir)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._writer = tf.summary.create_file_writer(self._log_dir)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._write({name: value for name, value in logs.items() if not math.isnan(value)})
        self._writer.flush()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._writer.close()

    def _write(self, scalars: Logs) -> None:
        with self._writer.as_default(step=self.model.steps):
            for name, value in scalars.items():
                tf.summary.scalar(name, value)


class DetailedReport(ScalarReport):
    """Also writes the policy's graph, each episode's figures, and each epoch's layer activations."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        policy = self.model.policy
        with self._writer.as_default():
            serve = tf.function(policy.serve, autograph=False)
            tf.summary.graph(serve.get_concrete_function(leaf_specs(policy.encoder.layout.leaves)).graph)
        # Only a network that was built from an Input knows its layers' outputs.
        network, self._activations = policy.network, None
        if getattr(network, "inputs", None):
            outputs = {layer.name: layer.output for layer in network.layers if layer.weights}
            self._activations = keras.Model(network.inputs, outputs)

    def on_episode_end(self, episode: Episode) -> None:
        agent = self.model
        figures = {"score": episode.score, "steps": episode.length}
        figures |= {f"info/{key}": value for key, value in episode.info.items()}
        if hasattr(agent, "replay"):
            figures["replay_size"] = len(agent.replay)
        if not agent.actions.shape:
            counts = np.bincount(np.array(episode.actions) - agent.actions.offset, minlength=agent.actions.mask_size)
            figures |= {f"action_{index + agent.actions.offset}": count for index, count in enumerate(counts.tolist())}
        self._write({f"episode/{name}": value for name, value in figures.items()})

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._activations is not None:
            encoded = self.model.encoder.encode(self._stored_observations())
            if (recurrence := self.model.policy.recurrence) is not None:
                encoded = recurrence.step(encoded)[0]  # As if each began an episode.
            with self._writer.as_default(step=self.model.steps):
                for name, values in self._activations(keras.tree.flatten(encoded)).items():
                    tf.summary.histogram(f"activations/{name}", values)
        super().on_epoch_end(epoch, logs)

    def _stored_observations(self) -> list[tf.Tensor]:
        """A spread from the replay if there is one: after a whole episode, the current one is always the start."""
        agent = self.model
        if not (replay := getattr(agent, "replay", None)):
            return agent.encoder.compact([tf.constant(leaf) for leaf in agent.trainer.source.observed.leaves])
        rows = np.linspace(0, len(replay) - 1, _HISTOGRAM_ROWS, dtype=np.int32)
        return replay.gather(replay.tensors(), tf.constant(rows)).observations
