"""A trained policy to start from, out of a run, a checkpoint or a SavedModel. Nothing is ever written there."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.saving import checkpoint
from tfrl.saving.best import use_best_policy
from tfrl.saving.exported import ExportedPolicy
from tfrl.saving.files import CHECKPOINT_FILE
from tfrl.saving.graphs import load_saved_model
from tfrl.saving.info import format_of, info_path, read_info
from tfrl.saving.versions import latest
from tfrl.spaces.observations import Observed
from tfrl.spaces.rows import State

_OF_INPUTS = ("normalize_observations", "center_pixels", "code_bits", "recurrent_units", "recurrent_cell")
_OF_LAYERS = ("hidden_units", "activation", "normalize_layers", "conv_layers", "conv_padding", "distribution")
_OF_VALUES = ("normalize_rewards", "value_bins", "dueling")


class Source(NamedTuple):
    """`weights` are the policy's after its `statistics` and without its `scale`. `agent` is a checkpoint's."""

    path: Path
    spaces: tuple[gymnasium.Space, gymnasium.Space]
    settings: State
    statistics: list[np.ndarray]
    weights: list[np.ndarray]
    scale: float | None
    serve: Callable[[Sequence[np.ndarray]], Mapping[str, Any]]
    agent: Any = None


def shaping(settings: Mapping[str, Any], own_networks: bool) -> State:
    """Those of an agent's settings that another needs in order to hold its policy."""
    names = [*_OF_INPUTS, *(() if own_networks else _OF_LAYERS)]
    if "dueling" in settings:  # The policy is the value network.
        names += _OF_VALUES[:1] if own_networks else _OF_VALUES
    # What was stored before there was a `code_bits` has none.
    found = {"code_bits": False} | {name: settings[name] for name in names if name in settings}
    # A Keras object cannot be written down here; the user passes it again.
    return {name: value for name, value in found.items() if not isinstance(value, dict) and not hasattr(value, "build")}


def _locate(path: Path) -> Path:
    """A checkpoint's file, or a SavedModel."""
    if format_of(path) != "savedmodel":
        raise UsageError(f"{path} has its weights folded in. Start from its run, checkpoint or SavedModel instead.")
    for file in (path / CHECKPOINT_FILE, path / "checkpoint" / CHECKPOINT_FILE):
        if file.is_file():
            return file
    for export in (path, path / "savedmodel", latest(path)):
        if info_path(export).is_file():
            return export
    raise UsageError(f"{path} is no run, checkpoint or export of tfrl, so nothing can start from it.")


def _split(variables: Sequence[Any], statistics: int) -> tuple[list[np.ndarray], list[np.ndarray], float | None]:
    arrays = [array for array in (np.asarray(one.numpy()) for one in variables) if array.dtype.kind not in "iu"]
    scales = [float(array) for array in arrays if not array.ndim]
    return arrays[:statistics], [array for array in arrays[statistics:] if array.ndim], next(iter(scales), None)


def _exported_weights(export: Path) -> tuple[list[np.ndarray], list[np.ndarray], float | None]:
    model = load_saved_model(export)
    return _split(model.variables, sum(variable.name.startswith("encoder/") for variable in model.variables))


def _inferred_settings(export: Path, info: State) -> State:
    """Exports of format 1 do not record them, but a built-in network's weights tell."""
    statistics, weights, scale = _exported_weights(export)
    *hidden, last = [weight for weight in weights if weight.ndim == 2] or [np.zeros((1, 1))]
    normalized = bool(hidden) and all(np.allclose(np.linalg.norm(one, axis=0), 1, atol=1e-3) for one in hidden)
    settings: State = {"hidden_units": [one.shape[1] for one in hidden], "normalize_layers": normalized}
    settings["code_bits"] = False
    settings["activation"] = "tanh" if info.get("algorithm") in ("ppo", "reinforce") else "relu"
    if kernels := [weight.shape for weight in weights if weight.ndim == 4]:
        # Every built-in convolution moves by half its size, except a small image's second.
        strides = [max(1, shape[0] // 2) for shape in kernels]
        is_small = [shape[::3] for shape in kernels] == [(3, 16), (3, 32)]
        settings["conv_layers"] = None if is_small else [[one[3], one[0], by] for one, by in zip(kernels, strides)]
    if statistics or not kernels:
        settings["normalize_observations"] = bool(statistics)
    if "q_values" in info["outputs"]:
        actions, width = info["outputs"]["q_values"]["shape"][1], last.shape[1]
        dueling = width % (actions + 1) == 0 and width != actions
        bins = width // (actions + dueling)
        settings |= {
            "normalize_rewards": scale is not None,
            "dueling": dueling,
            "value_bins": bins if bins > 1 else None,
        }
    return settings


def network_settings(path: str | os.PathLike[str]) -> State:
    """The settings with which an agent can start from the run, checkpoint or SavedModel at `path`."""
    if (found := _locate(Path(path))).is_dir():
        info = read_info(found)
        recorded = info.get("network")
        return _inferred_settings(found, info) if recorded is None else shaping(recorded, own_networks=False)
    with checkpoint.reading(found) as tree:
        settings, arguments = tree["settings"], [*tree["positional"], *tree["keywords"].values()]
        if "target_update" not in settings:  # Upgrading gives every agent of format 1 DQN's settings.
            settings.pop("dueling", None)
        own_networks = any(isinstance(one, dict) and "build_config" in one for one in arguments)
        found_settings = shaping({name: _plain(value) for name, value in settings.items()}, own_networks)
        # Revision 1 scaled the rewards, and no values.
        return found_settings | (
            {"normalize_rewards": False} if "dueling" in settings and settings["revision"] < 2 else {}
        )


def _plain(value: Any) -> Any:
    """Keras describes a tuple as an object."""
    is_tuple = isinstance(value, dict) and value.get("class_name") == "__tuple__"
    return [_plain(item) for item in value["config"]["value"]] if is_tuple else value


def open_source(path: Path, load: Callable[[Path], Any]) -> Source:
    """A run gives its best policy."""
    settings = network_settings(path)
    if (found := _locate(path)).is_dir():
        policy = ExportedPolicy(found)
        spaces = policy.observations.space, policy.actions.space
        return Source(
            path, spaces, settings, *_exported_weights(found), lambda leaves: policy.serve(Observed(list(leaves)))
        )
    agent = load(found.parent)
    if found.parent != path:
        use_best_policy(agent)
    statistics, weights, _ = _split(agent.policy.weights, len(agent.encoder.statistics))
    return Source(
        path,
        (agent.observation_space, agent.action_space),
        settings,
        statistics,
        weights,
        float(agent.value_scale),
        lambda leaves: agent.policy.serve(list(map(tf.constant, leaves))),
        agent,
    )
