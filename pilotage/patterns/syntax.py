"""What a file pattern means, without looking at any file.

A pattern is a glob in which `**` crosses folders. `[*]`, `[?]` and `[[]` stand for those characters
themselves, as `escape` writes them. A pattern that names a folder covers all that is in it.
"""

import re
from fnmatch import fnmatchcase
from glob import escape
from typing import Optional, Union

__all__ = ["covers", "ends", "escape", "literal", "natural"]

_MAGIC = re.compile(r"[*?[]")
_ESCAPED = re.compile(r"\[([*?[])\]")
_TOKEN = re.compile(r"\[[*?[]\]|(\*|\?|\[(?:!.|[^!])[^]]{0,200}\])", re.DOTALL)


def fragments(pattern: str) -> list[str]:
    """The plain text before, between and after the wildcards."""
    cuts = [0, *(at for t in _TOKEN.finditer(pattern) if t[1] for at in t.span()), len(pattern)]
    return [_ESCAPED.sub(r"\1", pattern[a:b]) for a, b in zip(cuts[::2], cuts[1::2])]


def literal(pattern: str) -> Optional[str]:
    """The one path that the pattern spells out, or None if it has wildcards."""
    if not _MAGIC.search(pattern):
        return pattern
    first, *others = fragments(pattern)
    return None if others else first


def ends(pattern: str) -> tuple[str, str]:
    """What every match starts with, and what it ends with."""
    found = fragments(pattern)
    return found[0], found[-1]


def covers(pattern: list[str], names: list[str]) -> bool:
    """Whether a pattern names a path, or a folder above it. Both are split at their slashes."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(covers(pattern[1:], names[start:]) for start in range(len(names) + 1))
    return (
        bool(names)
        and (names[0] == pattern[0] or fnmatchcase(names[0], pattern[0]))
        and covers(pattern[1:], names[1:])
    )


def natural(path: str) -> tuple[list[Union[str, tuple[int, str]]], str]:
    """A sort key that puts chunk-2 before chunk-10."""
    parts = re.split(r"([0-9]+)", path)
    return [(len(p.lstrip("0")), p.lstrip("0")) if n % 2 else p for n, p in enumerate(parts)], path
