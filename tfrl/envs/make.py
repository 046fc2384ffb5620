"""Environments by name."""

import contextlib
import dataclasses
import difflib
import functools
import os
import pkgutil
import signal
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from tfrl.envs import atari
from tfrl.envs.imports import Wrapping, finding_own_modules, import_own, is_trusted, wrapper_name
from tfrl.errors import UsageError, missing_extra, unknown

# A wrapper's class and arguments.
_Resolved = tuple[type, dict[str, Any]]


def find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        import_own(module)
    if name not in gymnasium.registry and not module:
        # It may be a game. Without ale_py, a near miss is more likely a typing mistake.
        near = difflib.get_close_matches(name, gymnasium.registry, cutoff=0.85)
        with contextlib.suppress(*([UsageError] if near else [])):
            atari.register_games(env_id)
    if name not in gymnasium.registry:
        raise unknown("environment", name, gymnasium.registry, "For your own, write MODULE:NAME.")
    return gymnasium.spec(name)


def _resolve(wrapper: Wrapping) -> _Resolved:
    name = wrapper_name(wrapper)
    try:
        with finding_own_modules([name]):
            cls = pkgutil.resolve_name(name)
        if not (isinstance(cls, type) and issubclass(cls, gymnasium.Wrapper | VectorWrapper)):
            raise TypeError("it is no Gymnasium wrapper class")
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot find the wrapper {name!r}: {error}. Name it in full, as gymnasium.wrappers.TimeLimit."
        ) from error
    arguments = {} if isinstance(wrapper, str) else {key: value for key, value in wrapper.items() if key != "name"}
    if is_trusted(name) and isinstance(arguments.get("shape"), list):
        arguments["shape"] = tuple(arguments["shape"])  # Gymnasium insists on a tuple, which files cannot hold.
    return cls, arguments


def resolve_wrappers(wrappers: Sequence[Wrapping]) -> tuple[list[_Resolved], list[_Resolved]]:
    """Those of each environment, and those of the vector environment around them."""
    resolved = list(map(_resolve, wrappers))
    inner = [one for one in resolved if not issubclass(one[0], VectorWrapper)]
    if resolved[: len(inner)] != inner:
        raise UsageError("A vector wrapper comes before a wrapper of single environments. List vector wrappers last.")
    return inner, resolved[len(inner) :]


def wrap(env: Any, wrappers: Sequence[_Resolved]) -> Any:
    for cls, arguments in wrappers:
        try:
            env = cls(env, **arguments)
        except (AssertionError, TypeError, ValueError) as error:
            env.close()
            raise UsageError(
                f"Cannot apply the wrapper {cls.__name__}: {error}. Check its arguments, and the spaces that it takes."
            ) from error
    return env


def _cannot_make(env_id: str, arguments: dict[str, Any], error: TypeError) -> UsageError:
    # Gymnasium's message repeats the arguments' values, which may be secrets.
    cause = error.__cause__ or error.__context__ or error
    return UsageError(f"Cannot make {env_id} with the arguments {list(arguments)}: {cause}")


def _make_one(
    source: str | EnvSpec,
    arguments: dict[str, Any],
    wrappers: Sequence[_Resolved],
    parent: int,
    ignored: Sequence[signal.Signals],
) -> gymnasium.Env:
    """Runs in worker processes too, which start with nothing registered."""
    # Signals reach every process of a terminal or a job, and the parent needs its workers until it has saved.
    for number in ignored if os.getpid() != parent else ():
        # A simulator's own processes would inherit SIG_IGN, and then `terminate` could not end them.
        signal.signal(number, signal.SIG_IGN if number == signal.SIGINT else lambda *_: None)
    spec = find_spec(source) if isinstance(source, str) else source
    try:
        # Tfrl checks what it relies on. Making from the spec skips the advice to change a chosen version.
        env = gymnasium.make(spec, **{"disable_env_checker": True, **arguments})
    except gymnasium.error.DependencyNotInstalled as error:
        extra = next((name for name in ("box2d", "mujoco") if name in str(spec.entry_point)), None)
        raise (missing_extra(spec.id, extra) if extra else UsageError(str(error))) from error
    except TypeError as error:
        raise _cannot_make(spec.id, arguments, error) from None
    return wrap(env, wrappers)


def _portable(env_id: str, spec: EnvSpec) -> str | EnvSpec:
    """The id if a worker can find it. What this program registered itself has to be sent along."""
    if env_id.rpartition(":")[0] not in ("", "__main__") or str(spec.entry_point).startswith("ale_py"):
        return env_id
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return dataclasses.replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point))
    return spec


def _build(
    env_id: str,
    arguments: dict[str, Any],
    wrappers: Sequence[Wrapping],
    count: int,
    workers: bool,
    ignored: Sequence[signal.Signals],
) -> gymnasium.Env | VectorEnv:
    with finding_own_modules([env_id.rpartition(":")[0], *map(wrapper_name, wrappers)]):
        spec, (inner, outer) = find_spec(env_id), resolve_wrappers(wrappers)
        if spec.namespace == "ALE":
            if inner:
                raise UsageError(
                    f"{env_id} is a vector environment, and {inner[0][0].__name__} wraps single ones. "
                    "Use a wrapper from gymnasium.wrappers.vector."
                )
            try:
                return wrap(atari.make_stacked_games(env_id, count, arguments), outer)
            except TypeError as error:
                raise _cannot_make(env_id, arguments, error) from None
        source = _portable(env_id, spec) if workers else spec
        make = functools.partial(_make_one, source, arguments, inner, os.getpid(), ignored)
        if workers:
            # Forking a process in which TensorFlow runs can hang. Some vector wrappers need the default mode.
            mode = AutoresetMode.NEXT_STEP if outer else AutoresetMode.DISABLED
            return wrap(AsyncVectorEnv([make] * count, context="spawn", autoreset_mode=mode), outer)
        return make() if count == 1 and not outer else wrap(SyncVectorEnv([make] * count), outer)


def make_env(
    env_id: str,
    *,
    num_envs: int = 1,
    workers: bool = False,
    env_args: dict[str, Any] | None = None,
    wrappers: Sequence[Wrapping] = (),
) -> Any:
    """The environment that `tfrl train` would use.

    Args:
        env_id: a Gymnasium id, or `module:Name-v0` where importing `module` registers it. The module may be
            in the current folder. An `ALE/` id gives ALE's vector environment, with raw rewards.
        num_envs: more than one gives a vector environment, as does a vector wrapper.
        workers: run each in a process of its own, which neither forks nor imports TensorFlow.
        env_args: keyword arguments for the environment.
        wrappers: dotted names, or tables with `name` and the wrapper's arguments. Vector wrappers come last.
    """
    return _build(env_id, dict(env_args or {}), wrappers, num_envs, workers, [signal.SIGINT])


@contextlib.contextmanager
def training_env(
    env_id: str, env_args: dict[str, Any], wrappers: Sequence[Wrapping], count: int, workers: bool
) -> Iterator[gymnasium.Env | VectorEnv]:
    """`make_env`, with workers that outlast SIGTERM and end with this block."""
    env = _build(env_id, env_args, wrappers, count, workers, [signal.SIGINT, signal.SIGTERM])
    try:
        yield env
    finally:
        if not isinstance(vector := env.unwrapped, AsyncVectorEnv):
            env.close()
        else:
            try:
                with contextlib.suppress(EOFError, OSError):  # A worker has died, which is the error to show.
                    env.close()
            finally:
                vector.closed = True
                for process in vector.processes:
                    process.kill()


@contextlib.contextmanager
def scoring_env(
    env_id: str, env_args: dict[str, Any], wrappers: Sequence[Wrapping], count: int
) -> Iterator[gymnasium.Env | VectorEnv]:
    """`make_env`, with whole games and raw scores."""
    if find_spec(env_id).namespace == "ALE":
        env_args = env_args | atari.WHOLE_GAMES
    with contextlib.closing(make_env(env_id, num_envs=count, env_args=env_args, wrappers=wrappers)) as env:
        yield env
