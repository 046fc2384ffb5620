"""Choosing actions, from a snapshot of the policy's weights."""

import functools
import threading

import numpy as np
import tensorflow as tf

from tfrl.compiled.calls import compile_call
from tfrl.compiled.runner import Runner
from tfrl.models.policy import Policy
from tfrl.settings import AgentSettings
from tfrl.spaces.observations import Observed
from tfrl.spaces.rows import State
from tfrl.training.exploration import Exploration, WarmUp


class Actor:
    """Any thread may call any method."""

    def __init__(
        self,
        policy: Policy,
        exploration: Exploration,
        warm_up: WarmUp,
        random: np.random.Generator,
        settings: AgentSettings,
    ) -> None:
        self._policy, self.exploration, self._random, self._settings = policy, exploration, random, settings
        self._warm_up, self._noise_size = warm_up, policy.head.noise_size
        self._to_env = tf.function(policy.to_env, autograph=False)
        self._no_noise = np.zeros((1, self._noise_size), np.float32)
        self._lock = threading.RLock()
        self.lagging: _Lagging | None = None  # What `fit` explores with, once a block has run beside it.

    @functools.cached_property
    def runner(self) -> Runner:
        return Runner(self._policy, self._settings)

    def follow(self, weights: np.ndarray | None = None) -> None:
        """Acts on these values of `runner.weights` from now on, or on the current ones."""
        with self._lock:
            self.runner.load(weights)

    def hold(self) -> None:
        """Keeps the current weights for `explore`, whatever a block does to the variables meanwhile."""
        self.lagging = self.lagging or _Lagging(self._policy, self._settings)
        self.lagging.copy([])

    def greedy(self, observed: Observed, *, follow: bool = False) -> np.ndarray:
        count = len(observed.leaves[0])
        noise = self._no_noise if count == 1 else np.zeros((count, self._noise_size), np.float32)
        with self._lock:
            if follow:
                self.runner.load()
            return self.runner(observed, noise)[0]

    def explore(
        self, observed: Observed, first: np.ndarray, step: int, *, lag: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions for the environments, and in the networks' terms. `first` says which begin an episode."""
        with self._lock:
            if step < self._warm_up.steps:
                actions = self._warm_up.next(self._random, step, first, self._policy.head.actions.size)
                return self._to_env(actions).numpy(), actions
            runner = self.lagging.runner if self.lagging and lag else self.runner
            return runner(observed, self.exploration.next(self._random, step, first, self._noise_size))

    def get_state(self) -> State:
        held = self.lagging and [variable.numpy() for variable in self.lagging.variables]
        return {"exploration": self.exploration.get_state(), "warm_up": self._warm_up.get_state(), "held": held}

    def set_state(self, state: State) -> None:
        self.exploration.set_state(state["exploration"])
        self._warm_up.set_state(state["warm_up"])
        self.lagging = None if state["held"] is None else _Lagging(self._policy, self._settings)
        if self.lagging:
            for variable, value in zip(self.lagging.variables, state["held"], strict=True):
                variable.assign(value)


class _Lagging:
    def __init__(self, policy: Policy, settings: AgentSettings) -> None:
        self.variables = [tf.Variable(variable.value, trainable=False) for variable in policy.variables]
        self.runner = Runner(policy, settings, self.variables)

        def copy() -> list[tf.Tensor]:
            for held, variable in zip(self.variables, policy.variables):
                held.assign(variable.value)
            return []

        self.copy = compile_call(copy, [], jit=False)
