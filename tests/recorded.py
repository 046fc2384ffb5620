"""Seeded runs that 0.1.1 made: tests/fixtures/format-1/agents holds a mid-episode checkpoint of each, and its end."""

import gymnasium
import numpy as np
from gymnasium import spaces
from probes import Wander

import tfrl

PAUSE, END = 101, 230
BOX = spaces.Box(-1, 3, (2,), np.float32)
IMAGES = spaces.Box(0, 255, (2, 6, 6), np.uint8)
REPLAY = {"learning_starts": 16, "train_every": 8, "batch_size": 16, "replay_capacity": 90}
FALLING = tfrl.Linear(0.01, 0.001, 200)

# The algorithm, how many environments, Wander's arguments, and the settings.
RUNS = {
    "dqn-masks": ("DQN", 3, {"masked": True}, {**REPLAY, "prioritized": True, "epsilon": tfrl.Linear(1, 0.1, 150)}),
    "dqn-images": ("DQN", 2, {"observation_space": IMAGES}, {**REPLAY, "conv_layers": [[2, 3, 1]], "epsilon": 0.2}),
    "ddpg": ("DDPG", 1, {"action_space": BOX}, {**REPLAY, "noise": "ou", "normalize_observations": True}),
    "td3": ("TD3", 3, {"action_space": BOX}, {**REPLAY, "prioritized": True, "learning_rate": FALLING}),
    "sac": ("SAC", 2, {"action_space": BOX}, {**REPLAY, "normalize_observations": True}),
    "reinforce": ("REINFORCE", 3, {"masked": True}, {"batch_episodes": 4, "normalize_rewards": True}),
    "ppo": (
        "PPO",
        3,
        {"observation_space": spaces.Dict(a=BOX, b=spaces.Discrete(3)), "action_space": BOX},
        {"rollout_steps": 12, "batch_size": 12, "epochs": 2, "normalize_observations": True, "normalize_rewards": True},
    ),
}


def environment(run):
    _, count, arguments, _ = RUNS[run]
    return gymnasium.vector.SyncVectorEnv([lambda: Wander(**arguments)] * count) if count > 1 else Wander(**arguments)


def new_agent(run, **more):
    name, _, arguments, settings = RUNS[run]
    env = Wander(**arguments)
    return getattr(tfrl, name)(
        env.observation_space, env.action_space, **{"seed": 0, "hidden_units": (8,)} | settings | more
    )
