"""Reads TOML, and explains a syntax error with its line and its fix."""

import os
import re
import tomllib
from collections.abc import Callable
from typing import Any

from pilotage.base.errors import DataError
from pilotage.text.files import read

_FIXES = (
    ("Cannot overwrite", "This key is set twice. Remove one."),
    ("Duplicate inline", "This key is set twice. Remove one."),
    ("Cannot declare", "This table appears twice. Put its keys under one heading."),
    ("Unescaped", "To keep backslashes as they are, put the text in 'single quotes'."),
    ("Invalid hex", "To keep backslashes as they are, put the text in 'single quotes'."),
    ("Illegal character", "Close the quote. Text of several lines goes between ''' and '''."),
    ("Found invalid", "Close the quote. Text of several lines goes between ''' and '''."),
    ("Unterminated", "Close the quote."),
    ("Expected \"'", "Close the quote."),
    ("Unclosed array", "Put commas between the items, and close the list with ]."),
    ("Unclosed inline", "Put commas between the keys, and close the table with } on this line."),
    ("Expected '='", "Write each setting as key = value."),
    ("Expected ']", "Write a heading as [name]."),
    ("Invalid statement", "Write each setting as key = value, and start a comment with #."),
)


def read_toml(path: str | os.PathLike[str], limit: int = 16 << 20) -> dict[str, Any]:
    """The tables of a TOML file."""
    return parse_toml(read(path, limit), os.fspath(path))


def parse_toml(text: str, name: str, decimal: Callable[[str], Any] = float) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=decimal)
    except RecursionError:
        raise DataError(f"{name}: lists or tables are nested too deeply.") from None
    except ValueError as error:
        raise DataError(_explain(str(error), text, name)) from None


def _explain(error: str, text: str, name: str) -> str:
    lines = text.rstrip("\n").split("\n")
    place = re.search(r"at line (\d+)", error)
    number = min(int(place[1]), len(lines)) if place else len(lines)
    line = lines[number - 1].strip()
    what = error.partition(" (at ")[0]
    fix = next((fix for start, fix in _FIXES if what.startswith(start)), None)
    bare = re.fullmatch(r"([\w.-]+)\s*=\s*([^\"'\[{#\s][^#\"]*?)\s*(#.*)?", line)
    if re.search("[\u201c\u201d\u2018\u2019]", line):
        fix = 'Replace the curly quotes with straight ones (").'
    elif "\xa0" in line:
        fix = "Replace the no-break space on this line with an ordinary one."
    elif fix is None and line.count("{") > line.count("}") and line.endswith((",", "{")):
        key = line.partition("=")[0].strip()[:50]
        fix = f"A table in braces must stay on one line. Or give each key a line: {key}.KEY = …"
    elif fix is None and bare and bare[2].lower() in ("true", "false"):
        fix = f"Write it in lower case: {bare[1]} = {bare[2].lower()}"
    elif fix is None and bare:
        fix = f'Text needs quotes: {bare[1]} = "{bare[2][:200]}"'
    fix = fix or "Write one key = value a line, with quotes around text."
    return f"{name}, line {number}: not valid TOML: {what}.\n    {line[:200]}\n{fix}"
