"""NumPy archives: tfrl's own, and those with the constructor's or D4RL's names."""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.datasets.files import replacing, require_memory
from tfrl.errors import UsageError
from tfrl.spaces.config import space_from_config, space_to_config
from tfrl.spaces.observations import ObservationLayout

FORMAT_VERSION = 1
_DESCRIPTION = "tfrl_dataset"
_SPACES = ("observation_space", "action_space")
_NESTED = ("observations", "final_observations")
_PLAIN = ("actions", "rewards", "episodes", "terminated", "action_masks")
# The constructor's argument for each array's name.
_ARGUMENTS = {name: name for name in (*_NESTED, *_PLAIN, "truncated", "next_observations")} | {
    "terminals": "terminated",
    "terminations": "terminated",
    "timeouts": "truncated",
    "truncations": "truncated",
}


def write_npz(path: Path, arguments: Mapping[str, Any], inferred: tuple[str, ...]) -> None:
    description = {"version": FORMAT_VERSION, "inferred": inferred, "columns": arguments["columns"]}
    description |= {name: space_to_config(arguments[name]) for name in _SPACES}
    arrays = {name: arguments[name] for name in _PLAIN if arguments[name] is not None}
    for index, leaf in enumerate(ObservationLayout(arguments["observation_space"]).leaves):
        arrays |= {f"{name}/{index}": leaf.pick(arguments[name]) for name in _NESTED if arguments[name] is not None}
    arrays[_DESCRIPTION] = np.array(json.dumps(description))
    with replacing(path, "xb") as file:
        np.savez(file, **arrays)


def read_npz(path: Path) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The constructor's arguments, and which of the spaces among them were inferred before it was saved."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.removesuffix(".npy") for member in archive.namelist()]
            ours = _DESCRIPTION in names
            wanted = [name for name in names if ours or name in _ARGUMENTS]
            # The constructor copies them.
            require_memory(2 * sum(_array_bytes(archive, name) for name in wanted))
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: file[name] for name in wanted}
        return _own_arguments(arrays) if ours else (_foreign_arguments(arrays, names), ())
    except UsageError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"It is damaged, or is no NPZ file ({error}). Copy or save it again.") from error


def _array_bytes(archive: zipfile.ZipFile, name: str) -> int:
    npy = np.lib.format
    with archive.open(f"{name}.npy") as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise UsageError(f"Its {name!r} holds pickled objects, which could run code. Save arrays of numbers or text.")
    return math.prod(shape) * dtype.itemsize


def _own_arguments(arrays: dict[str, np.ndarray]) -> tuple[dict[str, Any], tuple[str, ...]]:
    description = json.loads(str(arrays[_DESCRIPTION]))
    if description["version"] > FORMAT_VERSION:
        raise UsageError(f"It has format {description['version']}, and this tfrl reads {FORMAT_VERSION}. Upgrade tfrl.")
    arguments = {name: space_from_config(description[name]) for name in _SPACES}
    layout = ObservationLayout(arguments["observation_space"])
    for name in _NESTED:
        if name == "observations" or f"{name}/0" in arrays:
            arguments[name] = layout.nest([arrays[f"{name}/{index}"] for index in range(len(layout.leaves))])
    arguments |= {name: arrays.get(name) for name in _PLAIN}
    return arguments | {"columns": description["columns"]}, tuple(description["inferred"])


def _foreign_arguments(arrays: dict[str, np.ndarray], names: list[str]) -> dict[str, Any]:
    arguments = {_ARGUMENTS[name]: array for name, array in arrays.items()}
    found = f"It has: {', '.join(names)}."
    if len(arguments) < len(arrays):
        raise UsageError(f"Two of its arrays mean the same, as terminals and terminated do. Keep one. {found}")
    if missing := [name for name in ("observations", "actions", "rewards") if name not in arguments]:
        raise UsageError(f"It needs an array named {missing[0]!r}. {found}")
    unclear = {"done", "dones"} & set(names) and "terminated" not in arguments
    if unclear or not arguments.keys() & {"episodes", "terminated", "truncated", "next_observations"}:
        raise UsageError(f"Nothing says how its episodes end. Add episodes, terminated or truncated. {found}")
    return arguments
