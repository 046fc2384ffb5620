"""An environment of one's own: keep a room at 21 degrees. docs/own-environment.md trains and serves it."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Thermostat(gymnasium.Env):
    def __init__(self, leak=0.1):
        self.leak = leak
        self.observation_space = spaces.Dict(
            room=spaces.Box(-50, 80, (1,), np.float32), outside=spaces.Box(-50, 80, (1,), np.float32)
        )
        self.action_space = spaces.Box(0, 4, (1,), np.float32)  # Heating, in degrees a step.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # Drawing only from self.np_random is what lets a run resume exactly.
        self.room, self.outside = self.np_random.uniform(15, 25), self.np_random.uniform(-5, 15)
        return self.observe(), {}

    def step(self, action):
        self.room += float(action[0]) - self.leak * (self.room - self.outside)
        return self.observe(), -abs(self.room - 21), False, False, {}

    def observe(self):
        return {"room": np.float32([self.room]), "outside": np.float32([self.outside])}


gymnasium.register("Thermostat-v0", Thermostat, max_episode_steps=50, reward_threshold=-10)
