"""Choosing actions, from a snapshot of the policy's weights."""

import copy
import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.compiled.calls import compile_call
from tfrl.compiled.runner import Decision, Runner
from tfrl.envs.source import Choice
from tfrl.math.packing import flatten
from tfrl.models.policy import Policy
from tfrl.settings import AgentSettings
from tfrl.spaces.observations import Observed
from tfrl.spaces.rows import State
from tfrl.training.evaluation import Choose
from tfrl.training.exploration import Exploration, PolicySampling, WarmUp
from tfrl.training.settling import Settling


class Actor:
    """Any thread may call any method."""

    def __init__(
        self,
        policy: Policy,
        exploration: Exploration,
        warm_up: WarmUp,
        random: np.random.Generator,
        settings: AgentSettings,
        settling: Settling,
    ) -> None:
        self.settling = settling
        self._policy, self.exploration, self._random, self._settings = policy, exploration, random, settings
        self._warm_up, self._noise_size = warm_up, policy.head.noise_size
        self._to_env = tf.function(policy.to_env, autograph=False)
        self._no_noise = np.zeros((1, self._noise_size), np.float32)
        self._lock = threading.RLock()
        self.lagging: _Lagging | None = None  # What `fit` explores with, once a block has run beside it.
        self.state_size = policy.state_size
        self._states: np.ndarray | None = None  # What a recurrent policy remembers in each of `fit`'s environments.
        if policy.recurrence is not None:
            self._remember = tf.function(policy.recurrence.remember, autograph=False)

    @functools.cached_property
    def runner(self) -> Runner:
        return Runner(self._policy, self._settings)

    def follow(self, weights: np.ndarray | None = None) -> None:
        """Acts on these values of `runner.weights` from now on, or on the current ones."""
        with self._lock:
            self.runner.load(weights)

    def hold(self) -> None:
        """Keeps the current weights for `explore`, whatever a block does to the variables meanwhile."""
        self.lagging = self.lagging or _Lagging(self._policy, self.runner)
        self.lagging.copy()

    def start(self, state: np.ndarray | None, count: int) -> np.ndarray | None:
        """`state`, or with memory and none given, the one that episodes begin with."""
        return np.zeros((count, self.state_size), np.float32) if state is None and self.state_size else state

    def decide(
        self, observed: Observed, state: np.ndarray | None, noise: np.ndarray | None = None, *, follow: bool = False
    ) -> Decision:
        """Greedy unless there is `noise`. Nothing is kept."""
        count = len(observed.leaves[0])
        if noise is None:
            noise = self._no_noise if count == 1 else np.zeros((count, self._noise_size), np.float32)
        with self._lock:
            if follow:
                self.runner.load()
            return self.runner(observed, noise, self.start(state, count))

    def player(self, sample: bool, seed: int) -> Choose:
        """What an evaluation plays with."""
        sampling, random = PolicySampling(self._policy.head), np.random.default_rng(seed)  # type: ignore[arg-type]

        def choose(observed: Observed, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
            noise = sampling.next(random, 0, observed.leaves[0], self._noise_size) if sample else None
            return self.decide(observed, state, noise)[::2]

        return choose

    def after(self, observed: Observed, state: np.ndarray | None, actions: np.ndarray) -> np.ndarray:
        """The next state, where the policy did not choose the actions."""
        return self._remember(self.decide(observed, state)[2], actions).numpy()

    def try_out(
        self, observed: Observed, first: np.ndarray, step: int, state: np.ndarray | None, *, lag: bool = False
    ) -> Decision:
        """As in training. `first` says which environments begin an episode."""
        with self._lock:
            if step < self._warm_up.steps and not self.settling.until:
                actions = self._warm_up.next(self._random, step, first, self._policy.head.actions.size)
                state = self.after(observed, state, actions) if self.state_size else None
                return self._to_env(actions).numpy(), actions, state
            runner = self.lagging.runner if self.lagging and (lag or self.settling.active) else self.runner
            return runner(observed, self.exploration.next(self._random, step, first, self._noise_size), state)

    def explore(self, observed: Observed, first: np.ndarray, step: int) -> Choice:
        """`try_out` for `fit`'s environments, whose states it carries."""
        if not self.state_size:
            return self.try_out(observed, first, step, None, lag=True)[:2]
        states: Any = self.start(None if first.all() else self._states, len(first))
        if first.any():
            states = states * ~first[:, None]
        env_actions, actions, self._states = self.try_out(observed, first, step, states, lag=True)
        return env_actions, actions, states

    def get_state(self) -> State:
        held = self.lagging and self.lagging.get_state()
        noises = {"exploration": self.exploration.get_state(), "warm_up": self._warm_up.get_state()}
        return {**noises, "held": held, "states": self._states, "settling": vars(self.settling)}

    def set_state(self, state: State) -> None:
        self.exploration.set_state(state["exploration"])
        self._warm_up.set_state(state["warm_up"])
        self._states = state["states"]
        vars(self.settling).update(state["settling"])
        self.lagging = None if state["held"] is None else _Lagging(self._policy, self.runner)
        if self.lagging:
            self.lagging.set_state(state["held"])


class _Lagging:
    """A copy of the policy's variables, and what acts on it."""

    def __init__(self, policy: Policy, runner: Runner) -> None:
        self._variables = [tf.Variable(variable.value, trainable=False) for variable in policy.variables]
        self.runner = copy.copy(runner)
        self.runner.act_on(self._variables)
        places = {id(variable): place for place, variable in enumerate(policy.variables)}

        def read() -> list[tf.Tensor]:
            return [flatten([self._variables[places[id(one)]] for one in runner.weights])] if runner.weights else []

        def assign() -> list[tf.Tensor]:
            for held, variable in zip(self._variables, policy.variables):
                held.assign(variable.value)
            return read()

        self._read, self._copy = read, compile_call(assign, [], jit=False)

    def _load(self, values: Sequence[tf.Tensor]) -> None:
        if self.runner.weights:
            self.runner.load(values[0].numpy())

    def copy(self) -> None:
        self._load(self._copy([]))

    def get_state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self._variables]

    def set_state(self, values: list[np.ndarray]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)
        self._load(self._read())
