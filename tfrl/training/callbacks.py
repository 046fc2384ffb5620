"""Callbacks that stock Keras lacks."""

import math
import os
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from tfrl.envs.collector import Episode
from tfrl.models.encoder import leaf_specs

_HISTOGRAM_ROWS = 32


class ProgressBar(keras.callbacks.Callback):
    """What `fit(verbose=1)` shows."""

    def on_train_begin(self, logs: Any = None) -> None:
        total = self.params["last_step"]
        self._bar = tqdm(
            total=total if total < math.inf else None,
            initial=self.model.steps,
            unit="step",
            unit_scale=True,
            mininterval=0.5,
        )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        scores = {
            label: logs.get(key, math.nan) for label, key in (("return", "mean_return"), ("greedy", "val_mean_return"))
        }
        self._bar.set_postfix(
            {label: f"{score:.1f}" for label, score in scores.items() if not math.isnan(score)}, refresh=False
        )
        self._bar.update(self.model.steps - self._bar.n)

    def on_episode_end(self, episode: Episode) -> None:
        self._bar.update(self.model.steps - self._bar.n)

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()


class ScalarReport(keras.callbacks.Callback):
    """Writes each epoch's logs to TensorBoard under their own names, against environment steps."""

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        super().__init__()
        self._log_dir = os.fspath(log_dir)

    def on_train_begin(self, logs: Any = None) -> None:
        self._writer = tf.summary.create_file_writer(self._log_dir)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._write({name: value for name, value in logs.items() if not math.isnan(value)})
        self._writer.flush()

    def on_train_end(self, logs: Any = None) -> None:
        self._writer.close()

    def _write(self, scalars: dict[str, Any]) -> None:
        with self._writer.as_default(step=self.model.steps):
            for name, value in scalars.items():
                tf.summary.scalar(name, value)


class DetailedReport(ScalarReport):
    """Also writes the policy's graph, each episode's figures, and each epoch's layer activations."""

    def on_train_begin(self, logs: Any = None) -> None:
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
        if hasattr(agent, "replay"):
            figures["replay_size"] = len(agent.replay)
        if not agent.actions.shape:
            counts = np.bincount(np.array(episode.actions) - agent.actions.offset, minlength=agent.actions.mask_size)
            figures |= {f"action_{index + agent.actions.offset}": count for index, count in enumerate(counts)}
        self._write({f"episode/{name}": value for name, value in figures.items()})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._activations is not None:
            encoded = self.model.encoder.encode(self._stored_observations())
            with self._writer.as_default(step=self.model.steps):
                for name, values in self._activations(keras.tree.flatten(encoded)).items():
                    tf.summary.histogram(f"activations/{name}", values)
        super().on_epoch_end(epoch, logs)

    def _stored_observations(self) -> list[tf.Tensor]:
        """A spread from the replay if there is one: after a whole episode, the current one is always the start."""
        agent = self.model
        if not (replay := getattr(agent, "replay", None)):
            return agent.encoder.compact([tf.constant(leaf) for leaf in agent.trainer.collector.observed.leaves])
        rows = np.linspace(0, len(replay) - 1, _HISTOGRAM_ROWS, dtype=np.int32)
        return replay.gather(replay.tensors(), tf.constant(rows), agent.gamma, 1).observations
