"""The agent that a run's configuration describes, new or from a checkpoint."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import keras

import tfrl
from tfrl.agents.agent import Agent
from tfrl.envs.imports import import_named, importing_nothing_from
from tfrl.errors import CheckpointError, UsageError
from tfrl.runs.algorithms import agent_class, is_network, title
from tfrl.runs.config import RunConfig
from tfrl.runs.folder import RunFolder
from tfrl.saving import checkpoint
from tfrl.saving.arguments import rebuild
from tfrl.settings import ALGORITHMS
from tfrl.signatures import signature

Spaces = Sequence[gymnasium.Space]  # Of observations, and of actions.


def _networks(config: RunConfig, spaces: Spaces) -> dict[str, Any]:
    constructors = [base.__init__ for base in agent_class(config.algorithm).__mro__]
    taken = {name for one in constructors for name in signature(one).parameters if is_network(name)}
    networks = {}
    for name, function in sorted(config.networks.items()):
        if name not in taken:
            raise UsageError(f"{config.algorithm} has no {name}. Its networks: {', '.join(sorted(taken)) or 'none'}.")
        build = import_named(function)
        try:
            signature(build).bind(*spaces)
        except TypeError:
            raise UsageError(f"{function} must be a function of (observation_space, action_space).") from None
        networks[name] = build(*spaces)
        if not isinstance(networks[name], keras.Model):
            raise UsageError(f"{function} must return a keras.Model. Received: {networks[name]!r}")
    return networks


def new_agent(config: RunConfig, spaces: Spaces) -> Agent:
    seed = secrets.randbits(31) if config.agent.seed is None else config.agent.seed
    if config.networks or config.algorithm not in ALGORITHMS:
        keras.utils.set_random_seed(seed % 2**32)  # The agent's seed does not reach the layers that a user makes.
    settings = config.agent.to_dict() | {"seed": seed}
    return agent_class(config.algorithm)(*spaces, **_networks(config, spaces), **settings)


def start_from(agent: Agent, source: RunFolder) -> None:
    try:
        agent.load_weights(source.path)
    except CheckpointError:
        if not (source.has_checkpoint() and source.savedmodel.exists()):
            raise
        agent.load_weights(source.savedmodel)  # It needs none of the code that the run was made with.


def load_run_agent(folder: RunFolder) -> Agent:
    """The latest agent, of the class and with the networks that config.toml names."""
    config = folder.config()
    with checkpoint.reading(checkpoint.find(folder.checkpoint)) as tree:
        made_as, spaces = tree["class"][1], tree["positional"]
    with importing_nothing_from(folder.path):
        if (cls := agent_class(config.algorithm)).__name__ != made_as:
            raise UsageError(
                f"{folder.config_file} has algorithm = {config.algorithm}, but the checkpoint was made with "
                f"{made_as}. Change it back, or start a new run."
            )
        networks = _networks(config, [rebuild("space", space, {}) for space in spaces]) if config.networks else {}
        return tfrl.load(folder.checkpoint, networks | {made_as: cls})


def load_lone_agent(path: Path, algorithm: str | None) -> Agent:
    """The agent of a checkpoint that is no run's. Only the user can say which module to import for it."""
    if algorithm:
        return tfrl.load(path, {title(algorithm): agent_class(algorithm)})
    file = checkpoint.find(path)
    try:
        return tfrl.load(path)
    except CheckpointError as error:
        with checkpoint.reading(file) as tree:
            module, name = tree["class"]
        if name in tfrl.__all__:
            raise
        named = f"{'MODULE' if module == '__main__' else module}:{name}"
        raise UsageError(
            f"{path} holds a {name}, whose module tfrl imports only if you trust and name it. Add: --agent {named}"
        ) from error
