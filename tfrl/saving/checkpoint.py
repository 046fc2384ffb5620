"""The whole training state, as the folder `path` with one file in it that is replaced atomically."""

import contextlib
import numbers
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from filelock import FileLock

import tfrl
from tfrl.compiled.optimizers import innermost, schedule_of
from tfrl.errors import CheckpointError, NonFiniteError, UsageError
from tfrl.math.schedules import Linear
from tfrl.models.layers import layers_by_weights
from tfrl.models.policy import Policy
from tfrl.saving import archive, tracking
from tfrl.saving.arguments import Arguments, describe, rebuild
from tfrl.saving.files import CHECKPOINT_FILE
from tfrl.saving.upgrade import FORMAT_VERSION, upgraded
from tfrl.spaces.rows import State
from tfrl.training.exploration import Exploration
from tfrl.training.loop import Loop


class Saved(Protocol):
    """What saving needs of an agent. Its other attributes are searched for variables."""

    made_from: Arguments
    settings: Any
    policy: Policy
    exploration: Exploration
    trainer: Loop

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


def _outputs(policy: Policy, leaves: Sequence[np.ndarray]) -> np.ndarray:
    return policy.decide(list(map(tf.constant, leaves)))[0].numpy()


def parameters(agent: Saved) -> dict[str, dict[str, object]]:
    """What a user may replace by assigning to the exploration or to an optimizer."""
    return {
        "exploration": {name: one for name, one in vars(agent.exploration).items() if name[0] != "_"},
        "schedules": {name: schedule_of(optimizer) for name, optimizer in tracking.optimizers(agent).items()},
    }


def _changeable(agent: Saved) -> State:
    """What a user may have changed since the constructor ran, other than the values of variables."""
    plain = {name: one for name, one in vars(agent).items() if isinstance(one, numbers.Real | str | np.bool_ | Linear)}
    plain.pop("stop_training")
    replaced = {
        kind: {name: describe(one) for name, one in group.items() if one is not agent.made_from.initial[kind].get(name)}
        for kind, group in parameters(agent).items()
    }
    networks = tracking.networks(agent)
    return {
        "attributes": {name: describe(one) if isinstance(one, Linear) else one for name, one in plain.items()},
        **replaced,
        "frozen_layers": [[key for key, one in layers_by_weights(n).items() if not one.trainable] for n in networks],
        "trainable": [[weight.trainable for weight in network.weights] for network in networks],
    }


def _restore_changes(agent: Saved, changes: State, custom_objects: Mapping[str, object]) -> None:
    for name, value in changes["attributes"].items():
        vars(agent)[name] = rebuild(name, value, {}) if isinstance(value, dict) else value
    for name, config in changes["exploration"].items():
        setattr(agent.exploration, name, rebuild(name, config, custom_objects))
    optimizers = tracking.optimizers(agent)
    for name, config in changes["schedules"].items():
        innermost(optimizers[name]).learning_rate = rebuild("learning_rate", config, custom_objects)
    for network, frozen, trainable in zip(tracking.networks(agent), changes["frozen_layers"], changes["trainable"]):
        for key, layer in layers_by_weights(network).items():
            layer.trainable = key not in frozen
        for weight, flag in zip(network.weights, trainable):
            weight.trainable = flag


def write(agent: Saved, file: Path) -> None:
    state, groups = agent.get_state(), tracking.variables_by_attribute(agent)
    variables = {name: [np.asarray(one.numpy()) for one in group] for name, group in groups.items()}
    for name, arrays in variables.items():
        if not all(np.isfinite(array).all() for array in arrays):
            step = agent.trainer.memory.steps
            raise NonFiniteError(f"NaN or infinity in {name} at step {step}. {file.parent} was left as it was.")
    probe = agent.policy.encoder.layout.examples(2)
    tree = {
        "format_version": FORMAT_VERSION,
        "tfrl_version": tfrl.__version__,
        "class": [type(agent).__module__, type(agent).__name__],
        **agent.made_from.describe(agent.settings.to_dict()),
        "changes": _changeable(agent),
        "variables": variables,
        "probe": {"leaves": probe, "outputs": _outputs(agent.policy, probe)},
        "state": state,
    }
    archive.write(file, tree)


def save(agent: Saved, path: str | os.PathLike[str]) -> None:
    folder = Path(path)
    if folder.is_file():
        raise UsageError(f"A checkpoint is a folder, and {folder} is a file. Choose another path.")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        write(agent, folder / CHECKPOINT_FILE)


def find(path: str | os.PathLike[str]) -> Path:
    for file in (Path(path, CHECKPOINT_FILE), Path(path, "checkpoint", CHECKPOINT_FILE)):
        if file.is_file():
            return file
    raise CheckpointError(f"No checkpoint at {path}. Give a run's folder, or the path that was passed to save.")


@contextlib.contextmanager
def reading(file: Path) -> Iterator[State]:
    """The checkpoint in today's format. Whatever does not fit while it is open becomes a CheckpointError."""
    try:
        with archive.read(file) as tree:
            if tree["format_version"] > FORMAT_VERSION:
                raise CheckpointError(
                    f"The checkpoint {file} has format version {tree['format_version']}, and this tfrl reads up to "
                    f"{FORMAT_VERSION}. Upgrade tfrl to {tree['tfrl_version']} or newer."
                )
            yield upgraded(tree)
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


def _restore_variables(agent: Saved, saved: dict[str, list[archive.StoredArray]]) -> None:
    def outline(groups: Mapping[str, Sequence[Any]], name: str) -> list[tuple[int, ...]]:
        return [tuple(one.shape) for one in groups.get(name, [])]

    trained = agent.trainer.learner.updates
    if trained and any(not getattr(member, "built", True) for _, member in tracking.components(agent)):
        agent.trainer.trace()  # Tracing builds what a subclass left for its first update.
    variables = tracking.variables_by_attribute(agent)
    for name in variables.keys() | saved.keys():
        ours, theirs = outline(variables, name), outline(saved, name)
        # Before any update, the saved agent may have more: built by tracing, but never changed.
        if ours != (theirs if trained else theirs[: len(ours)]):
            raise ValueError(f"its {name} has shapes {theirs}, and this agent's has {ours}")
    for name, group in variables.items():
        for variable, stored in zip(group, saved[name]):
            variable.assign(archive.loaded(stored))


def restore(agent: Saved, tree: State, custom_objects: Mapping[str, object]) -> None:
    """Gives the state in `tree` to an agent that was made from the same arguments."""
    _restore_changes(agent, tree["changes"], custom_objects)
    unread = tree["state"]["trainer"]["memory"].pop("unread", None)
    state = archive.loaded(tree["state"])
    state["trainer"]["memory"]["unread"] = unread
    agent.set_state(state)
    _restore_variables(agent, tree["variables"])
    # Keras rebuilds a model that has no get_config with its default arguments, and says nothing.
    leaves, outputs = archive.loaded([tree["probe"]["leaves"], tree["probe"]["outputs"]])
    if not np.allclose(
        _outputs(agent.policy, leaves), outputs, atol=1e-2 * np.abs(outputs).max() + 1e-5, equal_nan=True
    ):
        raise ValueError("the rebuilt network gives other outputs than the saved one")
