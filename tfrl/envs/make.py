"""Environments by name."""

import contextlib
import difflib
import functools
import importlib
import os
import pkgutil
import signal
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
            raise UsageError(f"Cannot import {module!r}: {error}. Install it or run from its folder.") from error
    if name not in gymnasium.registry and not module:
        # It may be a game. Without ale_py, a near miss is more likely a typing mistake.
        near = difflib.get_close_matches(name, gymnasium.registry, cutoff=0.85)
        with contextlib.suppress(*([UsageError] if near else [])):
            atari.register_games(env_id)
    if name not in gymnasium.registry:
        raise unknown("environment", name, gymnasium.registry, "For your own, write MODULE:NAME.")
    return gymnasium.spec(name)


def _wrap(env: Any, wrappers: Sequence[Any]) -> Any:
    for wrapper in wrappers:
        arguments = {"name": wrapper} if isinstance(wrapper, str) else dict(wrapper)
        name = arguments.pop("name", "")
        try:
            cls = pkgutil.resolve_name(name)
            if not (isinstance(cls, type) and issubclass(cls, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)):
                raise TypeError("it is no Gymnasium wrapper class")
            env = cls(env, **arguments)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise UsageError(
                f"Cannot apply the wrapper {name!r}: {error}. Name it in full, as gymnasium.wrappers.TimeLimit."
            ) from error
    return env


def _make_one(env_id: str, arguments: dict[str, Any], wrappers: Sequence[Any], parent: int) -> gymnasium.Env:
    """Runs in worker processes too, which start with nothing registered."""
    if os.getpid() != parent:
        # Ctrl-C reaches every process of the terminal, and the parent needs its workers until it has saved.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    spec = _find_spec(env_id)
    try:
        # Tfrl checks what it relies on. Making from the spec skips the advice to change a chosen version.
        return _wrap(gymnasium.make(spec, **{"disable_env_checker": True, **arguments}), wrappers)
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
        make = functools.partial(_make_one, env_id, arguments, tuple(wrappers), os.getpid())
        if workers:
            # Forking a process in which TensorFlow runs can hang.
            return AsyncVectorEnv([make] * num_envs, context="spawn", autoreset_mode=AutoresetMode.DISABLED)
        return make() if num_envs == 1 else SyncVectorEnv([make] * num_envs)
