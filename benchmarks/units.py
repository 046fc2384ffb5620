"""The default agents on the same task in three sets of units. Name agents to run only those."""

import sys

import gymnasium
import keras
import numpy as np
from gymnasium import spaces, wrappers

import tfrl

TASKS = {
    "DQN": ("CartPole-v1", 10_000),
    "PPO": ("CartPole-v1", 24_000),
    "REINFORCE": ("CartPole-v1", 40_000),
    **dict.fromkeys(("DDPG", "TD3", "SAC"), ("Pendulum-v1", 6_000)),
}
# The observations' scale and offset, the rewards' scale, and the actions' range.
UNITS = {"as it is": None, "large": (1_000, 5_000, 30_000, (2e4, 9e4)), "small": (1e-5, -3e-4, 1e-4, (-3e-5, -1e-5))}


def make(env_id, units):
    env = gymnasium.make(env_id)
    if units is None:
        return env
    scale, offset, pay, bounds = units
    spread = np.linspace(1, 7, env.observation_space.shape[0], dtype=np.float32)  # Each reading has its own unit.
    space = spaces.Box(-np.inf, np.inf, spread.shape)
    env = wrappers.TransformObservation(env, lambda seen: (seen * scale + offset) * spread, space)
    env = wrappers.TransformReward(env, lambda reward: reward * pay)
    return wrappers.RescaleAction(env, *map(np.float32, bounds)) if env.action_space.shape else env


def score(name, units, seed):
    env_id, steps = TASKS[name]
    env, other = make(env_id, units), gymnasium.vector.SyncVectorEnv([lambda: make(env_id, units)] * 10)
    agent = getattr(tfrl, name)(env.observation_space, env.action_space, seed=seed)
    best = keras.callbacks.EarlyStopping("val_mean_return", patience=99, restore_best_weights=True)
    agent.fit(env, steps, epoch_steps=2_000, validation_env=other, validation_episodes=10, callbacks=[best], verbose=0)
    return agent.evaluate(other, 50, seed=0).mean_return / (units[2] if units else 1)


print(f"| agent, task, steps | {' | '.join(UNITS)} |\n|---|---|---|---|")
for name in sys.argv[1:] or TASKS:
    cells = [", ".join(f"{score(name, units, seed):.0f}" for seed in range(3)) for units in UNITS.values()]
    print(f"| {name}, {TASKS[name][0]}, {TASKS[name][1]:,} | {' | '.join(cells)} |", flush=True)
