"""Printing. Names, commands and logs are users' text, so control characters are spelt out."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Sequence

from pilotage.inspection.wording import command as command

_COLOURS = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """The text without its colours, and with any other control character spelt out."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], _COLOURS.sub("", text))


def show(lines: Iterable[str]) -> None:
    """Print what a command was asked for."""
    for line in lines:
        print(plain(line))


def tell(text: str) -> None:
    """Print news or an error on stderr. The work carries on if stderr has been closed."""
    try:
        print(plain(text), file=sys.stderr, flush=True)
    except OSError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Aligned columns: the first `left` of them to the left, the others to the right."""
    rows = [[plain(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if at < left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
