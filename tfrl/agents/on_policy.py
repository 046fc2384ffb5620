"""Agents that learn from what the current policy has just done."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.agent import Agent
from tfrl.compiled.block import Block, Inputs
from tfrl.envs.journal import LONGEST_EPISODE
from tfrl.envs.transitions import Transitions, link
from tfrl.errors import UsageError
from tfrl.math.returns import discounted_sums
from tfrl.models.encoder import leaf_specs
from tfrl.models.heads import stochastic_head
from tfrl.models.networks import AppendLogDeviation
from tfrl.replay.batch import Batch
from tfrl.replay.rollouts import RewardScaler, split_whole_episodes
from tfrl.saving import archive
from tfrl.settings import EpisodeSettings, RolloutSettings
from tfrl.training.exploration import PolicySampling


class OnPolicyAgent(Agent):
    """Gathers a batch, calls `prepare_batch` on it, then `train_step`. The `settings_class` says how.

    With `RolloutSettings`, a batch is `rollout_steps` from each environment, and `train_step` runs on shuffled
    minibatches for `epochs`. With `EpisodeSettings`, it is `batch_episodes` whole episodes, used once.
    """

    settings_class: type[Any] = RolloutSettings

    def __init__(
        self, observation_space: Any, action_space: Any, *, actor: keras.Model | None = None, **settings: Any
    ) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.head = stochastic_head(self.actions, self.settings.distribution)
        last = AppendLogDeviation() if self.actions.continuous else None
        self.actor = self.make_network(self.head.noise_size, actor, name="actor", last=last)
        if actor is None:
            # A policy that starts out near uniform explores evenly (Andrychowicz et al., 2021).
            kernel = [layer for layer in self.actor.layers if isinstance(layer, keras.layers.Dense)][-1].kernel
            kernel.assign(kernel * 0.01)
        self.policy = self.make_policy(self.actor, self.head)
        self.exploration = PolicySampling(self.head)
        self._whole_episodes = isinstance(self.settings, EpisodeSettings)
        self._waiting = 0  # Episodes or transitions gathered towards the next batch.
        self._scaler = RewardScaler(self.settings.gamma)

    def action_distribution(self, batch: Batch, training: bool = False) -> Any:
        """The policy's TensorFlow Probability distribution at `batch.observations`, masks applied."""
        return self.head.distribution(self.actor(batch.observations, training=training), batch.action_masks)

    def compute_targets(self, batch: Batch) -> tf.Tensor:
        """Each row's return. By default the discounted rewards that the batch holds, with no bootstrap."""
        return discounted_sums(batch.rewards, batch.discounts, batch.following)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Runs once on the whole batch, before any update, to fill in what `train_step` needs."""
        return batch._replace(returns=self.compute_targets(batch))

    def _rows(self) -> int | None:
        return None if self._whole_episodes else self.settings.rollout_steps * self.trainer.num_envs

    def _rows_until_due(self, new: Transitions) -> float:
        if not self._whole_episodes:
            needed = self.settings.rollout_steps * self.trainer.num_envs - self._waiting
            self._waiting += len(new.envs)
            return max(needed, 0)
        if not len(endings := new.ended.nonzero()[0]):
            if len(self.trainer.pending) > LONGEST_EPISODE * self.settings.batch_episodes:
                raise UsageError(
                    f"This agent learns from whole episodes, and these take over {LONGEST_EPISODE:,} steps. "
                    "Wrap the environment in gymnasium.wrappers.TimeLimit, or use PPO."
                )
            return math.inf
        needed = self.settings.batch_episodes - self._waiting
        self._waiting += len(endings)
        return endings[needed - 1] + 1 if len(endings) >= needed else math.inf

    def _learn(self, gathered: Transitions) -> None:
        trainer, self._waiting = self.trainer, 0
        if rows := self._rows():
            gathered = gathered.select(slice(-rows, None))  # There are more only after a change of environments.
        else:
            gathered, unfinished = split_whole_episodes(gathered)
            trainer.pending = [unfinished]
        new = trainer.prepare(gathered)
        following = np.arange(len(new.envs), dtype=np.int32)
        previous = np.array(link(new, {}))
        following[previous[previous >= 0]] = np.flatnonzero(previous >= 0)
        rewards = self._scaler.scale(new) if self.settings.normalize_rewards else new.rewards
        discounts = self.settings.gamma * ~new.terminated
        arrays = [
            np.array([trainer.steps, trainer.learner.updates]),
            new.actions,
            np.float32(rewards),
            np.float32(discounts),
            following,
        ]
        for observed in (new.before, new.after):
            arrays += observed.leaves
            if trainer.masked:
                arrays.append(
                    np.ones((len(following), self.actions.mask_size), bool)
                    if observed.masks is None
                    else observed.masks
                )
        updates = 1
        if rows:
            updates, size = self._minibatches(rows)
            shuffled = trainer.random.permuted(
                np.tile(np.arange(rows, dtype=np.int32), (self.settings.epochs, 1)), axis=1
            )
            arrays.append(shuffled[:, : rows - rows % size].reshape(updates, size))
        trainer.learner.run_block(list(map(tf.constant, arrays)), updates)
        # Afterwards, so that learning sees observations as acting did.
        trainer.normalizer.update(new.before.leaves)

    def _minibatches(self, rows: int) -> tuple[int, int]:
        """How many there are in all epochs, and their size."""
        size = min(self.settings.batch_size, rows)
        return self.settings.epochs * (rows // size), size

    def _make_block(self) -> Block:
        rows = self._rows()
        specs = {
            "counts": tf.TensorSpec([2], tf.int64),
            "actions": tf.TensorSpec([rows, *self.actions.shape], self.actions.dtype),
            "rewards": tf.TensorSpec([rows]),
            "discounts": tf.TensorSpec([rows]),
            "following": tf.TensorSpec([rows], tf.int32),
        }
        for side in ("before", "after"):
            for index, spec in enumerate(leaf_specs(self.encoder.stored.leaves, rows)):
                specs[f"{side}_{index}"] = tf.TensorSpec(spec.shape, spec.dtype)
            if self.trainer.masked:
                specs[f"{side}_masks"] = tf.TensorSpec([rows, self.actions.mask_size], tf.bool)
        if rows:
            specs["minibatches"] = tf.TensorSpec(self._minibatches(rows), tf.int32)
        return self._compile(self._run_updates, self.train_step, specs)

    def _run_updates(self, inputs: Inputs, block: Block) -> tf.Tensor:
        def encoded(side: str) -> Any:
            return self.encoder.encode([inputs[f"{side}_{i}"] for i in range(len(self.encoder.stored.leaves))])

        steps, updates = tf.unstack(inputs["counts"])
        start = self.clock.step
        self.clock.set(start, steps, updates + 1)
        batch = Batch(
            encoded("before"),
            inputs["actions"],
            inputs["rewards"],
            encoded("after"),
            inputs["discounts"],
            tf.ones_like(inputs["rewards"]),
            inputs.get("before_masks"),
            inputs.get("after_masks"),
            inputs["following"],
        )
        batch = block.convert(self.prepare_batch)(batch)
        if self._whole_episodes:
            return block.step(batch)

        def update(index: tf.Tensor) -> tf.Tensor:
            self.clock.set(tf.where(index > 0, steps, start), steps, updates + index + 1)
            rows = tf.gather(inputs["minibatches"], index)
            shuffled = batch._replace(following=None)
            return block.step(
                tf.nest.map_structure(lambda field: None if field is None else tf.gather(field, rows), shuffled)
            )

        return block.repeat(inputs["minibatches"].shape[0], update)

    def _get_state(self) -> dict[str, Any]:
        return {**super()._get_state(), "scaler": self._scaler.get_state()}

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._scaler.set_state(archive.loaded(state["scaler"]))
