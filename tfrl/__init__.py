"""Deep reinforcement learning for TensorFlow 2 and Keras 3.

Names load on first use, so `import tfrl` does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.5.1"

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent, load
    from tfrl.agents.bc import BC
    from tfrl.agents.ddpg import DDPG
    from tfrl.agents.dqn import DQN
    from tfrl.agents.iql import IQL
    from tfrl.agents.off_policy import OffPolicyAgent
    from tfrl.agents.offline import OfflineAgent
    from tfrl.agents.on_policy import OnPolicyAgent
    from tfrl.agents.ppo import PPO
    from tfrl.agents.reinforce import REINFORCE
    from tfrl.agents.sac import SAC
    from tfrl.agents.td3 import TD3
    from tfrl.datasets.dataset import Dataset
    from tfrl.datasets.read import read_dataset
    from tfrl.envs.make import make_env
    from tfrl.errors import CheckpointError, NonFiniteError, TfrlError, UsageError
    from tfrl.math.schedules import Linear
    from tfrl.memory.batch import Batch
    from tfrl.models.policy import Policy
    from tfrl.saving.exported import ExportedPolicy
    from tfrl.saving.sources import network_settings

_HOMES = {
    "Agent": "agents.agent",
    "load": "agents.agent",
    "OffPolicyAgent": "agents.off_policy",
    "OnPolicyAgent": "agents.on_policy",
    "OfflineAgent": "agents.offline",
    "BC": "agents.bc",
    "IQL": "agents.iql",
    "Dataset": "datasets.dataset",
    "read_dataset": "datasets.read",
    "network_settings": "saving.sources",
    "DDPG": "agents.ddpg",
    "DQN": "agents.dqn",
    "PPO": "agents.ppo",
    "REINFORCE": "agents.reinforce",
    "SAC": "agents.sac",
    "TD3": "agents.td3",
    "Batch": "memory.batch",
    "ExportedPolicy": "saving.exported",
    "Policy": "models.policy",
    "Linear": "math.schedules",
    "make_env": "envs.make",
    "CheckpointError": "errors",
    "NonFiniteError": "errors",
    "TfrlError": "errors",
    "UsageError": "errors",
}
__all__ = [
    "BC", "DDPG", "DQN", "IQL", "PPO", "REINFORCE", "SAC", "TD3", "Agent", "Batch", "CheckpointError", "Dataset",
    "ExportedPolicy", "Linear", "NonFiniteError", "OffPolicyAgent", "OfflineAgent", "OnPolicyAgent", "Policy",
    "TfrlError", "UsageError", "load", "make_env", "network_settings", "read_dataset",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfrl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
