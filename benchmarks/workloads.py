"""The work that each library is given."""

import time
from typing import NamedTuple

import gymnasium
import numpy as np


class Workload(NamedTuple):
    algorithm: str
    env: str
    hidden: tuple[int, ...]
    batch: int
    steps: int  # Between blocks; for PPO, in each environment.
    updates: int  # In a block; for PPO, epochs.
    target: float  # Times the faster peer.
    envs: int = 1
    peers: tuple[str, ...] = ("SB3", "SBX")
    memory: int | None = None  # An LSTM's width.


THROUGHPUT = {
    "dqn-step": Workload("DQN", "CartPole-v1", (64, 64), 32, 1, 1, 4),
    "dqn-block": Workload("DQN", "CartPole-v1", (64, 64), 32, 32, 32, 5),
    "dqn-wide": Workload("DQN", "CartPole-v1", (256, 256), 64, 256, 128, 2),
    "ddpg-step": Workload("DDPG", "Pendulum-v1", (64, 64), 64, 1, 1, 2),
    "ddpg-block": Workload("DDPG", "Pendulum-v1", (64, 64), 64, 32, 32, 3),
    "ddpg-wide": Workload("DDPG", "HalfCheetah-v5", (256, 256), 256, 32, 32, 1.5),
    "td3-block": Workload("TD3", "Pendulum-v1", (64, 64), 64, 32, 32, 2.5),
    "sac-block": Workload("SAC", "Pendulum-v1", (64, 64), 64, 32, 32, 2.5),
    "ppo": Workload("PPO", "CartPole-v1", (64, 64), 256, 128, 4, 5, envs=8),
    "atari": Workload("DQN", "ALE/MsPacman-v5", (512,), 32, 4, 1, 2),
    "slow-simulator": Workload("DDPG", "SlowPendulum-v0", (256, 256), 128, 32, 32, 2),
    "ppo-64": Workload("PPO", "CartPole-v1", (64, 64), 2_048, 128, 4, 1.25, envs=64, peers=("rejax",)),
    "ppo-1024": Workload("PPO", "CartPole-v1", (64, 64), 8_192, 32, 4, 2, envs=1_024, peers=("rejax",)),
    "ppo-lstm": Workload("PPO", "CartPole-v1", (64, 64), 256, 128, 4, 8, envs=8, peers=("sb3-contrib",), memory=64),
    "iql": Workload("IQL", "Hopper-v5", (256, 256), 256, 1, 1, 5, peers=("d3rlpy",)),
}
LEARNING_STARTS = 64
REPLAY_CAPACITY = 20_000
TARGET_UPDATE_EVERY = 1_000
LOGGED_ROWS = 100_000


def logs(seed):
    """Random rows of Hopper's sizes: observations, actions, rewards, and where episodes terminate."""
    random = np.random.default_rng(seed)
    columns = (random.uniform(-1, 1, (LOGGED_ROWS, *shape)).astype(np.float32) for shape in ([11], [3], []))
    return *columns, np.arange(LOGGED_ROWS) % 1_000 == 999


class Task(NamedTuple):
    algorithm: str
    env: str
    score: float
    every: int  # Steps between evaluations.
    target: float


MOST_STEPS = 1_000_000
SOLVE = {
    "hopper": Task("SAC", "Hopper-v5", 3_000, 5_000, 10),
    "walker": Task("SAC", "Walker2d-v5", 4_000, 5_000, 10),
    "cheetah": Task("SAC", "HalfCheetah-v5", 8_000, 10_000, 3),
    "lander": Task("DQN", "LunarLander-v3", 240, 5_000, 3),
}


class Slow(gymnasium.Wrapper):
    """Each step computes for a millisecond, in Python, as a simulator of one's own would."""

    def step(self, action):
        end = time.perf_counter() + 1e-3
        result = self.env.step(action)
        while time.perf_counter() < end:
            pass
        return result


gymnasium.register("SlowPendulum-v0", lambda: Slow(gymnasium.make("Pendulum-v1")))
