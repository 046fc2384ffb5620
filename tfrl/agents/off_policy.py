"""Agents that learn from replay."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.agent import Agent
from tfrl.compiled.block import Block, Inputs
from tfrl.envs.transitions import Transitions
from tfrl.errors import UsageError
from tfrl.models.targets import TargetNetwork
from tfrl.replay.batch import Batch
from tfrl.replay.buffer import ReplayBuffer
from tfrl.replay.priorities import Priorities
from tfrl.replay.shared import Shared
from tfrl.saving.tracking import components
from tfrl.settings import OffPolicySettings


class OffPolicyAgent(Agent):
    """Every `train_every` steps: store what is new, then `gradient_steps` times sample a batch, call
    `train_step` and call `update_targets`."""

    settings_class = OffPolicySettings
    settings: OffPolicySettings

    def __init__(self, observation_space: Any, action_space: Any, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        config = self.settings
        self.replay = ReplayBuffer(self.encoder.stored.leaves, self.actions, config.replay_capacity)
        self.priorities = None
        if config.prioritized:
            self.priorities = Priorities(config.replay_capacity, config.priority_exponent, config.importance_exponent)
        self._random_steps = config.learning_starts if self.actions.continuous and self.actions.bounded else 0
        self._draws = Shared((config.gradient_steps or config.train_every, config.batch_size), np.float64)
        self._counts = Shared((3,), np.int64)
        self._tensors = list(self._inputs().values())

    def update_targets(self) -> None:
        """Runs after each `train_step`. Moves every `TargetNetwork` attribute by `tau`."""
        for _, member in components(self):
            if isinstance(member, TargetNetwork):
                member.update(self.settings.tau)

    def compute_errors(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """TD errors, [batch] or [batch, critics]. Prioritized replay samples by their size."""
        raise UsageError(f"prioritized=True needs {type(self).__name__} to define compute_errors(batch).")

    def _rows_until_due(self, new: Transitions) -> float:
        return self.settings.train_every - self.trainer.steps % self.settings.train_every

    def _learn(self, gathered: Transitions) -> None:
        trainer = self.trainer
        stored = trainer.prepare(gathered)
        self.replay.append(stored)
        trainer.normalizer.update(stored.before.leaves)
        if trainer.steps > self.settings.learning_starts:
            trainer.random.random(out=self._draws.array)
            self._counts.array[:] = trainer.steps, trainer.learner.updates, self.replay.count
            trainer.learner.run_block(self._tensors, len(self._draws.array), may_overlap=self.settings.overlap_updates)

    def _keep_masks(self) -> None:
        self.replay.keep_masks()
        self._tensors = list(self._inputs().values())

    def _inputs(self) -> Inputs:
        return {"draws": self._draws.tensor, "counts": self._counts.tensor, **self.replay.tensors()}

    def _make_block(self) -> Block:
        specs = {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in self._inputs().items()}
        return self._compile(self._run_updates, self._step, specs)

    def _encoded(self, batch: Batch) -> Batch:
        encode = self.encoder.encode
        return batch._replace(
            observations=encode(batch.observations), next_observations=encode(batch.next_observations)
        )

    def _step(self, batch: Batch) -> dict[str, Any]:
        logs = self.train_step(self._encoded(batch))
        self.update_targets()
        return logs

    def _run_updates(self, inputs: Inputs, block: Block) -> tf.Tensor:
        config, priorities, count = self.settings, self.priorities, len(self._draws.array)
        steps, updates, stored = tf.unstack(inputs["counts"])
        start = steps - config.train_every
        size = tf.cast(tf.minimum(stored, config.replay_capacity), tf.float64)
        if priorities:
            unranked = tf.where(updates > 0, config.train_every, config.replay_capacity)
            priorities.add(tf.maximum(stored - tf.cast(unranked, tf.int64), 0), stored)

        def update(index: tf.Tensor) -> tf.Tensor:
            previous, step = (start + position * config.train_every // count for position in (index, index + 1))
            self.clock.set(previous, step, updates + index + 1)
            draws = tf.gather(inputs["draws"], index)
            rows, weights = priorities.sample(draws) if priorities else (tf.cast(draws * size, tf.int32), None)
            batch = self.replay.gather(inputs, rows, config.gamma, config.n_step)
            if not priorities:
                return block.step(batch)
            errors = tf.reshape(
                tf.abs(block.convert(self.compute_errors)(self._encoded(batch))), [config.batch_size, -1]
            )
            priorities.update(rows, tf.reduce_mean(errors, axis=1))
            return block.step(batch._replace(weights=weights))

        return block.repeat(count, update)

    def _get_state(self) -> dict[str, Any]:
        return {**super()._get_state(), "replay": self.replay.get_state()}

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self.replay.set_state(state["replay"])
