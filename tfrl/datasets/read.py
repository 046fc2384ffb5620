"""Finds a dataset's format, and reads it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gymnasium import spaces

from tfrl.datasets.checks import RowError
from tfrl.datasets.csv_header import Choices
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.minari_reader import minari_folder, read_minari
from tfrl.datasets.npz import read_npz
from tfrl.errors import UsageError, import_extra

_FORMATS = "Give a .csv or .npz file, or a Minari dataset's id or folder."


def read_dataset(
    path: str | os.PathLike[str],
    *,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    episode_column: str | None = None,
    reward_column: str | None = None,
    terminated_column: str | None = None,
    action_columns: Sequence[str] | None = None,
    observation_columns: Sequence[str] | None = None,
    ignore_columns: Sequence[str] | None = None,
) -> Dataset:
    """Reads a CSV file, an NPZ file, or a local Minari dataset by its id or folder.

    A space that is given takes the place of the file's own. The other options name a CSV file's columns.
    """
    choices = Choices(
        episode_column, reward_column, terminated_column, action_columns, observation_columns, ignore_columns
    )
    offered = {"observation_space": observation_space, "action_space": action_space}
    given = {name: space for name, space in offered.items() if space is not None}
    try:
        return _read(Path(path).expanduser(), given, choices)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error.__cause__
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error


def _read(path: Path, given: dict[str, Any], choices: Choices) -> Dataset:
    is_minari = minari_folder(path) or (not path.exists() and re.search(r"-v\d+$", path.name))
    if not is_minari:
        if path.is_dir() or not path.exists():
            raise UsageError(f"{'It is a folder' if path.exists() else 'There is no such file'}. {_FORMATS}")
        if path.suffix.lower() == ".csv":
            return _read_table(path, given, choices)
        if path.suffix.lower() != ".npz":
            raise UsageError(f"Its format is unknown. {_FORMATS}")
    if chosen := [name for name, value in choices._asdict().items() if value is not None]:
        raise UsageError(f"{chosen[0]} applies only to a CSV file. Leave it out.")
    arguments, inferred = (read_minari(path), ()) if is_minari else read_npz(path)
    dataset = Dataset(**arguments | given)
    dataset.inferred += tuple(name for name in inferred if name not in given)
    return dataset


def _read_table(path: Path, given: dict[str, Any], choices: Choices) -> Dataset:
    reader = import_extra("tfrl.datasets.csv_reader", "Reading a CSV file", "data")
    arguments, row_numbers = reader.read_csv(path, choices)
    try:
        return Dataset(**arguments | given)
    except RowError as error:
        raise UsageError(f"Row {row_numbers[error.row]}: {error.fault}") from None
