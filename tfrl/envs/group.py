"""One interface to single and vector environments. The only code that knows about autoreset."""

import abc
import contextlib
from collections.abc import Sequence
from math import isfinite
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.envs.figures import as_numbers
from tfrl.errors import UsageError
from tfrl.signatures import signature
from tfrl.spaces.observations import ObservationLayout, Observed, Raw
from tfrl.spaces.reader import Reader, read_rewards

Env = gymnasium.Env | VectorEnv
Info = dict[str, Any]
# Where an episode starts from: a seed, or a random generator's state. None if that is not known.
Start = int | dict[str, Any] | None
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

    def __init__(self, count: int, reader: Reader) -> None:
        self.count, self.reader, self.numbers = count, reader, np.arange(count)
        # A step in which nothing ends returns this very array, which is the quickest thing to test for.
        self.nowhere = np.zeros(count, bool)

    @abc.abstractmethod
    def reset(self, seed: int) -> Observed:
        """Starts an episode everywhere, environment i with `seed + i`."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> Outcome: ...

    @abc.abstractmethod
    def figures(self, rows: np.ndarray, keys: Sequence[str]) -> list[dict[str, float]]:
        """Those of `keys` that are in the latest step's info, for each of `rows`."""

    @abc.abstractmethod
    def restart(self, rows: np.ndarray) -> Observed:
        """What the ended environments `rows` see next."""

    @abc.abstractmethod
    def generators(self, rows: np.ndarray) -> list[Start]:
        """The random states that `restart(rows)` will start from."""

    @abc.abstractmethod
    def rewind(self, rows: np.ndarray, starts: Sequence[Start]) -> Observed:
        """Resets `rows`, each from a seed or one of `generators`' states."""


def _generator(state: dict[str, Any]) -> np.random.Generator:
    kinds = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
    bits = {kind.__name__: kind for kind in kinds}[state["bit_generator"]]()
    bits.state = state  # type: ignore[assignment]
    return np.random.Generator(bits)


def _state(generator: object) -> Start:
    return dict(generator.bit_generator.state) if isinstance(generator, np.random.Generator) else None


def _masks(infos: Sequence[Info]) -> list[Raw] | None:
    given = any(infos) and any("action_mask" in info for info in infos if info)
    return [info.get("action_mask") for info in infos] if given else None


def _of_one(info: Info, key: str, row: int) -> Raw:
    """One environment's entry in a vector environment's info, or None."""
    if f"_{key}" in info and not info[f"_{key}"][row]:
        return None
    if isinstance(entry := info[key], dict):
        return {name: _of_one(entry, name, row) for name in entry if not str(name).startswith("_")}
    return entry[row]


class LocalGroup(EnvGroup):
    """Plain environments in this process. Observations are copied before any reset can overwrite them."""

    def __init__(self, envs: Sequence[gymnasium.Env], reader: Reader) -> None:
        super().__init__(len(envs), reader)
        self.envs = envs
        self._retired: dict[int, tuple[Raw, ...]] = {}
        self._last: Sequence[Raw] = ()
        self._infos: Sequence[Info] = ()
        try:
            signature(envs[0].unwrapped.reset).bind(seed=None)
        except TypeError:
            raise UsageError(f"The environment's reset takes no seed. {_OLD_API}") from None

    def retire(self, rows: np.ndarray) -> None:
        """Stops stepping `rows` until the next `reset`. They report their last observation and no reward."""
        self._retired |= {row: (self._last[row], 0.0, False, False, {}) for row in rows.tolist()}

    def reset(self, seed: int) -> Observed:
        self._retired = {}
        return self.rewind(self.numbers, [seed + row for row in range(self.count)])

    def step(self, actions: np.ndarray) -> Outcome:
        # The copy lets an environment write to its action.
        layout = self.reader.actions
        sent = layout.each(actions.copy()) if layout.shape else actions.tolist()
        if self.count == 1:
            result = self.envs[0].step(sent[0])
            # The commonest step of all, in half the time.
            if (
                len(result) == 5
                and not (result[2] or result[3])
                and isinstance(result[1], float)
                and isfinite(result[1])
            ):
                self._infos = result[4:]
                observed = self.reader.one(result[0], (result[4] or {}).get("action_mask"))
                return observed, np.array([result[1]]), self.nowhere, self.nowhere
            results = [result]
        else:
            results = [self._retired.get(row) or env.step(sent[row]) for row, env in enumerate(self.envs)]
        if len(results[0]) != 5:
            raise UsageError(f"The environment's step returned {len(results[0])} values. {_OLD_API}")
        self._last, rewards, terminated, truncated, self._infos = zip(*results)
        observed = self.reader.batch(self._last, _masks(self._infos))
        if any(terminated) or any(truncated):
            terminations, truncations = (np.array(list(map(bool, flags))) for flags in (terminated, truncated))
            return observed, read_rewards(rewards, self.count), terminations, terminations | truncations
        return observed, read_rewards(rewards, self.count), self.nowhere, self.nowhere

    def figures(self, rows: np.ndarray, keys: Sequence[str]) -> list[dict[str, float]]:
        infos = (self._infos[row] or {} for row in rows.tolist())
        return [as_numbers({key: info.get(key) for key in keys}) for info in infos]

    def restart(self, rows: np.ndarray) -> Observed:
        return self.rewind(rows, [None] * len(rows))

    def generators(self, rows: np.ndarray) -> list[Start]:
        return [_state(self.envs[row].np_random) for row in rows]

    def rewind(self, rows: np.ndarray, starts: Sequence[Start]) -> Observed:
        results = []
        for row, start in zip(rows, starts):
            if isinstance(start, dict):
                self.envs[row].np_random = _generator(start)
            result = self.envs[row].reset(seed=start if isinstance(start, int) else None)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise UsageError(f"The environment's reset returned no info. {_OLD_API}")
            results.append(result)
        observations, infos = zip(*results)
        return self.reader.batch(observations, _masks(infos))


class VectorGroup(EnvGroup):
    """A vector environment in any autoreset mode."""

    def __init__(self, env: VectorEnv, reader: Reader) -> None:
        super().__init__(env.num_envs, reader)
        self.env: Any = env  # Some calls are an AsyncVectorEnv's alone.
        # Some environments write their mode into metadata that others share, so the attribute comes first.
        fallback = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", fallback))
        # Without shared memory, Gymnasium's workers reset on the step after an ending even if they were just reset.
        self._resets_anyway = self.mode == AutoresetMode.NEXT_STEP and not getattr(env.unwrapped, "shared_memory", True)
        self.rewindable = type(env) is AsyncVectorEnv and not self._resets_anyway
        self._finals_trusted = not hasattr(env.unwrapped, "env_fns")
        self._after_reset: Observed
        self._info: Info = {}
        self._random_states: list[Start] = [None] * self.count

    def _read(self, observations: Raw, info: Info) -> Observed:
        return self.reader.batch(observations, self._masks(info, range(self.count)), nested=True)

    def _masks(self, info: Info, rows: Sequence[int]) -> list[Raw] | None:
        if "action_mask" not in info:
            return None
        return [_of_one(info, "action_mask", row) for row in rows]

    def figures(self, rows: np.ndarray, keys: Sequence[str]) -> list[dict[str, float]]:
        info = self._info.get("final_info", self._info) if self.mode == AutoresetMode.SAME_STEP else self._info
        if not (keys := [key for key in keys if key in info]):
            return [{} for _ in range(len(rows))]
        return [as_numbers({key: _of_one(info, key, row) for key in keys}) for row in rows.tolist()]

    def reset(self, seed: int) -> Observed:
        self.idle, everywhere = None, self.numbers
        if self._resets_anyway:
            # A throwaway step uses up the resets that are pending, and shows which are pending after it.
            masks = self._reset(everywhere, seed).masks
            ended = self.step(self.reader.actions.any_legal(self.count, masks))[3]
            self.idle = ended.nonzero()[0] if ended.any() else None
        return self._reset(everywhere, seed)

    def _reset(self, rows: np.ndarray, seed: int | list[int | None] | None = None) -> Observed:
        options = None if len(rows) == self.count else {"reset_mask": np.isin(self.numbers, rows)}
        observed = self._read(*self.env.reset(seed=seed, options=options)).select(rows)
        self._remember_generators(rows)
        return observed

    def _remember_generators(self, rows: np.ndarray) -> None:
        """A same-step reset happens unseen. Its random state is the previous reset's, if steps draw nothing."""
        if self.rewindable and self.mode == AutoresetMode.SAME_STEP:
            generators = self.env.get_attr("np_random")
            for row in rows:
                self._random_states[row] = _state(generators[row])

    def step(self, actions: np.ndarray) -> Outcome:
        observations, rewards, terminated, truncated, info = self.env.step(self.reader.actions.batched(actions.copy()))
        self.idle, self._info = None, info
        self._after_reset = observed = self._read(observations, info)
        ended = np.logical_or(terminated, truncated)
        terminated = np.logical_or(terminated, info.get("life_lost", False))
        if not len(rows := ended.nonzero()[0]):
            return observed, read_rewards(rewards, self.count), terminated, self.nowhere
        if self.mode == AutoresetMode.SAME_STEP:
            masks = self._masks(info.get("final_info", {}), rows.tolist())
            finals = self.reader.batch([info["final_obs"][row] for row in rows], masks)
            if not self._finals_trusted and any(map(np.array_equal, finals.leaves, observed.select(rows).leaves)):
                self._require_fresh_arrays()
            observed = observed.replace(rows, finals)
        return observed, read_rewards(rewards, self.count), terminated, ended

    def _require_fresh_arrays(self) -> None:
        """A final observation equals the next episode's first. Another environment shows if a reset overwrote it."""
        with contextlib.closing(self.env.unwrapped.env_fns[0]()) as env:
            masks = LocalGroup([env], self.reader).reset(0).masks
            stepped = env.step(self.reader.actions.each(self.reader.actions.any_legal(1, masks))[0])[0]
            leaves = self.reader.observations.leaves
            copies, fresh = [np.array(leaf.pick(stepped)) for leaf in leaves], env.reset(seed=1)[0]
            for leaf, copy in zip(leaves, copies):
                if np.may_share_memory(leaf.pick(stepped), leaf.pick(fresh)) or np.any(copy != leaf.pick(stepped)):
                    raise UsageError(
                        f"The environment reuses the array of {leaf.name}, so in same-step autoreset mode Gymnasium "
                        "overwrites each episode's last observation. Leave autoreset_mode at its default."
                    )
        self._finals_trusted = True

    def restart(self, rows: np.ndarray) -> Observed:
        if self.mode == AutoresetMode.SAME_STEP:
            self._remember_generators(rows)
        elif self.rewindable or self.mode == AutoresetMode.DISABLED:
            return self._reset(rows)
        else:
            self.idle = rows
        return self._after_reset.select(rows)

    def generators(self, rows: np.ndarray) -> list[Start]:
        states = self._random_states
        if self.rewindable and self.mode != AutoresetMode.SAME_STEP:
            states = list(map(_state, self.env.get_attr("np_random")))
        return [states[row] for row in rows.tolist()]

    def rewind(self, rows: np.ndarray, starts: Sequence[Start]) -> Observed:
        generators = list(self.env.get_attr("np_random"))
        seeds: list[int | None] = [None] * self.count
        for row, start in zip(rows, starts):
            if isinstance(start, dict):
                generators[row] = _generator(start)
            else:
                seeds[row] = start
        self.env.set_attr("np_random", generators)
        return self._reset(rows, seed=seeds)


def env_spaces(env: Env) -> tuple[gymnasium.Space, gymnasium.Space]:
    """The observation and action space of one environment of `env`."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    if isinstance(env, gymnasium.Env):
        return env.observation_space, env.action_space
    remedy = _OLD_API if hasattr(env, "step") else "Make one with gymnasium.make."
    raise UsageError(f"Expected a gymnasium.Env or VectorEnv. Received: {env!r}. {remedy}")


def _outline(layout: ObservationLayout) -> dict[tuple[str | int, ...], object]:
    """What must match for observations to fit. A Box's bounds may differ: the agent keeps using its own."""
    return {
        leaf.path: (leaf.shape, leaf.dtype.kind) if isinstance(leaf.space, gymnasium.spaces.Box) else leaf.space
        for leaf in layout.leaves
    }


def _is_inside(inner: Any, outer: Any) -> bool:
    if isinstance(inner, gymnasium.spaces.Box) and isinstance(outer, gymnasium.spaces.Box):
        return inner.shape == outer.shape and bool(np.all((inner.low >= outer.low) & (inner.high <= outer.high)))
    both_discrete = isinstance(inner, gymnasium.spaces.Discrete) and isinstance(outer, gymnasium.spaces.Discrete)
    return both_discrete and outer.start <= inner.start and inner.start + inner.n <= outer.start + outer.n


def group(env: Env, reader: Reader, *, fewer_actions: bool = False) -> EnvGroup:
    """`env` behind the common interface, after checking that it has the agent's spaces.

    Args:
        fewer_actions: the agent's actions may be only a part of the environment's, as those inferred from logs are.
    """
    observation_space, action_space = env_spaces(env)
    acts_alike = action_space == reader.actions.space or (
        fewer_actions and _is_inside(reader.actions.space, action_space)
    )
    if _outline(reader.observations) != _outline(ObservationLayout(observation_space)) or not acts_alike:
        raise UsageError(
            f"The environment has spaces {observation_space} and {action_space}, but the agent was made for "
            f"{reader.observations.space} and {reader.actions.space}. For a vector environment, make the agent from "
            "its single_observation_space and single_action_space."
        )
    if type(env) is SyncVectorEnv:
        # Its bookkeeping costs more than a small environment's step, and hides resets.
        return LocalGroup(env.envs, reader)
    return VectorGroup(env, reader) if isinstance(env, VectorEnv) else LocalGroup([env], reader)
