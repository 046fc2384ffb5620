"""Environments for the tests of runs. Worker processes import this, so it must not import TensorFlow."""

import signal
import time
from collections import Counter

import gymnasium
import numpy as np
from gymnasium import spaces

# Steps taken in this process, by purpose; and what is to happen at one of them, as {(purpose, number): name}.
STEPS = Counter()
PLAN = {}


class Killed(BaseException):
    """Stands in for kill -9: nothing saves on its way out."""


def _strike(name):
    if name in ("SIGINT", "SIGTERM"):
        signal.raise_signal(getattr(signal, name))
    elif name:
        raise Killed if name == "kill" else ConnectionResetError("the simulator hung up")


class Buttons(gymnasium.Env):
    """Shows each of four lamps once. Button `good` pays `pay`, so no seed changes a greedy policy's score."""

    observation_space, action_space = spaces.Box(0, 1, (4,), np.float32), spaces.Discrete(2)

    def __init__(self, good=0, pay=5, **connection):
        self.good, self.pay = good, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.purpose = {1: "test", 2: "validation"}.get((seed or 0) >> 28, "training")
        self.lamps = list(np.eye(4, dtype=np.float32)[self.np_random.permutation(4)])
        return self.lamps.pop(), {}

    def step(self, action):
        STEPS[self.purpose] += 1
        _strike(PLAN.pop((self.purpose, STEPS[self.purpose]), None))
        over = not self.lamps
        observation = np.zeros(4, np.float32) if over else self.lamps.pop()
        return observation, float(self.pay * (action == self.good)), over, False, {}


class Slow(Buttons):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


class Costly(Buttons):
    """The button that pays also costs, and an episode succeeds if it was pressed every time."""

    def reset(self, **options):
        self.cost = 0
        return super().reset(**options)

    def step(self, action):
        self.cost += int(action == self.good)
        return *super().step(action)[:4], {"cost": self.cost, "is_success": self.cost == 4}


class Fickle(Buttons):
    """Always looks the same, and pays for changing buttons, which a greedy policy never does."""

    def reset(self, **options):
        self.last, self.left = None, 20
        return super().reset(**options)[0] * 0, {}

    def step(self, action):
        changed, self.last, self.left = self.last not in (None, action), action, self.left - 1
        return np.zeros(4, np.float32), float(changed), not self.left, False, {}


class Levers(Buttons):
    action_space = spaces.Dict(button=spaces.Discrete(2), force=spaces.Box(-1, 1, (2,)))

    def step(self, action):
        return super().step(action["button"])


class Tagged(gymnasium.Wrapper):
    def __init__(self, env, tag="", level=0):
        super().__init__(env)


gymnasium.register("Buttons-v0", Buttons)
gymnasium.register("Goal-v0", Buttons, reward_threshold=20)
for probe in (Slow, Costly, Fickle, Levers):
    gymnasium.register(f"{probe.__name__}-v0", probe)
gymnasium.register("Hosted-v0", Buttons, kwargs={"host": "registered"})
