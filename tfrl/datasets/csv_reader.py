"""Reads a table with one row a step. Importing this needs the data extra."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrl.datasets.csv_cells import NumberReader, describe, episode_codes, filled
from tfrl.datasets.csv_header import Choices, assign_roles, from_text, is_index
from tfrl.datasets.files import require_memory
from tfrl.errors import UsageError

_SAMPLE_BYTES = 2**18
# At the peak of reading: a cell as parsed, as typed and in order, and the indices that sort the rows.
_BYTES_A_CELL, _BYTES_A_ROW = 16, 64


class _Outline(NamedTuple):
    """What a file's beginning tells."""

    encoding: str
    delimiter: str
    header: list[str]
    header_row: int
    estimated_rows: float


def _outline(path: Path) -> _Outline:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES).rstrip(bytes(range(128, 256)))  # So as not to end inside a character.
    text = charset_normalizer.from_bytes(sample, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None or "\0" in str(text):
        raise UsageError("It is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    lines = io.StringIO(str(text), newline="").readlines()
    blank = next((index for index, line in enumerate(lines) if line.strip(' ,;|"\t\r\n')), None)
    if blank is None:
        raise UsageError("It is empty. It needs a row of column names, and a row for each step.")
    headers = {delimiter: next(csv.reader(lines[blank : blank + 20], delimiter=delimiter)) for delimiter in ",;\t|"}
    delimiter = max(headers, key=lambda one: len(headers[one]))
    header = [from_text(cell) for cell in headers[delimiter]]
    return _Outline(text.encoding, delimiter, header, blank + 1, len(lines) * path.stat().st_size / len(sample))


def _stretches(path: Path, outline: _Outline) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
    """The rows below the header that hold anything: their numbers in a spreadsheet, and their trimmed cells."""
    names = [str(place) for place in range(len(outline.header))]
    first = 1
    with pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=names, encoding=outline.encoding, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=outline.delimiter, ignore_empty_lines=False, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    ) as batches:
        for batch in batches:
            rows = np.arange(first, first + len(batch))
            first += len(batch)
            columns = [pc.ascii_trim_whitespace(column) for column in batch.columns]
            keep = np.any([filled(column) for column in columns], axis=0) & (rows > outline.header_row)
            if keep.any():
                yield rows[keep], columns if keep.all() else [column.filter(keep) for column in columns]


def read_csv(path: Path, choices: Choices) -> tuple[dict[str, Any], np.ndarray]:
    """The constructor's arguments, and each step's row as a spreadsheet numbers it."""
    try:
        return _read(path, _outline(path), choices)
    except (pa.ArrowInvalid, csv.Error, UnicodeError) as error:
        raise UsageError(
            f"{error}. Every row needs as many cells as the header, in one encoding. Correct it, or save it again "
            "from a spreadsheet as CSV UTF-8."
        ) from error


def _read(path: Path, outline: _Outline, choices: Choices) -> tuple[dict[str, Any], np.ndarray]:
    header = outline.header
    roles = assign_roles(header, choices)
    require_memory(outline.estimated_rows * (_BYTES_A_ROW + _BYTES_A_CELL * sum(map(len, roles.values()))))
    [episode] = roles.pop("episodes")
    unnamed = [place for place, name in enumerate(header) if not name and not is_index(name, place)]
    numbers = NumberReader(outline.delimiter)
    parts: dict[str, list[np.ndarray]] = {role: [] for role in roles}
    labels, row_numbers = [], []
    for rows, columns in _stretches(path, outline):
        for place in unnamed if choices.observation_columns is None else ():
            if (used := filled(columns[place])).any():
                raise UsageError(f"Column {place + 1} has no name, but a value in row {rows[used][0]}. Give it a name.")
        if not (labelled := filled(columns[episode])).all():
            cell = describe(columns[episode], int(labelled.argmin()), rows, header[episode])
            raise UsageError(f"{cell}. Give every step its episode, and remove rows that are not steps.")
        for role, places in roles.items():
            parts[role].append(np.stack([numbers.read(columns[place], rows, header[place]) for place in places], 1))
        labels.append(columns[episode])
        row_numbers.append(rows)
    if not labels:
        raise UsageError("It has no rows below its header. It needs a row for each step.")
    numbers.finish()
    arguments: dict[str, Any] = {role: np.concatenate(parts.pop(role)) for role in roles}
    arguments["episodes"] = episode_codes(labels, header[episode])
    arguments["columns"] = {role: [header[place] for place in roles[f"{role}s"]] for role in ("observation", "action")}
    return arguments, np.concatenate(row_numbers)
