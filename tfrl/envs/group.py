"""One interface to single and vector environments. The only code that knows about autoreset."""

import abc
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.envs.transitions import replace, select
from tfrl.errors import UsageError
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import ObservationLayout, Observed

# What each environment saw (an ended one: its final observation), rewards, terminated, and ended either way.
Outcome = tuple[Observed, np.ndarray, np.ndarray, np.ndarray]
_OLD_API = (
    "Port it to Gymnasium: reset(seed=, options=) returns (observation, info), and step returns "
    "(observation, reward, terminated, truncated, info). The shimmy package converts old gym environments."
)


class EnvGroup(abc.ABC):
    """Environments that step together. After an ending, call `restart` before the next step."""

    # Environments whose next step ignores its action and is no transition; None if there are none.
    idle: np.ndarray | None = None
    # Whether `generators` and `rewind` work.
    rewindable = True

    def __init__(self, count: int, observations: ObservationLayout, actions: ActionLayout) -> None:
        self.count, self.observations, self.actions = count, observations, actions
        # A step in which nothing ends returns this very array, which is the quickest thing to test for.
        self.nowhere = np.zeros(count, bool)

    @abc.abstractmethod
    def reset(self, seed: int) -> Observed:
        """Starts an episode everywhere, environment i with `seed + i`."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> Outcome: ...

    @abc.abstractmethod
    def restart(self, rows: np.ndarray) -> Observed:
        """What the ended environments `rows` see next."""

    @abc.abstractmethod
    def generators(self, rows: np.ndarray) -> list[Any]:
        """The random states that `restart(rows)` will start from."""

    @abc.abstractmethod
    def rewind(self, rows: np.ndarray, starts: list[Any]) -> Observed:
        """Resets `rows`, each from a seed or one of `generators`' states."""


def _generator(state: dict[str, Any]) -> np.random.Generator:
    kinds = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
    bits = {kind.__name__: kind for kind in kinds}[state["bit_generator"]]()
    bits.state = state  # type: ignore[assignment]
    return np.random.Generator(bits)


def _state(generator: Any) -> Any:
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else None


class LocalGroup(EnvGroup):
    """Plain environments in this process. Observations are copied before any reset can overwrite them."""

    def __init__(self, envs: list[gymnasium.Env], observations: ObservationLayout, actions: ActionLayout) -> None:
        super().__init__(len(envs), observations, actions)
        self.envs = envs
        self._steps: list[Any] = [env.step for env in envs]
        self._last: tuple[Any, ...] = ()

    def retire(self, rows: np.ndarray) -> None:
        """Stops stepping `rows` until the next `reset`. They report their last observation and no reward."""
        for row in rows:
            self._steps[row] = lambda _, last=self._last[row]: (last, 0.0, False, False, {})

    def _masks(self, infos: Any) -> np.ndarray | None:
        for info in infos:
            if "action_mask" in info:
                return self.actions.read_masks([info.get("action_mask") for info in infos])
        return None

    def reset(self, seed: int) -> Observed:
        self._steps = [env.step for env in self.envs]
        return self.rewind(np.arange(self.count), [seed + row for row in range(self.count)])

    def step(self, actions: np.ndarray) -> Outcome:
        # The copy lets an environment write to its action.
        sent = actions.copy() if self.actions.shape else actions.tolist()
        results = [step(action) for step, action in zip(self._steps, sent)]
        if len(results[0]) != 5:
            raise UsageError(f"The environment's step returned {len(results[0])} values. {_OLD_API}")
        observations, rewards, terminated, truncated, infos = zip(*results)
        self._last = observations
        observed = Observed(self.observations.stack(observations), self._masks(infos) if any(infos) else None)
        if any(terminated) or any(truncated):
            terminations = np.array(terminated, bool).ravel()
            return (
                observed,
                np.array(rewards, float).ravel(),
                terminations,
                terminations | np.array(truncated, bool).ravel(),
            )
        return observed, np.array(rewards, float).ravel(), self.nowhere, self.nowhere

    def restart(self, rows: np.ndarray) -> Observed:
        return self.rewind(rows, [None] * len(rows))

    def generators(self, rows: np.ndarray) -> list[Any]:
        return [_state(self.envs[row].np_random) for row in rows]

    def rewind(self, rows: np.ndarray, starts: list[Any]) -> Observed:
        results = []
        for row, start in zip(rows, starts):
            if isinstance(start, dict):
                self.envs[row].np_random = _generator(start)
            try:
                result = self.envs[row].reset(seed=start if isinstance(start, int) else None)
            except TypeError as error:
                if "unexpected keyword argument" not in str(error):
                    raise
                raise UsageError(f"The environment's {error}. {_OLD_API}") from error
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise UsageError(f"The environment's reset returned no info. {_OLD_API}")
            results.append(result)
        observations, infos = zip(*results)
        return Observed(self.observations.read(observations, nested=False), self._masks(infos))


class VectorGroup(EnvGroup):
    """A vector environment in any autoreset mode."""

    def __init__(self, env: Any, observations: ObservationLayout, actions: ActionLayout) -> None:
        super().__init__(env.num_envs, observations, actions)
        self.env = env
        # Some environments write their mode into metadata that others share, so the attribute comes first.
        fallback = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", fallback))
        self.rewindable = type(env) is AsyncVectorEnv
        self._after_reset: Observed
        self._random_states: list[Any] = [None] * self.count

    def _read(self, observations: Any, info: dict[str, Any]) -> Observed:
        return Observed(self.observations.read(observations, nested=True), self._masks(info))

    def _masks(self, info: dict[str, Any]) -> np.ndarray | None:
        if "action_mask" not in info:
            return None
        given = info.get("_action_mask", [True] * self.count)
        return self.actions.read_masks([mask if there else None for mask, there in zip(info["action_mask"], given)])

    def reset(self, seed: int) -> Observed:
        self.idle = None
        return self._reset(np.arange(self.count), seed=seed)

    def _reset(self, rows: np.ndarray, seed: Any = None) -> Observed:
        options = None if len(rows) == self.count else {"reset_mask": np.isin(np.arange(self.count), rows)}
        observed = select(self._read(*self.env.reset(seed=seed, options=options)), rows)
        self._remember_generators(rows)
        return observed

    def _remember_generators(self, rows: np.ndarray) -> None:
        """A same-step reset happens unseen. Its random state is the previous reset's, if steps draw nothing."""
        if self.rewindable and self.mode == AutoresetMode.SAME_STEP:
            generators = self.env.get_attr("np_random")
            for row in rows:
                self._random_states[row] = _state(generators[row])

    def step(self, actions: np.ndarray) -> Outcome:
        observations, rewards, terminated, truncated, info = self.env.step(actions.copy())
        self.idle = None
        self._after_reset = observed = self._read(observations, info)
        ended = np.logical_or(terminated, truncated)
        terminated = np.logical_or(terminated, info.get("life_lost", False))
        if not len(rows := ended.nonzero()[0]):
            return observed, np.array(rewards, float), terminated, self.nowhere
        if self.mode == AutoresetMode.SAME_STEP:
            finals = self.observations.stack([info["final_obs"][row] for row in rows])
            masks = self._masks(info.get("final_info", {}))
            observed = replace(observed, rows, Observed(finals, None if masks is None else masks[rows]))
        return observed, np.array(rewards, float), terminated, ended

    def restart(self, rows: np.ndarray) -> Observed:
        if self.mode == AutoresetMode.SAME_STEP:
            self._remember_generators(rows)
        elif self.rewindable or self.mode == AutoresetMode.DISABLED:
            return self._reset(rows)
        else:
            self.idle = rows
        return select(self._after_reset, rows)

    def generators(self, rows: np.ndarray) -> list[Any]:
        states = self._random_states
        if self.rewindable and self.mode != AutoresetMode.SAME_STEP:
            states = list(map(_state, self.env.get_attr("np_random")))
        return [states[row] for row in rows]

    def rewind(self, rows: np.ndarray, starts: list[Any]) -> Observed:
        generators = list(self.env.get_attr("np_random"))
        seeds: list[int | None] = [None] * self.count
        for row, start in zip(rows, starts):
            if isinstance(start, dict):
                generators[row] = _generator(start)
            else:
                seeds[row] = start
        self.env.set_attr("np_random", generators)
        return self._reset(rows, seed=seeds)


def env_spaces(env: Any) -> tuple[Any, Any]:
    """The observation and action space of one environment of `env`."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    if isinstance(env, gymnasium.Env):
        return env.observation_space, env.action_space
    remedy = _OLD_API if hasattr(env, "step") else "Make one with gymnasium.make."
    raise UsageError(f"Expected a gymnasium.Env or VectorEnv. Received: {env!r}. {remedy}")


def _same_arrays(ours: ObservationLayout, theirs: ObservationLayout) -> bool:
    """Whether observations fit. A Box's bounds may differ: the agent keeps using its own."""

    def outline(layout: ObservationLayout) -> dict[Any, Any]:
        return {
            leaf.path: (leaf.shape, leaf.dtype.kind) if isinstance(leaf.space, gymnasium.spaces.Box) else leaf.space
            for leaf in layout.leaves
        }

    return outline(ours) == outline(theirs)


def group(env: Any, observations: ObservationLayout, actions: ActionLayout) -> EnvGroup:
    """`env` behind the common interface, after checking that it has the agent's spaces."""
    observation_space, action_space = env_spaces(env)
    if not _same_arrays(observations, ObservationLayout(observation_space)) or action_space != actions.space:
        raise UsageError(
            f"The environment has spaces {observation_space} and {action_space}, but the agent was made for "
            f"{observations.space} and {actions.space}. For a vector environment, make the agent from its "
            "single_observation_space and single_action_space."
        )
    if type(env) is SyncVectorEnv:
        # Its bookkeeping costs more than a small environment's step, and hides resets.
        return LocalGroup(list(env.envs), observations, actions)
    if isinstance(env, VectorEnv):
        return VectorGroup(env, observations, actions)
    return LocalGroup([env], observations, actions)
