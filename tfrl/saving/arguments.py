"""An agent's constructor arguments as data, and back."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import keras

from tfrl.errors import CheckpointError
from tfrl.math.schedules import Linear
from tfrl.models.layers import layers_by_weights
from tfrl.spaces.config import space_from_config, space_to_config
from tfrl.spaces.rows import State


def describe(value: object) -> Any:
    """What cannot be described must be handed to `load` again."""
    if isinstance(value, Linear):
        return {"$linear": list(value)}
    if isinstance(value, gymnasium.Space):
        return {"$space": space_to_config(value)}
    try:
        with warnings.catch_warnings(action="ignore"):  # About lambdas, which `load` refuses by name.
            return keras.saving.serialize_keras_object(value)
    except TypeError, ValueError, NotImplementedError:
        return {"class_name": type(value).__name__, "config": None}


def rebuild(name: str, config: Any, custom_objects: Mapping[str, object]) -> Any:
    """The object for the argument `name`: the user's, or else one made from its Keras configuration."""
    if name in custom_objects:
        return custom_objects[name]
    match config:
        case {"$linear": values}:
            return Linear(*values)
        case {"$space": space}:
            return space_from_config(space)
    try:
        return keras.saving.deserialize_keras_object(config, dict(custom_objects), safe_mode=True)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        kind = config.get("class_name", "object") if isinstance(config, dict) else "object"
        raise CheckpointError(
            f"Cannot rebuild {name}, a {kind}. Pass tfrl.load a new one, as custom_objects={{{name!r}: ...}}; or, if "
            f"it has get_config and no lambda, its class, as custom_objects={{{kind!r}: {kind}}}."
        ) from error


def _named(positional: tuple[Any, ...] | list[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {**{f"argument {number}": value for number, value in enumerate(positional, 1)}, **keywords}


def _layers(named: Mapping[str, object]) -> dict[str, keras.Layer]:
    models = {name: value for name, value in named.items() if isinstance(value, keras.Layer)}
    return {
        f"{name}: {key}": layer for name, model in models.items() for key, layer in layers_by_weights(model).items()
    }


# What wins over today's defaults and global state when an agent is loaded: its settings and its dtype policy.
Saved = tuple[State, str]


class Arguments:
    """What an agent was made from."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], saved: Saved | None) -> None:
        self._count, self._named = len(args), _named(args, kwargs)
        self.has_networks = any(isinstance(one, keras.Model) for one in self._named.values())
        self.saved_settings = saved[0] if saved else None
        self.dtype_policy: str = saved[1] if saved else keras.config.dtype_policy().name
        self.initial: dict[str, dict[str, object]] = {}  # The parameters that constructing again would give.
        # As they are now: the agent copies them, and a later change is to one copy alone.
        self._optimizers = {
            name: describe(one) for name, one in self._named.items() if isinstance(one, keras.Optimizer)
        }

    def describe(self, settings: Mapping[str, object]) -> State:
        described = [(name, self._optimizers.get(name) or describe(value)) for name, value in self._named.items()]
        first: dict[int, str] = {}
        places = {place: first.setdefault(id(layer), place) for place, layer in _layers(self._named).items()}
        return {
            "positional": [config for _, config in described[: self._count]],
            "keywords": {name: config for name, config in described[self._count :] if name not in settings},
            "given_settings": [name for name in self._named if name in settings],
            "settings": {name: describe(value) for name, value in settings.items()},
            "dtype_policy": self.dtype_policy,
            "shared_layers": {place: original for place, original in places.items() if place != original},
        }


def rebuild_all(tree: State, custom_objects: Mapping[str, object]) -> tuple[tuple[Any, ...], State, Saved]:
    """The positional arguments, the keywords and the settings that `Arguments.describe` described."""
    settings = {name: rebuild(name, config, custom_objects) for name, config in tree["settings"].items()}
    configs, count = _named(tree["positional"], tree["keywords"]), len(tree["positional"])
    named = {name: rebuild(name, config, custom_objects) for name, config in configs.items()}
    layers = _layers(named) if tree["shared_layers"] else {}
    for place, original in tree["shared_layers"].items():
        # Keras rebuilds each model by itself. With one set of attributes, its two layers are one again.
        if place in layers and original in layers:
            object.__setattr__(layers[place], "__dict__", vars(layers[original]))
    items = list(named.items())
    keywords = dict(items[count:]) | {name: settings[name] for name in tree["given_settings"]}
    return tuple(value for _, value in items[:count]), keywords, (settings, tree["dtype_policy"])
