"""The whole training state, as the folder `path` with one file in it that is replaced atomically."""

import os
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from filelock import FileLock

import tfrl
from tfrl.errors import CheckpointError, NonFiniteError, UsageError
from tfrl.math.schedules import Linear
from tfrl.models import preprocessing  # noqa: F401 (registers its layers with Keras)
from tfrl.saving import archive
from tfrl.saving.tracking import components, variables_by_attribute
from tfrl.spaces.config import space_from_config, space_to_config

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

FORMAT_VERSION = 1
FILE_NAME = "agent.zip"


def _describe(value: Any) -> Any:
    """A constructor argument as data. What cannot be described must be handed to `load` again."""
    if isinstance(value, Linear):
        return {"$linear": list(value)}
    if isinstance(value, gymnasium.Space):
        return {"$space": space_to_config(value)}
    try:
        with warnings.catch_warnings(action="ignore"):  # About lambdas, which `load` refuses by name.
            return keras.saving.serialize_keras_object(value)
    except (TypeError, ValueError, NotImplementedError):
        return {"class_name": type(value).__name__, "config": None}


def rebuild(name: str, config: Any, custom_objects: Mapping[str, Any]) -> Any:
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


def _plain_attributes(agent: "Agent") -> dict[str, Any]:
    """A subclass's own numbers and switches, which may have changed since its constructor ran."""
    return {
        name: value
        for name, value in vars(agent).items()
        if isinstance(value, bool | int | float | str) and name != "stop_training"
    }


def _outputs(agent: "Agent", leaves: list[np.ndarray]) -> np.ndarray:
    return agent.policy.outputs(list(map(tf.constant, leaves))).numpy()


def _check_probe(agent: "Agent", leaves: list[np.ndarray], outputs: np.ndarray) -> None:
    """Keras rebuilds a model that has no get_config with its default arguments, and says nothing."""
    if not np.allclose(_outputs(agent, leaves), outputs, atol=1e-2 * np.abs(outputs).max() + 1e-5, equal_nan=True):
        raise ValueError("the rebuilt network gives other outputs than the saved one")


def save(agent: "Agent", path: str | os.PathLike[str]) -> None:
    variables = {
        name: [np.asarray(one.numpy()) for one in group] for name, group in variables_by_attribute(agent).items()
    }
    for name, arrays in variables.items():
        if not all(np.isfinite(array).all() for array in arrays):
            raise NonFiniteError(f"NaN or infinity in {name} at step {agent.steps}. {path} was left as it was.")
    positional, keywords = agent._arguments
    probe = agent.observations.examples(2)
    settings = agent.settings.to_dict()
    tree = {
        "format_version": FORMAT_VERSION,
        "tfrl_version": tfrl.__version__,
        "class": [type(agent).__module__, type(agent).__name__],
        "positional": [_describe(value) for value in positional],
        "keywords": {name: _describe(value) for name, value in keywords.items() if name not in settings},
        "given_settings": [name for name in keywords if name in settings],
        "settings": {name: _describe(value) for name, value in settings.items()},
        "attributes": _plain_attributes(agent),
        "variables": variables,
        "probe": {"leaves": probe, "outputs": _outputs(agent, probe)},
        "state": agent._get_state(),
    }
    folder = Path(path)
    if folder.is_file():
        raise UsageError(f"A checkpoint is a folder, and {folder} is a file. Choose another path.")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        archive.write(folder / FILE_NAME, tree)


def _find_class(module: str, name: str, base: type, custom_objects: Mapping[str, Any]) -> Any:
    """Looks only among classes that are already imported."""
    if name in custom_objects:
        return custom_objects[name]
    if module.startswith("tfrl.") and name in tfrl.__all__:
        return getattr(tfrl, name)
    known = [base]
    for cls in known:
        known.extend(cls.__subclasses__())
    named = [cls for cls in known if cls.__name__ == name and not cls.__module__.startswith("tfrl.")]
    matches = [cls for cls in named if cls.__module__ == module] or named
    if not matches:
        raise CheckpointError(
            f"This checkpoint holds a {name}. Import that class first, or pass custom_objects={{{name!r}: {name}}}."
        )
    return matches[-1]


def _restore_variables(agent: "Agent", saved: dict[str, list[Any]]) -> None:
    def outline(groups: dict[str, list[Any]], name: str) -> list[tuple[int, ...]]:
        return [tuple(one.shape) for one in groups.get(name, [])]

    if any(not getattr(member, "built", True) for _, member in components(agent)) and agent.updates:
        _ = agent.trainer.learner.block  # Tracing builds what a subclass left for its first update.
    variables = variables_by_attribute(agent)
    for name in variables.keys() | saved.keys():
        if not agent.updates and outline(variables, name) == outline(saved, name)[: len(variables.get(name, []))]:
            continue  # Built by tracing, but never changed.
        if outline(variables, name) != outline(saved, name):
            raise ValueError(
                f"its {name} has shapes {outline(saved, name)}, and this agent's has {outline(variables, name)}"
            )
    for name, group in variables.items():
        for variable, stored in zip(group, saved[name]):
            variable.assign(archive.loaded(stored))


def _restore(tree: dict[str, Any], base: type, custom_objects: Mapping[str, Any]) -> "Agent":
    cls = _find_class(*tree["class"], base, custom_objects)  # type: ignore[call-arg]
    settings = {name: rebuild(name, config, custom_objects) for name, config in tree["settings"].items()}
    positional = [rebuild(f"argument {i}", config, custom_objects) for i, config in enumerate(tree["positional"], 1)]
    keywords = {name: rebuild(name, config, custom_objects) for name, config in tree["keywords"].items()}
    keywords |= {name: settings[name] for name in tree["given_settings"]}
    agent = cls.__new__(cls)
    # These win over the class's defaults, which a later release may have changed.
    agent._saved_settings = settings
    agent.__init__(*positional, **keywords)
    agent._arguments = positional, keywords
    vars(agent).update(tree["attributes"])
    agent._set_state(tree["state"])
    _restore_variables(agent, tree["variables"])
    _check_probe(agent, **archive.loaded(tree["probe"]))
    return agent


def load(path: str | os.PathLike[str], base: type, custom_objects: Mapping[str, Any]) -> "Agent":
    file = next((one for one in (Path(path, FILE_NAME), Path(path, "checkpoint", FILE_NAME)) if one.is_file()), None)
    if file is None:
        raise CheckpointError(f"No checkpoint at {path}. Give a run's folder, or the path that was passed to save.")
    try:
        with archive.read(file) as tree:
            if tree["format_version"] > FORMAT_VERSION:
                raise CheckpointError(
                    f"The checkpoint {file} has format version {tree['format_version']}, and this tfrl reads up to "
                    f"{FORMAT_VERSION}. Upgrade tfrl to {tree['tfrl_version']} or newer."
                )
            return _restore(tree, base, custom_objects)
    except (zipfile.BadZipFile, EOFError) as error:
        raise CheckpointError(
            f"The checkpoint {file} is truncated or damaged ({error}). Restore it from a copy."
        ) from error
    except UsageError:
        raise
    except (KeyError, ValueError) as error:
        raise CheckpointError(
            f"The checkpoint {file} does not match the agent that it describes: {error}. If the network is your own, "
            "give it get_config, or pass it to tfrl.load in custom_objects under its argument's name."
        ) from error
