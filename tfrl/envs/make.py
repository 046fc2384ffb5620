"""Environments by name."""

import contextlib
import functools
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tfrl.envs import atari
from tfrl.errors import UsageError, missing_extra, unknown


def _find_spec(env_id: str) -> Any:
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UsageError(
                f"Cannot import {module!r}: {error}. Install it or run from its folder."
            ) from error
    if name not in gymnasium.registry and not module:
        try:
            atari.register_games(env_id)
        except UsageError:
            # A near miss is a typing mistake, not a missing game.
            if "Did you mean" not in str(unknown("environment", name, gymnasium.registry)) or "ALE/" in name:
                raise
    if name not in gymnasium.registry:
        error_text = str(unknown("environment", name, gymnasium.registry)).partition(" Use ")[0]
        raise UsageError(f"{error_text} For your own, write MODULE:NAME.")
    return gymnasium.spec(name)


def _wrap(env: Any, wrappers: Sequence[Any]) -> Any:
    for wrapper in wrappers:
        arguments = {"name": wrapper} if isinstance(wrapper, str) else dict(wrapper)
        name = arguments.pop("name", "")
        try:
            env = pkgutil.resolve_name(name)(env, **arguments)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise UsageError(
                f"Cannot apply the wrapper {name!r}: {error}. Name it in full, as gymnasium.wrappers.TimeLimit."
            ) from error
    return env


def _make_one(env_id: str, arguments: dict[str, Any], wrappers: Sequence[Any]) -> gymnasium.Env:
    """Runs in worker processes too, which start with nothing registered."""
    spec = _find_spec(env_id)
    try:
        # The checker's warnings repeat for each copy, and tfrl checks what it relies on.
        return _wrap(gymnasium.make(spec.id, **{"disable_env_checker": True, **arguments}), wrappers)
    except gymnasium.error.DependencyNotInstalled as error:
        extra = next((name for name in ("box2d", "mujoco") if name in str(spec.entry_point)), None)
        raise (missing_extra(env_id, extra) if extra else UsageError(str(error))) from error
    except TypeError as error:
        raise UsageError(f"Cannot make {env_id} with the arguments {arguments}: {error}") from error


def make_env(
    env_id: str,
    *,
    num_envs: int = 1,
    workers: bool = False,
    env_args: dict[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
) -> Any:
    """The environment that `tfrl train` would use.

    Args:
        env_id: a Gymnasium id, or `module:Name-v0` where importing `module` registers it. The module may be
            in the current folder. An `ALE/` id gives ALE's vector environment, with raw rewards.
        num_envs: more than one gives a vector environment.
        workers: run each in a process of its own, which neither forks nor imports TensorFlow.
        env_args: keyword arguments for the environment.
        wrappers: dotted names, or tables with `name` and the wrapper's arguments.
    """
    arguments = dict(env_args or {})
    with contextlib.ExitStack() as cleanup:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
            cleanup.callback(sys.path.remove, os.getcwd())
        if _find_spec(env_id).namespace == "ALE":
            try:
                return _wrap(atari.make_stacked_games(env_id, num_envs, arguments), wrappers)
            except TypeError as error:
                raise UsageError(f"Cannot make {env_id} with the arguments {arguments}: {error}") from error
        make = functools.partial(_make_one, env_id, arguments, tuple(wrappers))
        if workers:
            # Forking a process in which TensorFlow runs can hang.
            return AsyncVectorEnv([make] * num_envs, context="spawn", autoreset_mode=AutoresetMode.DISABLED)
        return make() if num_envs == 1 else SyncVectorEnv([make] * num_envs)
