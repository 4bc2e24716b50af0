"""Which environment variables a job's code names."""

import re
from collections.abc import Iterable, Mapping, Set

from pilotage.patterns.variables import describes_host, mentioned

READERS = frozenset({"environ", "environb", "getenv", "getenvb"})

_QUOTED = re.compile(rb"""['"](\w+)[{'"]""")


def in_code(names: Set[str], strings: Set[str], environment: Mapping[str, str]) -> set[str]:
    """Code that reads the environment at all may read whatever its strings name."""
    found = {name for text in strings if "$" in text for name in mentioned(text)}
    if names & READERS:
        found |= _completed(strings, environment)
    return that_count(found, environment)


def in_module(text: bytes, environment: Mapping[str, str]) -> set[str]:
    if b"environ" not in text and b"getenv" not in text:
        return set()
    strings = {word.decode() for word in _QUOTED.findall(text)}
    return that_count(_completed(strings, environment), environment)


def in_command(text: str, environment: Mapping[str, str]) -> set[str]:
    return that_count(mentioned(text), environment)


def values(names: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    return {f"the variable {name}": environment[name] for name in names}


def that_count(names: Iterable[str], environment: Mapping[str, str]) -> set[str]:
    return {name for name in names if name in environment and not describes_host(name)}


def _completed(strings: Set[str], environment: Mapping[str, str]) -> set[str]:
    """A string such as "STUDY_" stands for the variables that start with it."""
    starts = tuple(text for text in strings if len(text) > 2 and text.endswith("_"))
    return {name for name in environment if name in strings or name.startswith(starts)}
