"""What exports and checkpoints record about the environment that they were trained on."""

import multiprocessing.reduction
import operator
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

from tfrl.envs import atari
from tfrl.envs.imports import is_trusted
from tfrl.envs.privacy import WITHHELD, public_task
from tfrl.signatures import signature

_INCIDENTAL_ARGUMENTS = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers", "render_mode")


def _let_specs_through_pipes() -> None:
    """Runs in a worker. A spec may hold lambdas, which only the means by which Gymnasium sends `env_fns` can carry."""
    multiprocessing.reduction.register(
        EnvSpec, lambda spec: (operator.attrgetter("fn"), (gymnasium.vector.utils.CloudpickleWrapper(spec),))
    )


def env_spec(env: gymnasium.Env | VectorEnv | None) -> EnvSpec | None:
    """The spec of one environment of `env`."""
    vector: Any = getattr(env, "unwrapped", None)
    if isinstance(vector, AsyncVectorEnv):
        vector.set_attr("_tfrl_prepare", _let_specs_through_pipes)
        vector.call("_tfrl_prepare")
    spec = vector.get_attr("spec")[0] if hasattr(vector, "get_attr") else getattr(env, "spec", None)
    return spec if isinstance(spec, EnvSpec) else None  # EnvPool has a kind of its own.


def _vector_wrappers(env: object) -> list[dict[str, Any]]:
    """Innermost first. They do not record their arguments, so only the names of those are known."""
    if not isinstance(env, VectorWrapper):
        return []
    cls = type(env)
    names = list(signature(cls.__init__).parameters)[2:]
    return [*_vector_wrappers(env.env), {"name": f"{cls.__module__}:{cls.__name__}", WITHHELD: names}]


def _arguments(spec: EnvSpec) -> dict[str, Any]:
    arguments = {name: value for name, value in spec.kwargs.items() if name not in _INCIDENTAL_ARGUMENTS}
    if registered := gymnasium.registry.get(spec.id):
        if not is_trusted(str(spec.entry_point)):
            # Registering gives these again, so nobody need be asked for them.
            for name, value in registered.kwargs.items():
                if name in arguments and not isinstance(value, int | float) and repr(arguments[name]) == repr(value):
                    del arguments[name]
        if spec.max_episode_steps not in (None, registered.max_episode_steps):
            arguments["max_episode_steps"] = spec.max_episode_steps
    return arguments


def describe_env(env: gymnasium.Env | VectorEnv | None, previous: dict[str, Any] | None = None) -> dict[str, Any]:
    """The id, arguments and wrappers, as far as `env` knows them and they may travel."""
    if (spec := env_spec(env)) is None and previous and previous["env_id"]:
        return public_task(previous)
    arguments = _arguments(spec) if spec else {}
    wrappers = [{**(one.kwargs or {}), "name": one.entry_point} for one in (spec.additional_wrappers if spec else ())]
    wrappers += _vector_wrappers(env)
    notes = [atari.describe_stacks(arguments)] if spec and env is not None and atari.is_stacked(env) else []
    notes += ["Apply the wrappers listed here, in order."] if wrappers else []
    return public_task(
        {
            "env_id": spec and spec.id,
            "env_args": arguments,
            "wrappers": wrappers,
            "client_preprocessing": " ".join(notes) or None,
        }
    )
