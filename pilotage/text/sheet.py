"""Reads the text of a sample sheet, as spreadsheets save it and people type it. No I/O."""

import contextlib
import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.base.errors import DataError
from pilotage.text.files import MAX_ITEMS, MAX_TEXT_BYTES

# A column must not change how the shell or the job's programs behave.
_RESERVED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|SHELLOPTS|PWD|OLDPWD|IFS|ENV|CDPATH|GLOBIGNORE|TMPDIR|TMP|TEMP"
    r"|LANG|LANGUAGE|TZ|TERM|UID|EUID|PPID|GROUPS|RANDOM|SECONDS|LINENO|HOSTNAME|DISPLAY|PS[0-4]"
    r"|PYTHON(PATH|HOME)|PERL5LIB|R_LIBS|CLASSPATH|CUDA_VISIBLE_DEVICES|BASH"
    r"|(LD|LC|BASH|PILOTAGE|SLURM|OMP)_.*"
)
_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_TOTALS = ("total", "totals", "total:", "grand total", "sum")


class Row(NamedTuple):
    line: int
    cells: list[str]  # Without the empty ones at the end.
    written: int  # How many there were with those.


class Table(NamedTuple):
    first: int  # The first column that has a name.
    variables: dict[str, int]  # The column that each variable holds.
    withheld: list[str]  # Headings that are given only in lower case, such as PATH.
    rows: list[list[str]]


def parse(path: str, text: str, wanted: frozenset[str] = frozenset()) -> Table:
    """`wanted` has the variables that the step uses. They help to tell the header from a title."""
    stated = re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE)
    if stated:
        text = text[stated.end() :]
    delimiter = (
        stated[1] if stated else max(_DELIMITERS, key=lambda d: _delimiter_score(text, d, wanted))
    )
    rows = _rows(path, text, delimiter)
    start = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not start or not text.strip(_DELIMITERS + " \r\n"):
        raise DataError(
            f"{path} is empty. It needs a row of column names, then a row for each job."
        )
    at = _header(start, wanted)
    line, headings, _ = start[at]
    variables, withheld = _name_columns(path, line, headings)
    first = next(column for column, heading in enumerate(headings) if heading)
    body: list[list[str]] = []
    for line, cells, written in itertools.chain(start[at + 1 :], rows):
        if cells == headings or (len(cells) == 1 and cells[0].startswith("# ")):
            continue
        if len(cells) > len(headings):
            raise DataError(
                f"{path}: line {line} has {len(cells)} values for {len(headings)} columns. "
                f"Name every column, and put quotes around values that hold {delimiter!r}."
            )
        if len(cells) == 1 and len(headings) > 1 and written == 1:
            raise DataError(
                f'{path}: line {line} has only "{cells[0][:60]}" for {len(headings)} columns. '
                f"Remove it if it is a note, or add a {delimiter!r} for each empty value."
            )
        if len(body) == MAX_ITEMS:
            raise DataError(f"{path} has more than {MAX_ITEMS:,} rows. Split it.")
        row = cells + [""] * (len(headings) - len(cells))
        if not row[first] or (row[first].lower() in _TOTALS and not all(row[first:])):
            raise DataError(
                f'{path}: line {line} has "{row[first]}" under "{headings[first]}", the column '
                "that names each job. Fill the row in, or remove it if it holds units or totals."
            )
        body.append(row)
    if not body:
        raise DataError(f"{path} has column names and no rows. Add a row for each job.")
    return Table(first, variables, withheld, body)


def _rows(path: str, text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not empty, each with the line that it starts on."""
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from io.StringIO(text, newline=None)
        ended = True

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for written in reader:
            if ended:  # The reader only looks past the last line from inside quotes.
                raise DataError(f"{path}: line {line} opens a quote and never closes it. Close it.")
            cells = [cell.strip() for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            if any(len(cell.encode()) > MAX_TEXT_BYTES for cell in cells):
                raise csv.Error
            if cells:
                yield Row(line, cells, len(written))
            line = reader.line_num + 1
    except csv.Error:
        raise DataError(
            f"{path}: line {line} has a value of over {MAX_TEXT_BYTES:,} bytes. "
            "Look for a quote that is never closed."
        ) from None


def _delimiter_score(text: str, delimiter: str, wanted: frozenset[str]) -> tuple[int, int, int]:
    """How well the delimiter explains the start of the text. Greater is better."""
    rows: list[Row] = []
    with contextlib.suppress(DataError):  # If this delimiter wins, the error is met again.
        rows.extend(itertools.islice(_rows("", text, delimiter), _SAMPLE_ROWS))
    if not rows:
        return (0, 0, 0)
    at = _header(rows, wanted)
    headings = rows[at].cells
    alike = (
        sum(len(cells) == len(headings) for _, cells, _ in rows[at:]) if len(headings) > 1 else 0
    )
    return (_wanted_names(headings, wanted), alike, len(headings))


def _wanted_names(cells: list[str], wanted: frozenset[str]) -> int:
    return len({variable(cell).lower() for cell in cells} & {name.lower() for name in wanted})


def _header(rows: list[Row], wanted: frozenset[str]) -> int:
    """The row that names the most wanted variables, or else the first that is no title."""
    hits = [_wanted_names(cells, wanted) for _, cells, _ in rows]
    width = Counter(len(cells) for _, cells, _ in rows[::-1]).most_common(1)[0][0]
    first = next(at for at, (_, cells, _) in enumerate(rows) if len(cells) >= width)
    # Rows may leave their last values out, but a title never fills more than a cell or two.
    while first and len(rows[first - 1].cells) > 2:
        first -= 1
    best = hits.index(max(hits))
    return best if hits[best] > hits[first] and (best < first or hits[best] > 1) else first


def variable(heading: str) -> str:
    """`Sample ID` is $Sample_ID, and `2nd read` is $_2nd_read."""
    plain = "".join(
        c for c in unicodedata.normalize("NFKD", heading) if unicodedata.category(c) != "Mn"
    )
    name = "_".join(re.findall(r"[A-Za-z0-9_]+", plain))
    return "_" + name if name[:1].isdigit() else name


def _name_columns(path: str, line: int, headings: list[str]) -> tuple[dict[str, int], list[str]]:
    columns: dict[str, int] = {}
    for column, heading in enumerate(headings):
        if not heading:
            continue
        name = variable(heading) or f"column{column + 1}"
        if name in columns:
            raise DataError(
                f'{path}: line {line}: the columns "{headings[columns[name]]}" and "{heading}" '
                f"would both be ${name}. Rename one, or add a row of column names."
            )
        columns[name] = column
    withheld = [name for name in columns if _RESERVED.fullmatch(name)]
    lower = {name.lower(): column for name, column in columns.items()}
    return lower | {name: at for name, at in columns.items() if name not in withheld}, withheld
