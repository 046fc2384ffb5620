"""Noticing that someone else has played an environment. Its state can be anywhere, so only its calls tell."""

import functools
from collections.abc import Sequence
from typing import Any

_CALLS = ("step", "reset")


class Tripwire:
    """Stands in for the environments' `step` and `reset` until one is called, or until `remove`."""

    def __init__(self, envs: Sequence[object]) -> None:
        self.tripped = False
        self._covered = [(env, name, vars(env).get(name)) for env in envs for name in _CALLS]
        for env, name, _ in self._covered:
            setattr(env, name, functools.partial(self._trip, env, name))

    def _trip(self, env: object, name: str, *args: Any, **kwargs: Any) -> Any:
        self.tripped = True
        self.remove()
        return getattr(env, name)(*args, **kwargs)

    def remove(self) -> None:
        for env, name, own in self._covered:
            if own is None:
                vars(env).pop(name, None)
            else:
                setattr(env, name, own)
        self._covered = []
