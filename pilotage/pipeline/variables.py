"""A job's variables, as its step's `run`, `inputs` and `outputs` refer to them."""

import os
import re
from collections.abc import Collection, Mapping, Sequence

from pilotage.patterns import syntax
from pilotage.patterns.variables import NAME, mentioned
from pilotage.text import sheet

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


def checked_name(name: str) -> str:
    """Raises ValueError unless a job can be given a variable of this name."""
    if not re.fullmatch(NAME, name):
        raise ValueError("a variable's name has only letters, digits and _. Rename it.")
    if sheet.RESERVED.fullmatch(name):
        raise ValueError(f"it would replace the shell's own ${name}. Rename it, as in lower case.")
    return name


def fill(text: str, values: Mapping[str, str]) -> str:
    """The text with these variables put in. Any other dollar sign stays as it is."""
    return _REFERENCE.sub(lambda match: values.get(match[1] or match[2], match[0]), text)


class Template:
    """A file pattern with variables, read once and then filled in for each item."""

    def __init__(self, pattern: str, own: Collection[str], fixed: Mapping[str, str]) -> None:
        """`own` are the items' variables. Raises KeyError for another that nothing sets."""
        self.names: list[str] = []
        if pattern.startswith("~/"):
            pattern = "${HOME}" + pattern[1:]
        self._texts = [""]
        at = 0
        for match in _REFERENCE.finditer(pattern):
            self._texts[-1] += pattern[at : match.start()]
            at, name = match.end(), match[1] or match[2]
            if match[3]:
                self._texts[-1] += "$"
            elif name in own:
                self.names.append(name)
                self._texts.append("")
            else:
                self._texts[-1] += syntax.escape(fixed[name] if name in fixed else os.environ[name])
        self._texts[-1] += pattern[at:]
        self._format = "%s".join(text.replace("%", "%%") for text in self._texts)

    def expand(self, values: Mapping[str, str]) -> str:
        """A glob in which each value stands for itself."""
        return self._format % tuple([syntax.escape(values[name]) for name in self.names])

    def expand_all(self, rows: Sequence[Mapping[str, str]]) -> list[str]:
        if not self.names:
            return [self.expand({})] * len(rows)
        columns = [syntax.escape_all([row[name] for row in rows]) for name in self.names]
        return list(map(self._format.__mod__, zip(*columns, strict=True)))

    def endings(self, rows: Sequence[Mapping[str, str]]) -> list[str]:
        """For each row, the last value with the text after it."""
        if not self.names:
            return [self._texts[-1]] * len(rows)
        name, text = self.names[-1], self._texts[-1]
        return [row[name] + text for row in rows]

    def widest(self) -> str:
        """A glob that covers what any item could make of it."""
        if all(name in ("name", "stem", "index") for name in self.names):
            return re.sub(r"(?<=[^/])\*\*|\*\*(?=[^/])", "*", "*".join(self._texts))
        # Other values may hold slashes.
        folder = self._texts[0].rpartition("/")[0]
        return f"{folder}/" * bool(folder) + "**/*" + self._texts[-1].lstrip("*")


def expand(pattern: str, values: Mapping[str, str]) -> str:
    return Template(pattern, (), values).expand({})


def mentions(text: str, name: str) -> bool:
    return name in mentioned(text)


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
