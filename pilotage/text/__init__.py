"""Read text files as people save them: with a BOM, in UTF-16 or cp1252, with any line ending."""

import codecs
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from typing import Any

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TOML_FIXES = (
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


class TextError(ValueError):
    """A file cannot be read. The message names the file, the place and the fix."""


def decode(data: bytes) -> str:
    """The text in `data`, with \\n for every line ending. Raises ValueError if it is not text."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    head = data[:1024]
    if encoding is None and head.count(0) * 4 > len(head):  # UTF-16 without its mark.
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    if encoding:
        text = data.decode(encoding)
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252")
    if "\0" in text:
        raise ValueError("it holds zero bytes")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read(path: str | os.PathLike[str], limit: int = 256 << 20) -> str:
    """The text of a file of at most `limit` bytes. Raises TextError."""
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            large = os.fstat(file.fileno()).st_size > limit
            data = b"" if large else file.read(limit + 1)
    except OSError as error:
        raise TextError(f"{name}: cannot be read: {error.strerror}. Check the path.") from None
    if large or len(data) > limit:
        raise TextError(f"{name}: larger than the limit of {limit / 2**20:g} MiB for such a file.")
    try:
        return decode(data)
    except ValueError:
        raise TextError(f"{name}: not a text file. Save it as plain text, in UTF-8.") from None


def read_toml(path: str | os.PathLike[str], limit: int = 16 << 20) -> dict[str, Any]:
    """The tables of a TOML file. Raises TextError."""
    return parse_toml(read(path, limit), os.fspath(path))


def parse_toml(text: str, name: str, decimal: Callable[[str], Any] = float) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=decimal)
    except RecursionError:
        raise TextError(f"{name}: lists or tables are nested too deeply.") from None
    except ValueError as error:
        raise TextError(_explain(str(error), text, name)) from None


# Other tools' words for our keys. By spelling alone, "cpus" would be taken for "gpus".
_OTHER_WORDS = {
    **dict.fromkeys(("cpu", "cpus", "ncpus", "threads", "cpus_per_task"), ("cores",)),
    **dict.fromkeys(("time", "walltime", "timeout", "runtime"), ("walltime", "time")),
    **dict.fromkeys(("command", "cmd", "shell", "script"), ("run",)),
    **dict.fromkeys(("needs", "depends", "depends_on", "requires"), ("after",)),
    "queue": ("partition",),
    "ram": ("memory",),
}


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of, if any is close."""
    import difflib

    word, choices = word[:100].lower(), list(choices)
    meant = [each for each in _OTHER_WORDS.get(word, ()) if each in choices]
    close = meant or difflib.get_close_matches(word, choices, n=1)
    return close[0] if close else None


def _explain(error: str, text: str, name: str) -> str:
    lines = text.rstrip("\n").split("\n")
    place = re.search(r"at line (\d+)", error)
    number = min(int(place[1]), len(lines)) if place else len(lines)
    line = lines[number - 1].strip()
    what = error.partition(" (at ")[0]
    fix = next((fix for start, fix in _TOML_FIXES if what.startswith(start)), None)
    bare = re.fullmatch(r"([\w.-]+)\s*=\s*([^\"'\[{#\s][^#\"]*?)\s*(#.*)?", line)
    if re.search("[\u201c\u201d\u2018\u2019]", line):
        fix = 'Replace the curly quotes with straight ones (").'
    elif "\xa0" in line:
        fix = "Replace the no-break space on this line with an ordinary one."
    elif fix is None and bare and bare[2].lower() in ("true", "false"):
        fix = f"Write it in lower case: {bare[1]} = {bare[2].lower()}"
    elif fix is None and bare:
        fix = f'Text needs quotes: {bare[1]} = "{bare[2][:200]}"'
    fix = fix or "Write one key = value a line, with quotes around text."
    return f"{name}, line {number}: not valid TOML: {what}.\n    {line[:200]}\n{fix}"
