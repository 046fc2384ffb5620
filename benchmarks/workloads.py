"""The work that each library is given."""

from typing import NamedTuple


class Workload(NamedTuple):
    algorithm: str
    env: str
    hidden: tuple[int, ...]
    batch: int
    steps: int  # Between blocks; for PPO, in each environment.
    updates: int  # In a block; for PPO, epochs.
    target: float  # Times the faster peer.
    envs: int = 1


THROUGHPUT = {
    "dqn-step": Workload("DQN", "CartPole-v1", (64, 64), 32, 1, 1, 4),
    "dqn-block": Workload("DQN", "CartPole-v1", (64, 64), 32, 32, 32, 4),
    "dqn-wide": Workload("DQN", "CartPole-v1", (256, 256), 64, 256, 128, 2),
    "ddpg-step": Workload("DDPG", "Pendulum-v1", (64, 64), 64, 1, 1, 2),
    "ddpg-block": Workload("DDPG", "Pendulum-v1", (64, 64), 64, 32, 32, 2.5),
    "ddpg-wide": Workload("DDPG", "HalfCheetah-v5", (256, 256), 256, 32, 32, 1.5),
    "td3-block": Workload("TD3", "Pendulum-v1", (64, 64), 64, 32, 32, 2),
    "sac-block": Workload("SAC", "Pendulum-v1", (64, 64), 64, 32, 32, 2),
    "ppo": Workload("PPO", "CartPole-v1", (64, 64), 256, 128, 4, 4, envs=8),
    "atari": Workload("DQN", "ALE/MsPacman-v5", (512,), 32, 4, 1, 1.6),
}
LEARNING_STARTS = 64
REPLAY_CAPACITY = 20_000
TARGET_UPDATE_EVERY = 1_000


class Task(NamedTuple):
    algorithm: str
    env: str
    score: float
    budget: int
    target: float


SOLVE = {
    "dqn-solve": Task("DQN", "CartPole-v1", 475, 50_000, 4),
    "ddpg-solve": Task("DDPG", "Pendulum-v1", -200, 20_000, 5),
}
EVALUATE_EVERY = 1_024
