"""Agents that learn from a dataset, with no environment."""

from collections.abc import Sequence
from typing import Any, NoReturn

import gymnasium
import keras
import tensorflow as tf

from tfrl.agents.off_policy import StoredAgent
from tfrl.datasets.dataset import Dataset
from tfrl.envs.describe import describe_env
from tfrl.envs.group import Env
from tfrl.envs.standstill import Standstill
from tfrl.errors import UsageError
from tfrl.fields import COUNT, NATURAL, checked
from tfrl.memory.batch import Batch
from tfrl.memory.logged import Logged
from tfrl.models.heads import Deterministic, StochasticHead, stochastic_head
from tfrl.models.networks import AppendLogDeviation
from tfrl.settings import OfflineSettings
from tfrl.spaces.rows import Room
from tfrl.training import epochs
from tfrl.training.exploration import GaussianNoise, PolicySampling

_COMPARED_BYTES = 2**22  # Of the rows that `compare` looks at.


class OfflineAgent(StoredAgent):
    """Calls `train_step` and `update_targets` on batches of a dataset. `steps` counts those updates.

    Args:
        actor: maps encoded observations to logits, or for a bounded Box to actions in [-1, 1].
    """

    settings_class: type[Any] = OfflineSettings
    bootstraps = True  # Whether next observations are learned from.
    _source_class = Standstill
    _memory: Logged

    def __init__(
        self,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        *,
        actor: keras.Model | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        if self.actions.parts:
            raise UsageError(f"A dataset cannot hold the actions {action_space}. Join them into one array.")
        if self.actions.continuous and self.actions.bounded:
            self.head: Any = Deterministic(self.actions)
            last, self.exploration = keras.layers.Activation("tanh"), GaussianNoise(0.1)
        else:
            self.head = stochastic_head(self.actions)
            last = AppendLogDeviation() if self.actions.continuous else None
            self.exploration = PolicySampling(self.head)
        self.actor = self.make_network(self.head.noise_size, actor, name="actor", last=last, values=False)
        self._shared_by_hooks.teacher = self.actor
        self.policy = self.make_policy(self.actor, self.head)
        self._memory, self._held_out = (Logged(self._memory_layout, self.settings, self.bootstraps) for _ in range(2))

    def compute_imitation_errors(self, batch: Batch) -> tf.Tensor:
        """How far the policy is from each logged action, [batch]: a squared distance, or else a log-loss."""
        outputs = self.actor(batch.observations, training=True)
        if isinstance(self.head, StochasticHead):
            return -self.head.distribution(outputs, batch.action_masks).log_prob(batch.actions)
        return tf.reduce_sum(tf.square(outputs - batch.actions), 1)

    def compute_comparison(self, batch: Batch) -> dict[str, tf.Tensor]:
        """The figures of `compare`."""
        actions = self.head.choose(self.actor(batch.observations, training=False), batch.action_masks)
        if not self.actions.continuous:
            return {"action_agreement": tf.cast(tf.equal(actions, batch.actions), tf.float32)}
        missed = tf.reduce_sum(tf.reduce_mean(tf.square(actions - batch.actions), 0))
        return {"action_agreement": 1 - missed / (tf.reduce_sum(tf.math.reduce_variance(batch.actions, 0)) + 1e-12)}

    def compare(self, dataset: Dataset) -> dict[str, float]:
        """What can be known from logs alone, which is never a return. Hold `dataset` out of training.

        `action_agreement` is the share of discrete actions that the policy would take too, or for a Box the share
        of their variance that it explains. A policy that improves on the logs agrees less.
        """
        self._held_out.load(dataset, counting=False)
        figures = self.compute_comparison(self._encoded(self._held_out.spread(_COMPARED_BYTES)))
        return {name: float(tf.reduce_mean(value)) for name, value in figures.items()}

    def fit(  # type: ignore[override]
        self,
        dataset: Dataset,
        steps: int,
        *,
        validation_data: Dataset | None = None,
        validation_env: Env | None = None,
        validation_episodes: int = 5,
        epoch_steps: int = 1_000,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int = 1,
    ) -> keras.callbacks.History:
        """Makes `steps` more updates. A checkpoint does not hold the dataset, so pass it to each call.

        Args:
            validation_data: `compare`d after each epoch, as `val_action_agreement` and so on.
            validation_env: only scores the policy, as `val_mean_return`.
        """
        self.require_own_process()
        length, epoch = Room(checked("steps", steps, NATURAL)), Room(checked("epoch_steps", epoch_steps, COUNT))
        self.env_info = self.env_info | {"from_logs": True}
        callbacks = self._fit_callbacks(callbacks, validation_env, validation_episodes, verbose)
        self._memory.load(dataset, counting=True)
        if validation_data is not None:
            self._held_out.load(validation_data, counting=False)

            def validate(epoch: int, logs: dict[str, float]) -> None:
                logs |= {f"val_{name}": value for name, value in self.compare(validation_data).items()}

            callbacks.insert(0, keras.callbacks.LambdaCallback(on_epoch_end=validate))
        task = {} if validation_env is None else describe_env(validation_env)
        self.env_info = self.env_info | task | ({"columns": dataset.columns} if dataset.columns else {})
        self.stop_training = False
        self.trainer.attach(dataset)  # type: ignore[arg-type]
        return epochs.fit(self.trainer, self, length, epoch, callbacks, verbose)

    def observe(self, *transition: Any, **masks: Any) -> NoReturn:  # type: ignore[override]
        raise UsageError(f"{type(self).__name__} learns from a dataset. To go on online, see load_weights.")
