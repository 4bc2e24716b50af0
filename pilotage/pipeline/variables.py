"""A job's variables, as its step's `run`, `inputs` and `outputs` refer to them."""

import glob
import os
import re
from collections.abc import Collection, Mapping

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$(?:({NAME})|\{{({NAME})\}}|(\$)|(\{{))")
# Enough of the shell's syntax to tell where `$name` is surely expanded.
_SHELL_TOKEN = re.compile(rf"""\\.|["'#\n]|\$({NAME})|\$\{{({NAME})\}}""", re.DOTALL)
_MAY_SET_ANY_VARIABLE = re.compile(r"<<|\b(?:source|eval)\b|(?:^|[\s;&|(])\.\s")


def referred_to(pattern: str) -> list[str]:
    """The variables in a file pattern. Raises ValueError for `${name%.gz}` and its like."""
    matches = list(_REFERENCE.finditer(pattern))
    if any(match[4] for match in matches):
        raise ValueError(pattern)
    return [match[1] or match[2] for match in matches if not match[3]]


def expand(pattern: str, variables: Mapping[str, str]) -> str:
    """The pattern as a glob in which values are literal. Raises KeyError for an unset name."""

    def value(match: re.Match[str]) -> str:
        if match[3]:
            return "$"
        name = match[1] or match[2]
        return glob.escape(variables[name] if name in variables else os.environ[name])

    if pattern.startswith("~/"):
        pattern = "${HOME}" + pattern[1:]
    return _REFERENCE.sub(value, pattern)


def mentions(text: str, name: str) -> bool:
    return re.search(rf"\$\{{?{name}\b|\(\([^()\n]{{0,200}}\b{name}\b", text) is not None


def surely_unset(command: str, known: Collection[str]) -> list[str]:
    """The variables that the command reads and nothing sets. When in doubt, it names none."""
    if _MAY_SET_ANY_VARIABLE.search(command):
        return []
    bare_words = set(re.findall(rf"(?<![\w$])(?<!\$\{{){NAME}", command))
    guarded = set(re.findall(rf"\$\{{({NAME}):?[-=+?]", command))
    unset: dict[str, None] = {}
    inside = ""
    for token in _SHELL_TOKEN.finditer(command):
        text, name = token[0], token[1] or token[2]
        if inside in ("'", "#"):
            inside = "" if text[-1] == {"'": "'", "#": "\n"}[inside] else inside
        elif text == '"':
            inside = "" if inside else text
        elif text in ("'", "#"):
            inside = inside or text
        elif name and not (name in known or name in bare_words or name in guarded):
            unset[name] = None
    # Inside "$(awk '{print $x}')" quoting starts afresh, which the loop above does not follow.
    if re.search(r'"[^"]{0,200}\$\(', command) and "'" in command:
        return []
    # Names in capitals may come from bash, the scheduler or the site's `init`.
    folded = {name.casefold() for name in known}
    return [
        name
        for name in unset
        if name not in os.environ and name != "_" and (not name.isupper() or name.lower() in folded)
    ]
