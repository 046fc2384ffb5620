"""Tiny environments with known answers. Worker processes import this, so it must not import TensorFlow."""

import os
import sys

import gymnasium
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (1,), np.float32)


class Chain(gymnasium.Env):
    """`length` steps of reward 1, ended by termination or by the time limit. It shows its step number."""

    def __init__(self, action_space=None, length=3, terminates=True, reuse=False, blind=False):
        self.observation_space = spaces.Box(0, length, (1,), np.float32)
        self.action_space = action_space or spaces.Discrete(2)
        self.length, self.terminates, self.reuse, self.blind = length, terminates, reuse, blind
        self.array = np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = 0 if self.blind else self.time
        return self.array if self.reuse else self.array.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return self.observe(), 1.0, over and self.terminates, over and not self.terminates, {}


class Wander(gymnasium.Env):
    """Episodes of random length in any spaces. It fails on an action outside its space or its mask."""

    def __init__(self, observation_space=None, action_space=None, masked=False):
        self.observation_space = observation_space or spaces.Box(-1, 1, (3,), np.float32)
        self.action_space = action_space or spaces.Discrete(3)
        self.masked = masked

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        if not self.masked:
            return self.observation_space.sample(), {}
        self.mask = np.int8(self.np_random.permutation(self.action_space.n) < 2)
        return self.observation_space.sample(), {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(2, 12)
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.masked or self.mask[action - self.action_space.start], action
        self.left -= 1
        observation, info = self.observe()
        terminated = self.left == 0 and self.np_random.random() < 0.5
        return observation, float(np.sum(action)) % 1.5, terminated, self.left == 0 and not terminated, info


class Match(gymnasium.Env):
    """One step: a coin is shown, and the reward is highest for `answers[coin]`."""

    def __init__(self, action_space, answers):
        self.observation_space = spaces.Discrete(2, start=5)
        self.action_space, self.answers = action_space, answers

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coin = int(self.np_random.integers(2))
        return 5 + self.coin, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return 5, -float(np.abs(np.subtract(action, self.answers[self.coin])).sum()), True, False, {}


class Gauge(gymnasium.Env):
    """One step: a reading near `centre`, and `pay` for saying on which side of it the reading is."""

    def __init__(self, centre=5_000.0, spread=10.0, pay=50.0, dtype=np.float32, shape=(1,), action_space=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, dtype)
        self.action_space = action_space or spaces.Discrete(2)
        self.centre, self.spread, self.pay = centre, spread, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, space = int(self.np_random.integers(2)), self.observation_space
        self.reading = np.full(space.shape, self.centre + self.spread * (2 * self.side - 1), space.dtype)
        return self.reading.copy(), {}

    def step(self, action):
        if isinstance(space := self.action_space, spaces.Box):  # The answers are at a quarter and three quarters.
            share = float((action[0] - space.low[0]) / (space.high[0] - space.low[0]))
            return self.reading.copy(), self.pay * (1 - 2 * abs(share - 0.25 - self.side / 2)), True, False, {}
        return self.reading.copy(), self.pay * (action == self.side), True, False, {}


class Recall(gymnasium.Env):
    """Three steps. The first shows a sign, and the last pays 1 for giving it back."""

    observation_space = spaces.Box(-1, 2, (2,), np.float32)

    def __init__(self, action_space=None):
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.sign = 0, 2 * int(self.np_random.integers(2)) - 1
        return np.float32([self.sign, 0]), {}

    def step(self, action):
        self.time += 1
        right = self.time == 3 and (np.sum(action) > 0) == (self.sign > 0)
        info = {"is_success": right, "cost": 2.0 + self.sign} if self.time == 3 else {"cost": 100.0}
        return np.float32([0, min(self.time, 2)]), float(right), self.time == 3, False, info


class Corridor(gymnasium.Env):
    """Walk along a line to a goal, by Gymnasium-Robotics' convention. Its functions take one pair of goals."""

    def __init__(self, action_space=None, length=12, steps=8, goal=None):
        place = spaces.Box(-length, length, (1,), np.float32)
        self.observation_space = spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
        self.action_space, self.steps, self.fixed = action_space or spaces.Discrete(2), steps, goal

    def compute_reward(self, achieved, desired, info):
        return float(np.linalg.norm(achieved - desired) < 0.5) - 1

    def compute_terminated(self, achieved, desired, info):
        return self.compute_reward(achieved, desired, info) == 0

    def observe(self):
        place = np.float32([self.place])
        return {"observation": place, "achieved_goal": place, "desired_goal": np.float32([self.goal])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time, self.goal = 0, 0, self.fixed or self.np_random.choice([-5, 5])
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = self.place + (1 if np.sum(action) > 0 else -1), self.time + 1
        arrived = self.place == self.goal
        return self.observe(), arrived - 1.0, arrived, self.time == self.steps, {"is_success": arrived}


class Gearbox(gymnasium.Env):
    """One step. It pays for the gear that it shows and a throttle of 3, and the third gear is never legal."""

    observation_space = spaces.Dict(wanted=spaces.Discrete(2), mission=spaces.Text(9))
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=1), more=spaces.Tuple([spaces.Box(0, 4, (1,), np.float64), spaces.MultiBinary(2)])
    )

    def __init__(self, missions=("drive",)):
        self.missions = missions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"wanted": int(self.np_random.integers(2)), "mission": str(self.np_random.choice(self.missions))}
        return self.seen, {"action_mask": {"gear": np.int8([1, 1, 0])}}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action["gear"] != 3
        reward = float(action["gear"] == 1 + self.seen["wanted"]) - abs(action["more"][0][0] - 3)
        return self.seen, reward, True, False, {}


class Trap(gymnasium.Env):
    """Two steps. Action 1 pays 5 at the first, and is illegal at the second, where action 0 pays 1."""

    observation_space, action_space = UNIT, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.second = False
        return np.zeros(1, np.float32), {"action_mask": np.int8([1, 1])}

    def step(self, action):
        assert not (self.second and action == 1)
        last, self.second = self.second, True
        return (
            np.ones(1, np.float32),
            1.0 if last else 5.0 * action,
            last,
            False,
            {"action_mask": np.int8([1, 0])},
        )


class Faulty(gymnasium.Wrapper):
    """CartPole, until its step number `at`."""

    def __init__(self, fault, at=700):
        super().__init__(gymnasium.make("CartPole-v1").unwrapped)
        self.fault, self.at, self.count = fault, at, 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.count += 1
        if self.count == self.at and not os.environ.get("PROBE_MENDED"):
            if self.fault == "raise":
                raise RuntimeError("the simulator broke")
            return (
                (observation * np.nan, reward, *rest) if self.fault == "observation" else (observation, np.inf, *rest)
            )
        return observation, reward, *rest


class Worker(Chain):
    """Pays 1 a step in a process that has imported TensorFlow, and 0 elsewhere."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float("tensorflow" in sys.modules), *rest


gymnasium.register("Chain-v0", Chain)
gymnasium.register("Recall-v0", Recall)
gymnasium.register("Gauge-v0", Gauge)
gymnasium.register("Grid-v0", lambda: Wander(spaces.Box(0, 9, (5, 6, 2), np.uint8)))
gymnasium.register("Worker-v0", Worker)
gymnasium.register("Remote-v0", lambda **connection: Chain())
gymnasium.register("Faulty-v0", lambda **arguments: Faulty(**arguments), max_episode_steps=50)
