"""Turns the text of a table's cells into numbers and labels. Importing this needs the data extra."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.errors import UsageError

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_PLAIN_NUMBERS = "Save plain numbers, with one kind of decimal mark and no thousands separators or units."


def describe(cells: pa.Array, index: int, rows: np.ndarray, column: str) -> str:
    text = cells[index].as_buffer().to_pybytes().decode(errors="replace")
    return f"Row {rows[index]}, column {column!r} " + (f"holds {text[:40]!r}" if text else "is empty")


def filled(cells: pa.Array) -> np.ndarray:
    return pc.binary_length(cells).to_numpy() > 0


class NumberReader:
    """Reads a file's numbers a stretch at a time. Only the whole file tells what 1,234 means."""

    def __init__(self, delimiter: str) -> None:
        self._first_use: dict[str, str] = {}
        self._surely_decimal = {"."} if delimiter == "," else set()

    def read(self, cells: pa.Array, rows: np.ndarray, column: str) -> np.ndarray:
        try:
            values = pc.cast(cells, pa.float64()).to_numpy()
            marks = "."
        except pa.ArrowInvalid:
            text = pc.replace_substring(pc.ascii_lower(cells), ",", ".")
            for words, digit in ((["true", "yes"], "1"), (["false", "no"], "0")):
                text = pc.if_else(pc.is_in(text, pa.array(words)), digit, text)
            values = pc.cast(pc.if_else(pc.match_substring_regex(text, _NUMBER), text, "nan"), pa.float64()).to_numpy()
            marks = ".,"
        if not (finite := np.isfinite(values)).all():
            index = int(finite.argmin())
            remedy = f", which is not a finite number. {_PLAIN_NUMBERS}" if filled(cells)[index] else ". Fill it in."
            raise UsageError(
                f"{describe(cells, index, rows, column)}{remedy} Or leave the column out with ignore_columns."
            )
        for mark in marks:
            if mark not in self._first_use or mark not in self._surely_decimal:
                self._note(mark, cells, rows, column)
        return values

    def _note(self, mark: str, cells: pa.Array, rows: np.ndarray, column: str) -> None:
        marked = pc.match_substring(cells, mark)
        if marked.true_count:
            self._first_use.setdefault(mark, describe(cells, pc.index(marked, True).as_py(), rows, column))
            if pc.match_substring_regex(cells.filter(marked), _MAYBE_THOUSANDS).false_count:
                self._surely_decimal.add(mark)
        if len(self._first_use) > 1:
            raise UsageError(f"{self._first_use[',']}. {self._first_use['.']}. {_PLAIN_NUMBERS}")

    def finish(self) -> None:
        for mark in self._first_use.keys() - self._surely_decimal:
            raise UsageError(
                f"{self._first_use[mark]}, where {mark!r} may mark decimals or thousands. "
                "Save it with commas between cells, decimal points and no thousands separators."
            )


def episode_codes(parts: list[pa.Array], column: str) -> np.ndarray:
    """A number for each label. Labels stay text, since long ones would collide as floats."""
    encoded = pa.chunked_array(parts).cast(pa.binary()).dictionary_encode().combine_chunks()
    spellings: dict[str, bytes] = {}
    for label in encoded.dictionary.to_pylist():
        if re.fullmatch(rb"\d([.,]\d{1,5})?E\+\d\d", label):
            raise UsageError(
                f"Column {column!r} holds {label.decode()!r}: a spreadsheet has rounded its labels, which joins "
                "episodes. Format the column as text, and save it again from the original."
            )
        spelling = " ".join(label.decode(errors="surrogateescape").casefold().split())
        if (other := spellings.setdefault(spelling, label)) != label:
            raise UsageError(
                f"Column {column!r} holds {other.decode(errors='replace')!r} and {label.decode(errors='replace')!r}, "
                "which may be one episode or two. Spell them alike, or make them differ by more than case and spaces."
            )
    return encoded.indices.to_numpy()
