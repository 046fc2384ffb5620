"""Gymnasium's NormalizeObservation and NormalizeReward, whose statistics no export or score could carry.

Each is switched off, so that it passes values on as they are, and the agent's own normalisation does its work.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import ClipReward, TransformObservation, TransformReward, vector
from gymnasium.wrappers.utils import RunningMeanStd

from tfrl.envs.group import Env
from tfrl.envs.imports import wrapper_name
from tfrl.errors import UsageError
from tfrl.settings import AgentSettings
from tfrl.spaces.rows import State

# By wrapper: where it keeps its statistics, those that often clip its result, and the setting that replaces it.
_KINDS = {
    "NormalizeObservation": ("obs_rms", (TransformObservation,), "normalize_observations"),
    "NormalizeReward": ("return_rms", (TransformReward, ClipReward), "normalize_rewards"),
}


class _Unchanging(RunningMeanStd):
    """Statistics by which a wrapper subtracts 0 and divides by 1."""

    def __init__(self, epsilon: float) -> None:
        self.mean, self.var = 0.0, 1.0 - epsilon

    def update(self, values: np.ndarray) -> None:
        pass


def _chains(env: Any) -> list[list[Any]]:
    """The wrappers of `env`, and of each environment in it that is in this process, from the outside in."""
    chain = []
    while env is not env.unwrapped:
        chain.append(env)
        env = env.env
    return [chain + inner[0] for inner in map(_chains, env.envs)] if isinstance(env, SyncVectorEnv) else [chain]


def _only_clips(wrapper: Any, shape: tuple[int, ...]) -> bool:
    """Whether it leaves small values alone."""
    values = np.full(shape, 0.125), np.full(shape, -0.5)
    return all(np.array_equal(wrapper.func(value), value) for value in values)


def _changes(env: Env, name: str) -> list[tuple[Any, str, object]]:
    """The attributes to set, of which objects, for the wrapper `name` to do nothing."""
    statistics, clippers, _ = _KINDS[name]
    changes: list[tuple[Any, str, object]] = []
    for chain in _chains(env):
        for depth, wrapper in enumerate(chain):
            if isinstance(wrapper, (getattr(gymnasium.wrappers, name), getattr(vector, name))):
                changes.append((wrapper, statistics, _Unchanging(wrapper.epsilon)))
                shape = wrapper.observation_space.shape if statistics == "obs_rms" else ()
                # What comes after it was meant for standardised values.
                for outer in (one for one in chain[:depth] if type(one) in clippers):
                    if not _only_clips(outer, shape):
                        raise UsageError(
                            f"{type(outer).__name__} changes what {name} gives, which is switched off so that scores "
                            f"and exports are the task's own. Apply it before {name}, or remove {name}."
                        )
                    changes.append((outer, "func", np.asarray))
    if isinstance(core := env.unwrapped, AsyncVectorEnv) and core.call("has_wrapper_attr", statistics)[0]:
        with contextlib.closing(core.env_fns[0]()) as copy:
            inside = _changes(copy, name)
        if len(inside) > 1:
            raise UsageError(
                f"In a worker process, a clip after {name} cannot be switched off with it. Remove both: the agent "
                "normalises and clips by itself."
            )
        changes += [(_Workers(core), statistics, value) for _, _, value in inside]
    return changes


class _Workers:
    """The workers' wrapper attributes, as attributes."""

    _env: AsyncVectorEnv

    def __init__(self, env: AsyncVectorEnv) -> None:
        vars(self)["_env"] = env

    def __getattr__(self, name: str) -> list[Any]:
        return list(self._env.get_attr(name))

    def __setattr__(self, name: str, value: object) -> None:
        self._env.set_attr(name, value)


def absorb(env: Env, env_info: State, settings: AgentSettings, steps: int) -> State:
    """The entry of `env_info` that names the wrappers whose work the agent does.

    An agent that has already learned from a wrapper's results goes on with them.
    """
    absorbed = env_info.get("absorbed_wrappers", [])
    learned_from = [str(wrapper) for wrapper in env_info["wrappers"] or []] if env_info["env_id"] else None
    for name, (_, _, setting) in _KINDS.items():
        is_new = not steps or (learned_from is not None and not any(name in one for one in learned_from))
        if name not in absorbed and is_new and _changes(env, name):
            if not getattr(settings, setting, False):
                raise UsageError(
                    f"The environment has the wrapper {name}, whose statistics an export could not carry, and the "
                    f"agent has {setting}=False. Switch that on, or remove the wrapper."
                )
            absorbed = [*absorbed, name]
    return {"absorbed_wrappers": absorbed} if absorbed else {}


@contextlib.contextmanager
def switched_off(env: Env, env_info: State, *, training: bool) -> Iterator[None]:
    """Rewards are raw within. Observations stay raw afterwards too, since `act` takes them so."""
    absorbed = env_info.get("absorbed_wrappers", [])
    for owner, name, value in _changes(env, "NormalizeObservation") if "NormalizeObservation" in absorbed else ():
        setattr(owner, name, value)
    changes = _changes(env, "NormalizeReward") if "NormalizeReward" in absorbed or not training else []
    with contextlib.ExitStack() as cleanup:
        for owner, name, value in changes:
            cleanup.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def without_absorbed(facts: State) -> State:
    """What an export tells its clients: they apply no wrapper that the policy has absorbed, nor the clip after it."""
    kept, clips = [], set[str]()
    for wrapper in facts.get("wrappers") or ():
        name = wrapper_name(wrapper).replace(":", ".").rpartition(".")[2]
        if name in facts.get("absorbed_wrappers", ()):
            clips |= {clipper.__name__ for clipper in _KINDS[name][1]}
        elif name not in clips:
            kept.append(wrapper)
    return facts | {"wrappers": kept} | ({} if kept else {"client_preprocessing": None}) if clips else facts


def same_task(described: State, env_info: State) -> bool:
    """Whether an environment is the one in `env_info`, with or without the wrappers that the agent has absorbed."""
    one, other = (without_absorbed(env_info | task) for task in (described, env_info))
    return all(one[key] == other[key] for key in ("env_id", "env_args", "wrappers"))
