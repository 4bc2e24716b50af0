"""Splits delimited text into rows of cells, and refuses quotes that would swallow a row."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.base.errors import DataError
from pilotage.text.files import MAX_TEXT_BYTES

_INVISIBLE = "\ufeff\u200b"  # Joined files keep their marks, and pasted text has the other.


class Row(NamedTuple):
    line: int
    cells: list[str]  # Without the empty ones at the end.
    written: int  # How many there were with those.
    is_comment: bool
    after_gap: bool  # Whether an empty row comes before it.


def read_rows(path: str, text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not empty, each with the line that it starts on."""
    raw: list[str] = []  # The lines of the row that is being read.

    def lines() -> Iterator[str]:
        for each in io.StringIO(text, newline=None):
            raw.append(each)
            yield each.lstrip("\ufeff")
        raw.append("")  # The reader only asks for more than the last line from inside quotes.

    line, after_gap = 1, False
    try:
        for written in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True):
            cells = [cell.strip().strip(_INVISIBLE) for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            # Quotes make a # part of a value, except that spreadsheets quote some lone comments.
            is_comment = raw[0].lstrip(" \ufeff").startswith("#") or (
                len(cells) == 1 and cells[0].startswith("# ")
            )
            if len(raw) > 1 and not _closes_its_quotes(raw, written, delimiter):
                raise DataError(f"{path}: line {line} opens a quote and never closes it. Close it.")
            if any(len(cell.encode()) > MAX_TEXT_BYTES for cell in cells):
                raise csv.Error
            if cells:
                yield Row(line, cells, len(written), is_comment, after_gap)
            line, after_gap = line + len(raw), not cells
            raw.clear()
    except csv.Error:
        raise DataError(
            f"{path}: line {line} has a value of over {MAX_TEXT_BYTES:,} bytes. "
            "Look for a quote that is never closed."
        ) from None


def _closes_its_quotes(raw: list[str], cells: list[str], delimiter: str) -> bool:
    """Whether a row of several lines has a value of several lines, and not two stray quotes."""
    try:
        list(csv.reader(raw, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    # Quotes that stand alone in their cells are ditto marks.
    dittos = any(cell[:1] in ("\n", delimiter) and cell.endswith(delimiter) for cell in cells)
    return not (dittos or raw[0].startswith("#"))
