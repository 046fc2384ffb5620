"""Writes a table with one row a step."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.datasets.checks import as_table, stretches
from tfrl.datasets.csv_header import standard_header
from tfrl.datasets.files import replacing
from tfrl.errors import UsageError
from tfrl.spaces.observations import ObservationLayout, channel_axis


def _numbered(name: str, shape: tuple[int, ...]) -> list[str]:
    size = math.prod(shape)
    return [name] if size == 1 else [f"{name}_{index}" for index in range(size)]


def write_csv(path: Path, arguments: Mapping[str, Any]) -> None:
    leaves = ObservationLayout(arguments["observation_space"]).leaves
    if images := [leaf.space for leaf in leaves if channel_axis(leaf.space) is not None]:
        raise UsageError(f"A CSV file cannot hold the images of {images[0]}. Save to a .npz file.")
    if arguments["action_masks"] is not None:
        raise UsageError("A CSV file cannot hold action masks. Save to a .npz file.")
    names = arguments["columns"] or {
        "observation": [name for leaf in leaves for name in _numbered(leaf.name, leaf.shape)],
        "action": _numbered("action", arguments["action_space"].shape),
    }
    arrays = [arguments["episodes"], *(leaf.pick(arguments["observations"]) for leaf in leaves)]
    arrays += [arguments[name] for name in ("actions", "rewards", "terminated")]
    tables = [as_table(array.view(np.uint8) if array.dtype == bool else array) for array in arrays]
    with replacing(path, "x", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(standard_header(names["observation"], names["action"]))
        for rows in stretches(*tables):
            # Python prints the shortest text that reads back as the same float.
            writer.writerows(zip(*(column for table in tables for column in table[rows].T.tolist())))
