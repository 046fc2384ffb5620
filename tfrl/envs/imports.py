"""Which modules the name of an environment, a wrapper, an agent or a network may import, and from where."""

import contextlib
import functools
import importlib
import operator
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from tfrl.errors import UsageError, unknown

# A dotted class name, or a table with `name` and the wrapper's arguments.
Wrapping = str | dict[str, Any]
_TRUSTED_PACKAGES = ("gymnasium", "ale_py", "tfrl")


def wrapper_name(wrapper: Wrapping) -> str:
    return wrapper if isinstance(wrapper, str) else str(wrapper.get("name", ""))


def is_trusted(dotted_name: str) -> bool:
    """Whether importing `dotted_name` runs only Gymnasium's, ALE's or tfrl's code."""
    return re.split(r"[.:]", dotted_name)[0] in _TRUSTED_PACKAGES


@contextlib.contextmanager
def finding_own_modules(names: Iterable[str]) -> Iterator[None]:
    """Imports also look in the current folder, but only if one of `names` is the user's own."""
    with contextlib.ExitStack() as cleanup:
        if any(name and not is_trusted(name) for name in names) and os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
            cleanup.callback(sys.path.remove, os.getcwd())
        yield


def import_own(module: str) -> ModuleType:
    """The module may be in the current folder."""
    try:
        with finding_own_modules([module]):
            return importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise UsageError(f"Cannot import {module!r}: {error}. Install it or run from its folder.") from error


def import_named(name: str) -> Any:
    """What `module:name` names."""
    module, _, attribute = name.partition(":")
    if not module:
        raise UsageError(f"{name!r} names no module. Write MODULE{name}.")
    found = import_own(module)
    try:
        return operator.attrgetter(attribute)(found)
    except AttributeError:
        raise unknown(f"name in {module}", attribute, dir(found), "Check its spelling.") from None


class _Fence:
    """An import hook that finds nothing, and refuses what would be found inside a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._leads_inside = functools.cache(lambda place: place.resolve().is_relative_to(self._folder))

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if spec := PathFinder.find_spec(name, path):
            for place in map(Path, [spec.origin] if spec.origin else spec.submodule_search_locations or ()):
                # Each ancestor is resolved, since a link may lead into the folder or out of it.
                if any(map(self._leads_inside, (place, *place.parents))):
                    raise ImportError(f"{place} is inside the run's folder, from which tfrl imports nothing")


@contextlib.contextmanager
def importing_nothing_from(folder: Path) -> Iterator[None]:
    sys.meta_path.insert(0, fence := _Fence(folder))
    try:
        yield
    finally:
        sys.meta_path.remove(fence)
