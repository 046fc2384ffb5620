"""Algorithms by name: tfrl's own, which need no TensorFlow until one is made, and `module:Class`."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import tfrl
from tfrl.envs.imports import import_named
from tfrl.errors import UsageError, unknown
from tfrl.fields import SWITCH, TEXT, Checked, Kind, number, optional, sequence
from tfrl.settings import ALGORITHMS, AgentSettings

_ANYTHING = Kind("anything", lambda value: value)
_KINDS_BY_TYPE = {
    "bool": SWITCH,
    "int": number(whole=True),
    "float": number(),
    "str": TEXT,
    "tuple": sequence(_ANYTHING),
    "list": sequence(_ANYTHING),
}
_NETWORKS = ("q_network", "actor", "critic")
FUNCTION = Kind("MODULE:FUNCTION", lambda value: re.fullmatch(r"[\w.]+:[\w.]+", value)[0])  # type: ignore[index]


def algorithm_name(name: str) -> str:
    if ":" in name:
        return name
    if name.lower() not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS, f"Use one of {', '.join(ALGORITHMS)}, or MODULE:CLASS.")
    return name.lower()


def title(algorithm: str) -> str:
    """The name of its class."""
    return algorithm.upper() if algorithm in ALGORITHMS else re.split(r"[.:]", algorithm)[-1]


def agent_class(algorithm: str) -> Any:
    found = getattr(tfrl, title(algorithm)) if algorithm in ALGORITHMS else import_named(algorithm)
    if not (isinstance(found, type) and issubclass(found, tfrl.Agent)):
        raise UsageError(f"{algorithm} is no agent. Name a class that derives from one of tfrl's.")
    return found


def settings_class(algorithm: str) -> type[AgentSettings]:
    return ALGORITHMS.get(algorithm) or agent_class(algorithm).settings_class


def imitates(algorithm: str) -> bool:
    """Whether it only copies the actions in its logs, and learns no values."""
    return algorithm == "bc" if algorithm in ALGORITHMS else not getattr(agent_class(algorithm), "bootstraps", True)


def unchecked_settings(names: Iterable[str]) -> type[AgentSettings]:
    """Stands in for the settings of a class that is not to be imported."""
    known = AgentSettings.declared()
    own = [(name, Any, None) for name in names if name not in known and not is_network(name)]
    return dataclasses.make_dataclass("Unchecked", own, bases=(AgentSettings,), frozen=True, kw_only=True)


def _kind_by_type(field: dataclasses.Field[Any]) -> Kind:
    written = field.type.__name__ if isinstance(field.type, type) else str(field.type)
    types = [part.strip().partition("[")[0] for part in written.split("|") if part.strip() != "None"]
    kind = _KINDS_BY_TYPE.get(types[0], _ANYTHING) if len(types) == 1 else _ANYTHING
    return optional(kind) if kind is _ANYTHING or "None" in written or field.default is None else kind


def declared(settings: type[Checked]) -> dict[str, tuple[Kind, str]]:
    """Each setting's kind and description. A plain dataclass field's kind follows from its type."""
    known = settings.declared()
    return known | {one.name: (_kind_by_type(one), "") for one in dataclasses.fields(settings) if one.name not in known}


def is_network(name: str) -> bool:
    """Whether a constructor's argument of this name, if it is no setting, takes a network."""
    return name in _NETWORKS or name.endswith("network")


def network_flags() -> dict[str, tuple[Kind, str]]:
    return dict.fromkeys(_NETWORKS, (FUNCTION, "MODULE:FUNCTION, which builds it from the two spaces"))
