"""Errors whose message is enough: the command line prints them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

# Begins a note that tfrl adds to someone else's exception, so that readers can tell it from the cause.
NOTE_PREFIX = "tfrl: "


class TfrlError(Exception):
    """Base of the errors that tfrl raises on purpose."""

    # With any other constructor, an error inside a traced hook would reach the user as AutoGraph's own type.
    __init__ = Exception.__init__


class UsageError(TfrlError, ValueError):
    """A setting, space, network, environment or path that cannot work."""


class CheckpointError(UsageError):
    """A checkpoint that is missing, damaged, mismatched or too new."""


class NonFiniteError(TfrlError, FloatingPointError):
    """A NaN or infinity in an observation, reward, loss or weight."""


class Interrupted(TfrlError):
    """A signal stopped a run, which has been saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> UsageError:
    """The error for a name that is not among `known`: with the nearest one, else `otherwise`, else all."""
    by_lower = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    otherwise = otherwise or f"Use one of: {', '.join(by_lower.values())}."
    hint = f"Did you mean {by_lower[nearest[0]]!r}?" if nearest else otherwise
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


def missing_extra(purpose: str, extra: str) -> UsageError:
    tools = ", which takes SWIG and a C++ compiler to install" if extra == "box2d" else ""
    return UsageError(f"{purpose} needs the {extra} extra{tools}. In tfrl's folder, run: pip install '.[{extra}]'")


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error
