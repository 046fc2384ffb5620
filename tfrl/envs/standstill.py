"""The source of an agent that learns from a dataset: nothing new happens, and each step stands for an update."""

from collections.abc import Callable

import numpy as np

from tfrl.envs.group import Env
from tfrl.envs.source import Explore, Source
from tfrl.spaces.rows import Room, Rows


class Standstill(Source):
    plays = False

    def attach(self, env: Env, step: int) -> None:
        pass

    def take(self, room: Room, step: int, explore: Explore, stopping: Callable[[], bool]) -> Rows:
        return Rows(envs=np.zeros(int(room.steps), int))
