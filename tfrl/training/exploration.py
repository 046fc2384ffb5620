"""Exploration, as the noise that a policy's head adds. Drawing it for many steps at once makes it cheap."""

import abc

import numpy as np

from tfrl.math.schedules import Linear, Rate, values_at
from tfrl.models.heads import StochasticHead
from tfrl.spaces.rows import State

_ROWS = 512  # Of a table.


def zeta_lengths(random: np.random.Generator, shape: tuple[int, ...], longest: int) -> np.ndarray:
    """Mostly 1 and now and then long: a length's chance falls with its square (Dabney et al., 2021)."""
    chances = np.arange(1.0, longest + 1) ** -2
    return 1 + random.choice(longest, shape, p=chances / chances.sum())


def held(table: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`table` [steps, environments, size], its rows repeated `lengths` [steps, environments] times."""
    begins = np.zeros((len(table) + 1, table.shape[1]), int)
    np.put_along_axis(begins, np.minimum(lengths.cumsum(0), len(table)), 1, 0)
    return np.take_along_axis(table, begins[:-1].cumsum(0)[..., None], 0)


class Exploration(abc.ABC):
    """A subclass says how to `draw`. A draw is held for up to `hold` steps: independent noise averages out.

    Noise is drawn for at least `ahead` steps at once.
    """

    def __init__(self, hold: int = 1, ahead: int = 16) -> None:
        self._table = np.zeros((0, 0, 0), np.float32)
        self._used, self._hold, self._ahead = 0, hold, ahead

    def __setattr__(self, name: str, value: object) -> None:
        if name[0] != "_":  # A parameter, which the noise that is already drawn knows nothing of.
            vars(self).update(_table=np.zeros((0, 0, 0), np.float32), _used=0)
        object.__setattr__(self, name, value)

    @abc.abstractmethod
    def draw(self, random: np.random.Generator, steps: np.ndarray, size: int) -> np.ndarray:
        """Noise [rows, size] for the environment `steps` [rows]."""

    def _lengths(self, random: np.random.Generator, table: np.ndarray) -> np.ndarray:
        return zeta_lengths(random, table.shape[:2], self._hold)

    def skip_schedules(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, Linear):
                setattr(self, name, value.end)

    def logs(self, step: int) -> dict[str, float]:
        return {}

    def next(self, random: np.random.Generator, step: int, first: np.ndarray, size: int) -> np.ndarray:
        """Noise for one step of each environment. `first` says which are starting an episode."""
        count = len(first)
        state = vars(self)  # Past `__setattr__`, which would cost more than all the rest.
        if self._used == len(self._table) or self._table.shape[1] != count:
            steps = step + np.arange(count * max(2 * self._hold - 1, _ROWS // count, self._ahead))
            table = self.draw(random, steps, size).astype(np.float32).reshape(-1, count, size)
            self._table = held(table, self._lengths(random, table)) if self._hold > 1 else table
            self._used = 0
        state["_used"] += 1
        return self._table[self._used - 1]

    def get_state(self) -> State:
        return {"table": self._table[self._used :]}

    def set_state(self, state: State) -> None:
        self._table, self._used = state["table"], 0


class EpsilonGreedy(Exploration):
    """With chance `epsilon`, noise so large that the action values play no part. Masks still apply."""

    def __init__(self, epsilon: Rate, hold: int = 1) -> None:
        super().__init__(hold)
        self.epsilon = epsilon

    def draw(self, random: np.random.Generator, steps: np.ndarray, size: int) -> np.ndarray:
        exploring = random.random(len(steps)) < values_at(self.epsilon, steps)
        return exploring[:, None] * random.random((len(steps), size)) * 1e20

    def _lengths(self, random: np.random.Generator, table: np.ndarray) -> np.ndarray:
        """Only a random action is held."""
        return np.where(table.any(axis=2), super()._lengths(random, table), 1)

    def logs(self, step: int) -> dict[str, float]:
        return {"epsilon": float(values_at(self.epsilon, np.array([step]))[0])}


class GaussianNoise(Exploration):
    def __init__(self, scale: Rate, hold: int = 1) -> None:
        super().__init__(hold)
        self.scale = scale

    def draw(self, random: np.random.Generator, steps: np.ndarray, size: int) -> np.ndarray:
        return values_at(self.scale, steps)[:, None] * random.standard_normal((len(steps), size))


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """x <- (1 - theta) x + scale N(0, 1), from 0 in each episode (Lillicrap et al., 2015)."""

    def __init__(self, scale: Rate, theta: float) -> None:
        super().__init__(scale)
        self.theta = theta
        self._noise = np.zeros((0, 0), np.float32)

    def next(self, random: np.random.Generator, step: int, first: np.ndarray, size: int) -> np.ndarray:
        kicks = super().next(random, step, first, size)
        previous = self._noise * ~first[:, None] if self._noise.shape == kicks.shape else 0
        self._noise = kicks + (1 - self.theta) * previous
        return self._noise

    def get_state(self) -> State:
        return {**super().get_state(), "noise": self._noise}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._noise = state["noise"]


class PolicySampling(Exploration):
    """Samples from a stochastic policy's own distribution."""

    def __init__(self, head: StochasticHead, hold: int = 1, ahead: int = 16) -> None:
        super().__init__(hold, ahead)
        self._head = head

    def draw(self, random: np.random.Generator, steps: np.ndarray, size: int) -> np.ndarray:
        # Strictly between 0 and 1, also in float32.
        uniform = (random.integers(2**23, size=(len(steps), size)) + 0.5) / 2**23
        return self._head.noise(uniform.astype(np.float32)).numpy()


class WarmUp(Exploration):
    """Uniform Box actions, for the first `steps` steps. With few dimensions they are held long, to travel far."""

    def __init__(self, steps: int, hold: int, size: int) -> None:
        super().__init__(max(1, hold // size**2))
        self.steps = steps

    def draw(self, random: np.random.Generator, steps: np.ndarray, size: int) -> np.ndarray:
        return random.uniform(-1, 1, (len(steps), size))

    def _lengths(self, random: np.random.Generator, table: np.ndarray) -> np.ndarray:
        return 1 + random.integers(self._hold, size=table.shape[:2])

    def next(self, random: np.random.Generator, step: int, first: np.ndarray, size: int) -> np.ndarray:
        if self._hold > 1:
            return super().next(random, step, first, size)
        return self.draw(random, first, size).astype(np.float32)
