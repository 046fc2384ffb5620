"""A run's metrics.csv: one row an epoch."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tfrl.errors import UsageError
from tfrl.saving.files import write_text


def read_metrics(file: Path) -> list[dict[str, float]]:
    """The complete rows. A killed run may have left the last one cut short."""
    lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
    rows = [row for row in csv.DictReader(filter(str.strip, lines), restval="") if any(row.values())]
    try:
        return [
            {name: float("nan" if value in ("NA", "") else value) for name, value in row.items()}
            for row in (rows if not rows or all(rows[-1].values()) else rows[:-1])
        ]
    except (ValueError, TypeError) as error:
        raise UsageError(f"{file} must be comma-separated numbers, as tfrl wrote it: {error}") from error


def _lines(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def _cells(row: Mapping[str, float], columns: Sequence[str]) -> list[float]:
    values = [float(row.get(name, math.nan)) for name in columns]
    return [int(value) if name == "epoch" and value >= 0 else value for name, value in zip(columns, values)]


class MetricsFile:
    def __init__(self, file: Path, last_step: int) -> None:
        """Leaves out what a killed run logged after its checkpoint at `last_step`, since those steps run again."""
        self._file, self._columns = file, list[str]()
        rows = read_metrics(file)
        if any("steps" not in row for row in rows):
            raise UsageError(f"{file} has no column 'steps'. Restore it as tfrl wrote it.")
        self.rows = [row for row in rows if row["steps"] <= last_step]

    def write(self) -> None:
        self._columns = sorted({name for row in self.rows for name in row}, key=lambda name: (name != "epoch", name))
        table = [self._columns, *(_cells(row, self._columns) for row in self.rows)]
        write_text(self._file, _lines(table) if self.rows else "")  # type: ignore[arg-type]

    def add(self, row: dict[str, float]) -> None:
        """Appends `row`, or completes the last one if it is of the same step."""
        if self.rows and self.rows[-1]["steps"] == row["steps"]:
            self.rows[-1] = row | self.rows[-1] | {name: row[name] for name in row if name.startswith("val_")}
            self.write()
            return
        self.rows.append(row)
        if not row.keys() <= set(self._columns):
            self.write()
            return
        with self._file.open("a", encoding="utf-8", newline="") as file:
            file.write(_lines([_cells(row, self._columns)]))
