"""Tasks that no default was tuned on: tfrl's defaults beside Stable-Baselines3's, for the same wall time.

Each library gets one core, and they run together. A score is the last policy's greedy mean over fresh episodes.
Both virtual environments need: pip install minigrid highway-env 'gymnasium[box2d,mujoco]'
"""

import importlib
import os
import subprocess
import sys
import time
from typing import NamedTuple

import gymnasium
import numpy as np
import peers
from gymnasium import spaces


class Warehouse(gymnasium.Env):
    """Order stock that arrives two days later, for a demand of thousands that follows the week."""

    observation_space = spaces.Box(0, np.inf, (4,), np.float32)
    action_space = spaces.Box(0, 10_000, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.ordered, self.day = 4_000.0, [2_000.0, 2_000.0], int(self.np_random.integers(7))
        return self.observe(), {}

    def step(self, action):
        self.stock += self.ordered.pop(0)
        self.ordered.append(float(action[0]))
        sold = min(self.stock, self.np_random.gamma(25, (3_500 if self.day % 7 > 4 else 1_500) / 25))
        self.stock, self.day = self.stock - sold, self.day + 1
        return self.observe(), 12 * sold - 7 * self.ordered[-1] - 0.5 * self.stock, False, False, {}

    def observe(self):
        return np.float32([self.stock, *self.ordered, self.day % 7])


gymnasium.register("Warehouse-v0", Warehouse, max_episode_steps=90)


class Task(NamedTuple):
    algorithm: str
    env: str
    seconds: int
    episodes: int = 20


TASKS = [
    Task("SAC", "Warehouse-v0", 30),
    Task("PPO", "minigrid:MiniGrid-Empty-8x8-v0", 40),
    Task("PPO", "minigrid:MiniGrid-DoorKey-5x5-v0", 60),
    Task("DQN", "highway_env:highway-fast-v0", 80, 10),
    Task("SAC", "BipedalWalker-v3", 90, 10),
    Task("PPO", "Swimmer-v5", 40, 10),
    Task("TD3", "InvertedDoublePendulum-v5", 40, 10),
]


def make(task):
    env = gymnasium.make(task.env)
    return importlib.import_module("minigrid.wrappers").ImgObsWrapper(env) if "MiniGrid" in task.env else env


def with_tfrl(task, env):
    import tfrl

    kind = getattr(tfrl, task.algorithm)
    end, agent = time.time() + task.seconds, kind(env.observation_space, env.action_space, seed=0)
    while time.time() < end:
        agent.fit(env, 64, verbose=0)
    return agent.steps, agent.act


def with_sb3(task, env):
    kind = getattr(importlib.import_module("stable_baselines3"), task.algorithm)
    end, model = time.time() + task.seconds, kind("MlpPolicy", env, seed=0, device="cpu")

    def keep_going(*_):
        # DQN's exploration follows the share of the total that has passed, which here is a share of the time.
        model._total_timesteps = model.num_timesteps * task.seconds / max(1e-3, task.seconds - end + time.time())
        return time.time() < end

    model.learn(10**9, keep_going)
    return model.num_timesteps, lambda observation: model.predict(observation, deterministic=True)[0]


def score(task, act):
    env, total = make(task), 0.0
    for seed in range(10**6, 10**6 + task.episodes):
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + reward, terminated or truncated
    return total / task.episodes


def main():
    print("| task | seconds | tfrl (steps) | Stable-Baselines3 (steps) |\n|---|---|---|---|")
    for index, task in enumerate(TASKS):
        commands = [sys.executable, __file__, "with_tfrl", "0"], [peers.python(), __file__, "with_sb3", "1"]
        sides = [subprocess.Popen([*command, str(index)], stdout=subprocess.PIPE, text=True) for command in commands]
        cells = [(side.communicate()[0].splitlines() or ["failed"])[-1] for side in sides]
        print(f"| {task.algorithm} on {task.env.split(':')[-1]} | {task.seconds} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[int(sys.argv[2])]])
        task = TASKS[int(sys.argv[3])]
        steps, act = globals()[sys.argv[1]](task, make(task))
        print(f"{score(task, act):,.2f} ({steps:,})")
