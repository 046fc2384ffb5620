"""Steps or updates a second with each feature, on a small and a large input. Name rows to run only those."""

import sys
import tempfile
import time

import gymnasium
import numpy as np
from gymnasium import spaces

import tfrl

BOX = spaces.Box(-1, 1, (4,))


class Idle(gymnasium.Env):
    """Costs next to nothing, so that the library's own cost shows."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.seen = [observation_space.sample() for _ in range(101)]

    def compute_reward(self, achieved, desired, info):
        return np.ones(np.shape(achieved)[:-1])

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.seen[0], {}

    def step(self, action):
        self.time += 1
        return self.seen[self.time], 1.0, False, self.time == 100, {}


def box(width):
    return spaces.Box(-1, 1, (width,))


def goals(width):
    return spaces.Dict(observation=box(width), achieved_goal=box(3), desired_goal=box(3))


def logs(width, rows):
    random = np.random.default_rng(0)
    observations, actions = (random.uniform(-1, 1, (rows, size)).astype(np.float32) for size in (width, 4))
    return tfrl.Dataset(observations, actions, np.ones(rows), episodes=np.arange(rows) // 100, action_space=BOX)


def rate(run, size):
    """Over three seconds or more, once two calls have compiled what they need."""
    run(size), run(size)
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < 3:
        run(size)
        done += size
    return done / (time.perf_counter() - start)


def training(name, source, shown=None, **settings):
    agent = getattr(tfrl, name)(source.observation_space, source.action_space, seed=0, **settings)
    more = {} if shown is None else {"demonstrations": shown}
    return rate(lambda steps: agent.fit(source, steps, verbose=0, **more), 2_048 if name == "PPO" else 1_024)


def serving(name, width):
    """Steps of a recurrent policy, as `tfrl evaluate` plays them."""
    env = Idle(box(width), spaces.Discrete(4))
    with tempfile.TemporaryDirectory() as folder:
        tfrl.PPO(env.observation_space, env.action_space, recurrent_units=64).export(f"{folder}/{name}")
        policy = tfrl.ExportedPolicy(f"{folder}/{name}")
        return rate(lambda steps: policy.evaluate(env, steps // 100), 500)


MIXED = spaces.Dict(gear=spaces.Discrete(4), pedals=BOX)
ROWS = {
    "SAC": lambda width: training("SAC", Idle(box(width), BOX)),
    "SAC, memory": lambda width: training("SAC", Idle(box(width), BOX), recurrent_units=64),
    "SAC, hindsight": lambda width: training("SAC", Idle(goals(width), BOX), hindsight=True),
    "SAC, demonstrations": lambda width: training("SAC", Idle(box(width), BOX), logs(width, 1_000)),
    "PPO": lambda width: training("PPO", Idle(box(width), BOX)),
    "PPO, memory": lambda width: training("PPO", Idle(box(width), BOX), recurrent_units=64),
    "PPO, Dict actions": lambda width: training("PPO", Idle(box(width), MIXED)),
    "BC": lambda width: training("BC", logs(width, 1_000 * width)),
    "IQL": lambda width: training("IQL", logs(width, 1_000 * width)),
    "SavedModel, memory": lambda width: serving("policy", width),
    "LiteRT, memory": lambda width: serving("policy.tflite", width),
    "ONNX, memory": lambda width: serving("policy.onnx", width),
}

if __name__ == "__main__":
    print("| a second | 8 wide | 256 wide |\n|---|---|---|")
    for row in sys.argv[1:] or ROWS:
        print(f"| {row} | {ROWS[row](8):,.0f} | {ROWS[row](256):,.0f} |", flush=True)
