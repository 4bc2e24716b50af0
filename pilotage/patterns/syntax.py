"""What a file pattern means, without looking at any file.

A pattern is a glob in which `**` crosses folders. `[*]`, `[?]` and `[[]` stand for those characters
themselves, as `escape` writes them. A pattern that names a folder covers all that is in it.
"""

import os
import re
from fnmatch import fnmatchcase
from typing import Optional

_MAGIC = re.compile(r"[*?[]")
_DIGITS = re.compile(r"([0-9]+)")
_UNTIDY = ("\0/", "/\0", "/.\0", "./", "//")  # In patterns that have a null on either side.
_ESCAPED = re.compile(r"\[([*?[])\]")
_TOKEN = re.compile(r"\[[*?[]\]|(\*|\?|\[(?:!.|[^!])[^]]{0,200}\])", re.DOTALL)


def is_plain(text: str) -> bool:
    """Whether it has no character that means anything in a pattern."""
    return "*" not in text and "?" not in text and "[" not in text


def escape(path: str) -> str:
    """The pattern that names this very path."""
    return path if is_plain(path) else _MAGIC.sub(r"[\g<0>]", path)


def escape_all(paths: list[str]) -> list[str]:
    """One look at all of them nearly always shows that there is nothing to do."""
    return paths if is_plain("".join(paths)) else list(map(escape, paths))


def tidy(pattern: str, directory: str) -> str:
    """One spelling for each pattern: without `./` or `//`, and relative if it is in `directory`."""
    if pattern[:1] == "/":
        pattern = (pattern + "/").removeprefix(escape(directory) + "/").removesuffix("/") or "."
    if pattern[-2:] == "/.":
        pattern = pattern[:-1]
    if "./" not in pattern and "//" not in pattern and pattern[-1:] != "/":
        return pattern
    # `..` stays, since it may follow a link. After a wildcard, a last slash means folders only.
    plain = "/".join(name for name in pattern.split("/") if name not in ("", "."))
    only_folders = pattern[-1] == "/" and literal(plain) is None
    return "/" * os.path.isabs(pattern) + plain + "/" * only_folders or "."


def tidy_all(patterns: list[str], directory: str) -> list[str]:
    text = "\0".join(["", *patterns, ""])
    if any(mark in text for mark in _UNTIDY):
        return [tidy(pattern, directory) for pattern in patterns]
    return patterns


def fragments(pattern: str) -> list[str]:
    """The plain text before, between and after the wildcards."""
    if "[" not in pattern and "?" not in pattern:
        return pattern.split("*")
    cuts = [0, *(at for t in _TOKEN.finditer(pattern) if t[1] for at in t.span()), len(pattern)]
    return [_ESCAPED.sub(r"\1", pattern[a:b]) for a, b in zip(cuts[::2], cuts[1::2])]


def literal(pattern: str) -> Optional[str]:
    """The one path that the pattern spells out, or None if it has wildcards."""
    if is_plain(pattern):
        return pattern
    first, *others = fragments(pattern)
    return None if others else first


def ends(pattern: str) -> tuple[str, str]:
    """What every match starts with, and what it ends with."""
    found = fragments(pattern)
    return found[0], found[-1]


def name_matches(pattern: str, name: str) -> bool:
    """For one name, without slashes. As in a shell, no wildcard matches a leading dot."""
    if name[:1] == "." and pattern[:1] != ".":
        return False
    if "[" in pattern or "?" in pattern or "*" not in pattern:
        return name == pattern or fnmatchcase(name, pattern)
    # Each job may have a pattern of its own, and compiling one costs as much as a hundred matches.
    first, *middle, last = pattern.split("*")
    at, stop = len(first), len(name) - len(last)
    if at > stop or not name.startswith(first) or not name.endswith(last):
        return False
    for text in middle:
        if (at := name.find(text, at, stop)) < 0:
            return False
        at += len(text)
    return True


def covers(pattern: list[str], names: list[str]) -> bool:
    """Whether a pattern names a path, or a folder above it. Both are split at their slashes."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(covers(pattern[1:], names[start:]) for start in range(len(names) + 1))
    return bool(names) and name_matches(pattern[0], names[0]) and covers(pattern[1:], names[1:])


def natural(path: str) -> tuple[str, str]:
    """A sort key that puts chunk-2 before chunk-10, by writing each number's length before it."""
    parts = _DIGITS.split(path.replace("\0", "\0\1"))
    for at in range(1, len(parts), 2):
        number = parts[at].lstrip("0")
        parts[at] = f"\0\0{len(number):09}{number}"
    return "".join(parts), path
