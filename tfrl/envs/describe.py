"""What an export records about the environment that it was trained on."""

import json
import re
from typing import Any

import gymnasium

from tfrl.envs import atari

_INCIDENTAL_ARGUMENTS = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers", "render_mode")
# Arguments that hold credentials must not travel with a model.
_SECRET_WORDS = (
    "password",
    "passwd",
    "secret",
    "token",
    "credential",
    "api_key",
    "apikey",
    "access_key",
    "authorization",
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: _without_secrets(member)
            for name, member in value.items()
            if not any(word in name.lower().replace("-", "_") for word in _SECRET_WORDS)
        }
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    return _URL_LOGIN.sub("", value) if isinstance(value, str) else value


def public_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """`arguments` as JSON values, with no credentials at any depth."""
    text = json.dumps(arguments, default=lambda value: f"<{type(value).__name__}>", skipkeys=True)
    return _without_secrets(json.loads(text))


def env_spec(env: Any) -> Any:
    """The spec of one environment of `env`, or None."""
    if hasattr(getattr(env, "unwrapped", None), "get_attr"):
        return env.unwrapped.get_attr("spec")[0]
    return getattr(env, "spec", None)


def describe_env(env: Any, previous: dict[str, Any] | None = None) -> dict[str, Any]:
    """The id, arguments and wrappers, as far as `env`'s spec knows them."""
    if (spec := env_spec(env)) is None:
        return previous or {"env_id": None, "env_args": {}, "wrappers": [], "client_preprocessing": None}
    arguments = public_arguments(
        {name: value for name, value in spec.kwargs.items() if name not in _INCIDENTAL_ARGUMENTS}
    )
    registered = gymnasium.registry.get(spec.id)
    if registered and spec.max_episode_steps not in (None, registered.max_episode_steps):
        arguments["max_episode_steps"] = spec.max_episode_steps
    wrappers = [{"name": one.entry_point, **public_arguments(one.kwargs or {})} for one in spec.additional_wrappers]
    preprocessing = "Apply the wrappers listed here, in order." if wrappers else None
    return {
        "env_id": spec.id,
        "env_args": arguments,
        "wrappers": wrappers,
        "client_preprocessing": atari.describe_stacks(arguments) if atari.is_stacked(env) else preprocessing,
    }
