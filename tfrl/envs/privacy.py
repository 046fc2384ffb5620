"""What may travel with a model. Any text could be a secret, so only Gymnasium's, ALE's and tfrl's is kept."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs import atari
from tfrl.envs.imports import Wrapping, is_trusted, wrapper_name
from tfrl.errors import UsageError

# The key, beside an environment's arguments or among a wrapper's, of the names whose values were left out.
WITHHELD = "withheld_args"
_PLACEHOLDER = re.compile(r"<\w+>")  # What 0.1 recorded for an object.


def _plain(value: object, keep_text: bool) -> Any:
    """`value` as JSON. Raises TypeError if any part of it may not travel, or cannot."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(member, keep_text) for member in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) and key.isidentifier() for key in value):
        return {key: _plain(member, keep_text) for key, member in value.items()}
    if value is None or isinstance(value, int | float):
        return value
    if keep_text and isinstance(value, str) and not _PLACEHOLDER.fullmatch(value):
        return value
    raise TypeError


def _split(arguments: Mapping[str, Any], keep_text: bool) -> tuple[dict[str, Any], list[str]]:
    """The arguments that may travel, and the names of the others."""
    kept = {}
    for name, value in arguments.items():
        with contextlib.suppress(TypeError):
            kept[name] = _plain(value, keep_text)
    return kept, [name for name in arguments if name not in kept]


def _is_stock(env_id: str | None) -> bool:
    """Whether `env_id` names an environment of Gymnasium's or ALE's. Imports nothing that it names."""
    module, _, name = (env_id or "").rpartition(":")
    if not name or (module and not is_trusted(module)):
        return False
    if name not in gymnasium.registry:
        with contextlib.suppress(UsageError):
            atari.register_games(name)
    return name in gymnasium.registry and is_trusted(str(gymnasium.registry[name].entry_point))


def _public_wrapper(wrapper: Wrapping) -> Wrapping:
    if isinstance(wrapper, str):
        return wrapper
    name = wrapper_name(wrapper)
    kept, withheld = _split({key: wrapper[key] for key in wrapper if key not in ("name", WITHHELD)}, is_trusted(name))
    withheld += wrapper.get(WITHHELD, [])
    return {"name": name, **kept, **({WITHHELD: sorted(withheld)} if withheld else {})}


def public_task(task: Mapping[str, Any]) -> dict[str, Any]:
    """`task`, with its `env_args` and `wrappers` fit for a stranger. It may be an old record, or public already."""
    arguments = task.get("env_args") or {}
    kept, withheld = _split(arguments, keep_text=bool(arguments) and _is_stock(task.get("env_id")))
    return {
        **task,
        "env_args": kept,
        WITHHELD: sorted({*withheld, *task.get(WITHHELD, ())} - kept.keys()),
        "wrappers": list(map(_public_wrapper, task.get("wrappers") or ())),
    }
