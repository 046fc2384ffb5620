"""Agents that learn from replay."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import tensorflow as tf

from tfrl.agents.agent import Agent
from tfrl.datasets.dataset import Dataset
from tfrl.errors import UsageError
from tfrl.memory.batch import Batch
from tfrl.memory.hindsight import Hindsight
from tfrl.memory.replay import Replay
from tfrl.models.heads import Greedy
from tfrl.models.targets import TargetNetwork
from tfrl.saving.tracking import components
from tfrl.settings import OffPolicySettings


class StoredAgent(Agent):
    """What learning from a replay and from a dataset share: `train_step`, and then `update_targets`."""

    def update_targets(self) -> None:
        """Runs after each `train_step`. Moves every `TargetNetwork` attribute by `tau`."""
        for _, member in components(self):
            if isinstance(member, TargetNetwork):
                member.update(self.settings.tau)

    def compute_errors(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """TD errors, [batch] or [batch, critics]. Prioritized replay samples by their size."""
        raise UsageError(f"prioritized=True needs {type(self).__name__} to define compute_errors(batch).")

    def _for_hooks(self, batch: Batch) -> Batch:
        head = self.policy.head
        if isinstance(head, Greedy):
            masks = {name: head.legal(getattr(batch, name)) for name in ("action_masks", "next_action_masks")}
            batch = batch._replace(actions=head.indices(batch.actions), **masks)
        return self._encoded(batch)

    def _assess_drawn(self, batch: Batch) -> tf.Tensor:
        return self.compute_errors(self._for_hooks(batch)) / self.value_scale

    def _update_on_drawn(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        logs = self._with_hook_logs(self.train_step, self._for_hooks(batch))
        self.update_targets()
        return logs


class OffPolicyAgent(StoredAgent):
    """Every `train_every` steps: store what is new, then `gradient_steps` times sample a batch, call
    `train_step` and call `update_targets`."""

    settings_class = OffPolicySettings
    settings: OffPolicySettings

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.replay = self._memory = (Hindsight if self.settings.hindsight else Replay)(
            self._memory_layout, self.settings
        )
        self.priorities = self.replay.priorities

    def _use_demonstrations(self, demonstrations: Dataset | None) -> None:
        self.replay.show(demonstrations)
