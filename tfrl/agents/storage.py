"""Making an agent: from a constructor's call, from a checkpoint, and as a copy."""

import abc
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tfrl
from tfrl.errors import CheckpointError
from tfrl.models.layers import sublayers
from tfrl.saving import arguments, checkpoint, tracking


class Construction(abc.ABCMeta):
    """Notes what an agent was made from, so that `load` needs no help from a subclass, and assembles it at the end."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.construct(args, kwargs, None)

    def construct(cls, args: tuple[Any, ...], kwargs: dict[str, Any], saved: arguments.Saved | None) -> Any:
        agent: Any = cls.__new__(cls)  # type: ignore[call-arg, arg-type]
        agent.made_from = arguments.Arguments(args, kwargs, saved)
        agent.__init__(*args, **kwargs)
        agent.assemble()
        agent.made_from.initial = checkpoint.parameters(agent)
        return agent


def _find_class(module: str, name: str, base: type, custom_objects: Mapping[str, object]) -> Any:
    """Looks only among tfrl's own classes and those that are already imported."""
    stock = getattr(tfrl, name) if name in tfrl.__all__ else None
    known = [base]
    for cls in known:
        known.extend(cls.__subclasses__())
    named = [cls for cls in known if cls.__name__ == name]
    # A script's class is in __main__ when it runs, and in its own module when it is imported.
    matches = [cls for cls in named if cls.__module__ == module] or [cls for cls in named if cls is not stock]
    if name not in custom_objects and not matches:
        raise CheckpointError(
            f"This checkpoint holds a {name}. Import that class first, or pass custom_objects={{{name!r}: {name}}}."
        )
    return custom_objects.get(name) or matches[-1]


def load_agent(path: str | os.PathLike[str], base: type, custom_objects: Mapping[str, object]) -> Any:
    with checkpoint.reading(checkpoint.find(path)) as tree:
        cls = _find_class(tree["class"][0], tree["class"][1], base, custom_objects)
        agent = cls.construct(*arguments.rebuild_all(tree, custom_objects))
        checkpoint.restore(agent, tree, custom_objects)
        return agent


def copy_agent(agent: checkpoint.Saved) -> Any:
    members = [agent, *(layer for network in tracking.networks(agent) for layer in sublayers(network))]
    members += tracking.optimizers(agent).values()
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save(agent, folder)
        return load_agent(folder, type(agent), {type(member).__name__: type(member) for member in members})


class BackupView:
    """An agent whose "weights" are its whole training state: without the replay, training could not go on."""

    built, optimizer = True, None

    def __init__(self, agent: checkpoint.Saved) -> None:
        self._agent = agent

    def save_weights(self, filepath: str, overwrite: bool = True) -> None:
        checkpoint.write(self._agent, Path(filepath))

    def load_weights(self, filepath: str) -> None:
        with checkpoint.reading(Path(filepath)) as tree:
            checkpoint.restore(self._agent, tree, {})
