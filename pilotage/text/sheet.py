"""Reads the text of a sample sheet, as spreadsheets save it and people type it. No I/O.

Each line becomes a job, is named in a note, or makes the sheet be refused. The only exceptions are
empty rows, and a header that a step confirms by using one of its columns.
"""

import contextlib
import itertools
import re
import unicodedata
from typing import NamedTuple

from pilotage.base.errors import DataError
from pilotage.text.files import MAX_ITEMS
from pilotage.text.rows import Row, read_rows

# A column must not change how the shell or the job's programs behave.
RESERVED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|SHELLOPTS|PWD|OLDPWD|IFS|ENV|CDPATH|GLOBIGNORE|TMPDIR|TMP|TEMP"
    r"|LANG|LANGUAGE|TZ|TERM|UID|EUID|PPID|GROUPS|RANDOM|SECONDS|LINENO|HOSTNAME|DISPLAY|PS[0-4]"
    r"|PYTHON(PATH|HOME)|PERL5LIB|R_LIBS|CLASSPATH|CUDA_VISIBLE_DEVICES|BASH"
    r"|(LD|LC|BASH|PILOTAGE|SLURM|OMP)_.*"
)
_DELIMITERS = ",;\t|"
_TOP_ROWS = 200  # The header must be among these.
_TOTALS = ("total", "totals", "total:", "grand total", "sum")
_SECTION = re.compile(r"\[[A-Za-z][\w -]*\]")
_UNDERLINE = re.compile(r"[-=:_ +|]{3,}")


class Empty(DataError):
    """The sheet has no rows for jobs."""


class Table(NamedTuple):
    first: int  # The first column that has a name.
    variables: dict[str, int]  # The column that each variable holds.
    withheld: list[str]  # Headings that are given only in lower case, such as PATH.
    rows: list[list[str]]
    lines: list[int]  # The line on which each row starts.
    notes: list[str]  # What the user must be told about how the sheet was read.


def parse(path: str, text: str, wanted: frozenset[str] = frozenset(), header: bool = True) -> Table:
    """`wanted` has the variables that the steps use. The row that names them is the header."""
    wanted = frozenset(map(str.lower, wanted))
    if stated := re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE):
        delimiter, text = stated[1], text[stated.end() :]
    else:
        # A bare list often holds names such as sp|P69905|HBA.
        choices = _DELIMITERS if header else _DELIMITERS.replace("|", "")
        delimiter = max(choices, key=lambda each: _delimiter_score(text, each, wanted, header))
    rows = read_rows(path, text, delimiter)
    top = list(itertools.islice(rows, _TOP_ROWS))
    if not top or not text.strip(_DELIMITERS + " \r\n"):
        needs = "a row of column names, then a row" if header else "a row"
        raise Empty(f"{path} is empty. It needs {needs} for each job.")
    at, notes = _header_at(top, wanted) if header else -1, []
    if header:
        headings = top[at].cells
        if not _wanted_names(top[at], wanted):
            notes.append(_check_unnamed_header(path, top, at))
    else:
        width = next((row.written for row in top if not row.is_comment), 1)
        headings = [f"column{number}" for number in range(1, width + 1)]
    variables, withheld = _name_columns(path, top[max(at, 0)].line, headings)
    first = next(column for column, heading in enumerate(headings) if heading)
    table = Table(first, variables, withheld, [], [], notes)
    skipped, lone, set_off = top[: max(at, 0)], [], []
    for row in itertools.chain(top[at + 1 :], rows):
        if row.is_comment or row.cells == headings:
            skipped.append(row)
            continue
        if problem := _problem(row, headings, first, delimiter):
            raise DataError(f"{path}: line {row.line} {problem}")
        if len(table.rows) == MAX_ITEMS:
            raise DataError(f"{path} has more than {MAX_ITEMS:,} rows. Split it.")
        if len(row.cells) == 1 < len(headings):
            lone.append(row)
        elif row.after_gap and table.rows and len(headings) > 1:
            set_off.append(row)
        table.rows.append(row.cells + [""] * (len(headings) - len(row.cells)))
        table.lines.append(row.line)
    if not table.rows:
        raise Empty(f"{path} has no rows for jobs. Add one for each, with no # before it.")
    if skipped:
        notes.append(f"{path}: skipped as a title, a comment or a header: {_listed(skipped)}.")
    # When every row follows an empty one, the file is only double-spaced.
    if odd := lone + (set_off if len(set_off) < max(2, len(table.rows) - 1) else []):
        notes.append(
            f"{path}: run as a job, though it has one value or follows an empty row: "
            f"{_listed(odd)}. Put a # before a line that is not a job."
        )
    return table


def _header_at(rows: list[Row], wanted: frozenset[str]) -> int:
    """The row that names the most wanted variables, or else the first that is no title."""
    best = _after_titles(rows)
    most, widest = _wanted_names(rows[best], wanted), 0
    for at, row in enumerate(rows):
        names = _wanted_names(row, wanted)
        # One match may be a value that happens to be spelt like a variable, so it counts only in
        # a row that is wider than all above it.
        if names > most and (names > 1 or len(row.cells) > widest):
            best, most = at, names
        elif names == most > 0 and rows[best].is_comment and not row.is_comment:
            best = at
        widest = max(widest, 0 if row.is_comment else len(row.cells))
    return best


def _after_titles(rows: list[Row]) -> int:
    """A title is a single value above a wider table, with empty cells beside it or a gap below."""
    at = next((at for at, row in enumerate(rows) if not row.is_comment), 0)
    wide = next((at for at, row in enumerate(rows) if len(row.cells) > 1 and not row.is_comment), 0)
    if wide > at and (rows[wide].after_gap or all(row.written > 1 for row in rows[at:wide])):
        return wide
    above = rows[max(at - 1, 0)].cells
    # Some programs write their header as a comment, such as #SampleID.
    is_header = len(above) == len(rows[at].cells) and not above[0].startswith(("# ", "##"))
    return at - 1 if at and is_header else at


def _check_unnamed_header(path: str, rows: list[Row], at: int) -> str:
    """No step confirms this header. Refuse it if there are signs against it, or else say so."""
    row, below = rows[at], [each.cells[0] for each in rows[at + 1 :] if not each.is_comment]
    by_name = "use one of the header's columns by its name"
    for other in rows[: at + 1]:
        if len(other.cells) == 1 and _SECTION.fullmatch(other.cells[0]):
            raise DataError(
                f"{path}: line {other.line} starts the section {other.cells[0]}, and no step says "
                f"which table it means. Save that table alone, or {by_name}."
            )
    if at and rows[at - 1].is_comment and len(rows[at - 1].cells) == len(row.cells) > 1:
        raise DataError(
            f"{path}: line {rows[at - 1].line} may be a comment or the header. "
            f"Remove the comment or the header's #, or {by_name}."
        )
    if len(row.cells) == 1 and below and all(re.search("[\t;]", cell) for cell in below):
        raise DataError(
            f"{path}: line {row.line} names one column, and the rows below it have several. "
            "Name every column, or put a # before the line if it is a title."
        )
    shape = re.sub(r"\d+", "0", row.cells[0])
    if "0" in shape and any(re.sub(r"\d+", "0", cell) == shape for cell in below):
        raise DataError(
            f'{path}: line {row.line} should name the columns, but "{row.cells[0][:60]}" looks '
            "like the rows below it. Add a row of column names, or add header = false to foreach."
        )
    return (
        f"{path}: {_listed([row])} is taken for the header, and gets no job. If it needs one, add "
        f"header = false to foreach. To confirm it, {by_name}."
    )


def _problem(row: Row, headings: list[str], first: int, delimiter: str) -> str | None:
    """Why the row cannot be a job, as the end of a sentence about its line."""
    cells = row.cells
    if len(cells) == 1 and _SECTION.fullmatch(cells[0]):
        return f"starts another section, {cells[0]}. Save the table of samples in its own file."
    if len(cells) > len(headings):
        return (
            f"has {len(cells)} values for {_columns(headings)}. Name every column, put quotes "
            f"around values that hold {delimiter!r}, and put a # before any title."
        )
    if len(cells) == 1 < len(headings) and (row.written == 1 or row.after_gap):
        return (
            f'has only "{cells[0][:60]}" for {_columns(headings)}. If it is a note, put # first. '
            f"If not, add a {delimiter!r} for each empty value, and leave no empty row above it."
        )
    name = cells[first] if first < len(cells) else ""
    if not name or (name.lower() in _TOTALS and sum(map(bool, cells)) < len(headings) - first):
        return (
            f'has "{name}" under "{headings[first]}", the column that names each job. '
            "Fill the row in, or remove it if it holds units or totals."
        )
    if _UNDERLINE.fullmatch(name) and all(map(_UNDERLINE.fullmatch, cells[first:])):
        return "is only a line drawn across the table. Remove it."
    return None


def _columns(headings: list[str]) -> str:
    return f"{len(headings)} column{'s' if len(headings) > 1 else ''}"


def _listed(rows: list[Row]) -> str:
    shown = [f'line {row.line} ("{" ".join(row.cells)[:40]}")' for row in rows[:5]]
    return ", ".join(shown) + (f" and {len(rows) - 5:,} more" if len(rows) > 5 else "")


def _delimiter_score(
    text: str, delimiter: str, wanted: frozenset[str], header: bool
) -> tuple[int, int, int]:
    """How well the delimiter explains the start of the text. Greater is better."""
    rows: list[Row] = []
    with contextlib.suppress(DataError):  # If this delimiter wins, the error is met again.
        rows.extend(itertools.islice(read_rows("", text, delimiter), _TOP_ROWS))
    rows = rows[_header_at(rows, wanted) :] if rows and header else rows
    rows = rows[:header] + [row for row in rows[header:] if not row.is_comment]
    if not rows:
        return (0, 0, 0)
    width = len(rows[0].cells)
    alike = (
        sum(width in (len(row.cells), row.written) for row in rows) if rows[0].written > 1 else 0
    )
    return (_wanted_names(rows[0], wanted) if header else 0, alike, width)


def _wanted_names(row: Row, wanted: frozenset[str]) -> int:
    return len({variable(cell[:200]).lower() for cell in row.cells} & wanted)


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
    withheld = [name for name in columns if RESERVED.fullmatch(name)]
    lower = {name.lower(): column for name, column in columns.items()}
    return lower | {name: at for name, at in columns.items() if name not in withheld}, withheld
