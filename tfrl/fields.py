"""How a setting is declared and checked. Flags, presets and constructors all go through this."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from tfrl.errors import UsageError, unknown
from tfrl.math.schedules import Linear


class Kind(NamedTuple):
    """`convert` returns a value's canonical form, or raises ValueError or TypeError."""

    expected: str
    convert: Callable[[Any], Any]
    is_choice: bool = False
    is_switch: bool = False
    is_collection: bool = False  # Its flag takes several words.


def _require(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def number(low: float = -math.inf, high: float = math.inf, *, whole: bool = False) -> Kind:
    def convert(value: Any) -> float:
        _require(isinstance(value, numbers.Real) and not isinstance(value, bool), value)
        _require(math.isfinite(value) and low <= value <= high and (not whole or value == int(value)), value)
        return int(value) if whole else float(value)

    limits = f" from {low} to {high}" if high < math.inf else f" of at least {low}" if low > -math.inf else ""
    return Kind(("a whole number" if whole else "a number") + limits, convert)


def choice(*options: Any) -> Kind:
    def convert(value: Any) -> Any:
        return options[options.index(value.lower() if isinstance(value, str) else value)]

    return Kind("one of " + ", ".join(str(option).lower() for option in options), convert, is_choice=True)


def optional(kind: Kind) -> Kind:
    # TOML has no null, so files and flags say "none".
    return kind._replace(
        expected=f"{kind.expected}, or none",
        convert=lambda value: (
            None if value is None or (isinstance(value, str) and value.lower() == "none") else kind.convert(value)
        ),
    )


def sequence(kind: Kind) -> Kind:
    def convert(value: Any) -> tuple[Any, ...]:
        return tuple(map(kind.convert, value if isinstance(value, list | tuple) else [value]))

    return Kind(f"a list, each {kind.expected}", convert, is_collection=True)


def is_keras_object(value: object) -> bool:
    """Whether `value` is a Keras object or the saved configuration of one."""
    return hasattr(value, "get_config") or (isinstance(value, dict) and "class_name" in value)


def schedule(kind: Kind) -> Kind:
    def convert(value: Any) -> Any:
        if is_keras_object(value):
            return value
        if isinstance(value, Mapping):
            value = Linear(**value)
        if isinstance(value, list | tuple):
            start, end, steps = value
            return Linear(kind.convert(start), kind.convert(end), COUNT.convert(steps))
        return kind.convert(value)

    return Kind(f"{kind.expected}, a linear schedule (start, end, steps) or a Keras schedule", convert)


COUNT = number(1, whole=True)
CONVOLUTION = Kind("[filters, size, stride]", lambda value: _require(len(value) == 3, tuple(map(COUNT.convert, value))))
NATURAL = number(0, whole=True)
FRACTION = number(0, 1)
SIZE = number(0)
SWITCH = choice(True, False)._replace(is_switch=True)
TEXT = Kind("text", lambda value: _require(isinstance(value, str), value))
TABLE = Kind(
    "a table of names and values", lambda value: dict(_require(isinstance(value, Mapping), value)), is_collection=True
)
WRAPPER = Kind(
    "a dotted name, or a table with name and arguments",
    lambda value: _require(isinstance(value, str | dict), value),
)
LAYER = Kind("a Keras layer or its configuration", lambda value: _require(is_keras_object(value), value))
CELL = Kind(
    "gru, lstm, a Keras cell or its configuration",
    lambda value: value if is_keras_object(value) else choice("gru", "lstm").convert(value),
)
INITIALIZER = Kind(
    "a Keras initializer, its name or its configuration",
    lambda value: value if is_keras_object(value) else TEXT.convert(value),
)


def checked(name: str, value: Any, kind: Kind) -> Any:
    try:
        return kind.convert(value)
    except ValueError, TypeError:
        raise UsageError(f"{name} must be {kind.expected}. Received: {value!r}") from None


def setting(default: Any, kind: Kind, about: str) -> Any:
    metadata = {"kind": kind, "about": about}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checked:
    """A dataclass of settings. A subclass changes a default by naming the field again."""

    def __post_init__(self) -> None:
        for name, (kind, _) in self.declared().items():
            object.__setattr__(self, name, checked(name, getattr(self, name), kind))

    @classmethod
    def declared(cls) -> dict[str, tuple[Kind, str]]:
        """Each setting's kind and description."""
        return {
            field.name: (field.metadata["kind"], field.metadata["about"])
            for base in reversed(cls.__mro__[:-1])
            for field in dataclasses.fields(base)
            if field.metadata
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in names:
                raise unknown("setting", name, names)
        return cls(**cls.with_implied(values))

    @classmethod
    def with_implied(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values`, and the settings without which one of them would have no effect."""
        return dict(values)

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
