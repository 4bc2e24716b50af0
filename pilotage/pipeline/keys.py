"""Every key of a step, and how its value is read. A reader raises ValueError with the fix."""

import re
from collections.abc import Callable
from typing import Any

from pilotage.pipeline import variables
from pilotage.pipeline.model import Follow, Foreach, Glob, Once, Range, Sheet, Values
from pilotage.text import units
from pilotage.text.files import MAX_ITEMS, MAX_TEXT_BYTES
from pilotage.text.spelling import suggestion

_FOREACH_FORMS = (
    'write a glob ("*.fq"), a list (["a", "b"]), {range = [1, 100]}, {csv = "samples.csv"} '
    'or {step = "trim"}.'
)
_SOURCES = ("csv", "step", "range", "glob", "values")
OF_FOREACH = (*_SOURCES, "header", "where", "by", "cross", "name")


def read(key: str, given: Any) -> dict[str, Any]:
    """The fields of `Step` that a key sets."""
    if key == "foreach":
        return _foreach(given)
    if key in _FIELDS:
        return {key: _FIELDS[key](given)}
    parts = given if isinstance(given, list) else [given]
    if any(isinstance(part, str) and _referred_to(part) for part in parts):
        return {"varying": {key: given}}
    return {"options": option(key, given)}


def option(key: str, given: Any) -> dict[str, Any]:
    """The fields of `messages.Spec` that a key sets."""
    if key not in _GROWING or not isinstance(given, list):
        return {key: _OPTIONS[key](given)}
    if len(given) != 2:
        raise ValueError(f"a list has the first limit and the most, as in {_GROWING[key]}.")
    first, most = map(_OPTIONS[key], given)
    if first > most:
        raise ValueError(f"the first limit is above the most. Write them as in {_GROWING[key]}.")
    return {key: first, f"most_{key}": most}


def text(given: Any) -> str:
    if not isinstance(given, str) or not given.strip():
        raise ValueError("must be text in quotes, and not empty.")
    if "\0" in given:
        raise ValueError("holds a NUL character, which no command can take. Remove it.")
    if len(given.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"is longer than {MAX_TEXT_BYTES:,} bytes. Put it in a file.")
    return given


def _texts(given: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(text, given if isinstance(given, list) else [given])))


def _patterns(given: Any) -> tuple[str, ...]:
    patterns = _texts(given)
    for pattern in patterns:
        _referred_to(pattern)
    return patterns


def _referred_to(given: str) -> list[str]:
    try:
        return variables.referred_to(given)
    except ValueError:
        raise ValueError(
            f'"{given}" can use only $name and ${{name}}. Try $stem, or a CSV column.'
        ) from None


def variable(name: str) -> str:
    """The name of a variable of `[vars]` or `cross`."""
    if name in ("inputs", "outputs"):
        raise ValueError(f'it would replace "${{{name}[@]}}", the job\'s files. Rename it.')
    return variables.checked_name(name)


def _or_empty(given: Any) -> str:
    """An empty text undoes a default."""
    return "" if given == "" else text(given)


def _foreach(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        return {"foreach": _listed(given)}
    for key in given:
        if key not in OF_FOREACH:
            if key in ALL:
                raise ValueError(f'"{key}" is a key of the step. Put it on a line of its own.')
            advice = suggestion(key, list(OF_FOREACH))
            raise ValueError(f'"{key}" is unknown. {advice} Or {_FOREACH_FORMS}')
    sources = [key for key in given if key in _SOURCES]
    if len(sources) > 1:
        raise ValueError(f"{' and '.join(sources)} both give items. Keep one, or use `cross`.")
    if not sources and "cross" not in given:
        raise ValueError(f"no key says where the items come from: {_FOREACH_FORMS}")
    if "header" in given and sources != ["csv"]:
        raise ValueError("`header` goes with `csv` only. Remove it.")
    fields: dict[str, Any] = {"foreach": Once()}
    for key, part in given.items():
        try:
            if key in _SOURCES:
                fields["foreach"] = _source(key, part, given.get("header", True))
            elif key == "header":
                _flag(part)
            else:
                fields["naming" if key == "name" else key] = _SHAPING[key](part)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    return fields


def _source(key: str, given: Any, header: bool) -> Foreach:
    match key:
        case "csv":
            return Sheet(text(given), header)
        case "step":
            return Follow(text(given))
        case "range":
            return _range(given)
    return _listed(text(given) if key == "glob" else given if isinstance(given, list) else [given])


def _listed(given: Any) -> Glob | Values | Range:
    match given:
        case str():
            return Glob(_patterns(given)[0])
        case []:
            raise ValueError("the list is empty. Add items, or remove the step.")
        case list() if len(given) > MAX_ITEMS:
            raise ValueError(f"has more than {MAX_ITEMS:,} items. Give each job several.")
        case list():
            return Values(tuple(map(value, given)))
        case {"range": ends} if len(given) == 1:
            return _range(ends)
        case {"glob": pattern} if len(given) == 1:
            return _listed(text(pattern))
    raise ValueError(_FOREACH_FORMS)


def _where(given: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(given, dict) or not given:
        raise ValueError('name a variable and its value, as in where = {status = "tumour"}.')
    found = {}
    for name, each in given.items():
        values = each if isinstance(each, list) else [each]
        if not values or any(isinstance(one, list | dict) for one in values):
            raise ValueError(f'list the values of {name} to keep, as in {{{name} = ["a", "b"]}}.')
        found[name.removeprefix("$")] = tuple(map(value, values))
    return found


def _cross(given: Any) -> dict[str, Glob | Values | Range]:
    forms = 'cross = {seed = [1, 2], fold = {range = [1, 5]}, model = "models/*.pt"}'
    if not isinstance(given, dict) or not given:
        raise ValueError(f"name each variable and its values, as in {forms}.")
    found = {}
    for name, each in given.items():
        try:
            if isinstance(each, str) and not re.search(r"[*?\[$/.]", each):
                raise ValueError(f'a text alone is a glob. For one value, write ["{each}"].')
            found[variable(name)] = _listed(each)
        except ValueError as error:
            problem = f"write it as in {forms}." if str(error) == _FOREACH_FORMS else error
            raise ValueError(f"{name}: {problem}") from None
    return found


def _by(given: Any) -> tuple[str, ...]:
    names = given if isinstance(given, list) else [given]
    if not all(isinstance(name, str) and re.fullmatch(r"\$?\w+", name) for name in names):
        raise ValueError('name variables, as in by = "sample" or by = ["patient", "status"].')
    return tuple(dict.fromkeys(name.removeprefix("$") for name in names))


def _naming(given: Any) -> str:
    if not _referred_to(text(given)):
        raise ValueError('it has no variable. Write it as in name = "$sample.$lane".')
    return text(given)


_SHAPING: dict[str, Callable[[Any], Any]] = {
    "where": _where,
    "by": _by,
    "cross": _cross,
    "name": _naming,
}


def value(given: Any) -> str:
    if isinstance(given, list | dict):
        raise ValueError("items must be text or numbers. For several values a job, use a CSV file.")
    if isinstance(given, str):
        return text(given) if given.strip() else given
    return str(given).lower() if isinstance(given, bool) else str(given)


def _range(ends: Any) -> Range:
    if not isinstance(ends, list) or [type(end) for end in ends] != [int, int]:
        raise ValueError("range takes the first and the last whole number, as in [1, 100].")
    first, last = ends
    if first > last:
        raise ValueError(f"the range is empty. Write [{last}, {first}].")
    if last - first >= MAX_ITEMS:
        raise ValueError(f"the range has more than {MAX_ITEMS:,} items. Give each job several.")
    return Range(first, last)


def _whole(least: int) -> Callable[[Any], int]:
    def read(given: Any) -> int:
        if type(given) is not int or not least <= given <= 10**6:
            raise ValueError(f"must be a whole number from {least:,} to 1,000,000, without quotes.")
        return given

    return read


def _gpus(given: Any) -> float:
    """A pipeline's decimals are read as text."""
    if isinstance(given, str) and re.fullmatch(r"[0-9]*\.[0-9]+", given):
        return units.gpus(float(given))
    return _whole(0)(given)


def _flag(given: Any) -> bool:
    if not isinstance(given, bool):
        raise ValueError("must be true or false, without quotes.")
    return given


_FIELDS: dict[str, Callable[[Any], Any]] = {
    "run": text,
    "after": _texts,
    "inputs": _patterns,
    "outputs": _patterns,
    "optional": _flag,
    "temporary": _flag,
    "init": _or_empty,
    "container": lambda given: _or_empty(given) and _patterns(given)[0],
}
_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "priority": _whole(-(10**6)),
    "cores": _whole(1),
    "memory": units.size,
    "gpus": _gpus,
    "nodes": _whole(1),
    "time": units.duration,
    "retries": _whole(0),
    "reentrant": _flag,
    "checkpoints": _flag,
    "site": text,
    "at_once": _whole(1),
}
_GROWING = {"memory": '["4GB", "32GB"]', "time": '["1h", "8h"]'}
ALL = ["foreach", *_FIELDS, *_OPTIONS]
