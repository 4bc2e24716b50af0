"""Reads the text of a pipeline file or a command list. No I/O."""

import graphlib
import re
from collections.abc import Callable
from typing import Any

from pilotage.base.errors import DataError
from pilotage.pipeline import variables
from pilotage.pipeline.model import (
    COMMANDS,
    MAX_PIPELINE_BYTES,
    MAX_STEPS,
    CommandList,
    Follow,
    Foreach,
    Glob,
    Pipeline,
    Range,
    Sheet,
    Step,
    Values,
    mistake,
)
from pilotage.text import parse_toml, units
from pilotage.text.files import MAX_ITEMS, MAX_TEXT_BYTES
from pilotage.text.spelling import suggestion

_EXAMPLE = 'A step looks like this:\n  [steps.hello]\n  run = "echo hello"'
_FOREACH_FORMS = (
    'write a glob ("*.fq"), a list (["a", "b"]), {range = [1, 100]}, {csv = "samples.csv"} '
    'or {step = "trim"}.'
)


def parse(path: str, text: str) -> Pipeline:
    """Raises DataError with the file, the place and the fix."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(f"{path}: line {line} holds a NUL byte. Save the file as plain text.")
    if path.lower().endswith(".py") and re.search(r"(?m)^(import|from) \w", text):
        raise DataError(f"{path} is a Python script, not a list of commands. Run it with python.")
    is_toml = path.lower().endswith(".toml")
    return Pipeline(path, text, _steps(path, text) if is_toml else _command_list(path, text))


def _command_list(path: str, text: str) -> dict[str, Step]:
    commands: list[str] = []
    pending: list[str] = []
    for number, raw in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = raw.strip()
        if not pending and (not line or line.startswith("#")):
            continue
        if not commands and re.fullmatch(r"\[steps\..+\]", line):
            raise DataError(
                f"{path}: line {number} starts a pipeline's step, but only a file named *.toml "
                "is read as a pipeline. Rename the file."
            )
        if (len(line) - len(line.rstrip("\\"))) % 2:
            if raw.endswith("\\"):
                pending.append(raw if pending else line)
                continue
            line += raw[len(raw.rstrip())]  # The backslash escapes a space.
        command = "\n".join([*pending, raw if pending else line])
        pending = []
        if len(command.encode()) > MAX_TEXT_BYTES:
            raise DataError(
                f"{path}: line {number} is longer than {MAX_TEXT_BYTES:,} bytes. "
                "Put the command in a script."
            )
        commands.append(command)
        if len(commands) > MAX_ITEMS:
            raise DataError(f"{path} has more than {MAX_ITEMS:,} commands. Split it.")
    if not commands:
        raise DataError(f"{path} has no commands. Write one on each line.")
    return {COMMANDS: Step(COMMANDS, "", foreach=CommandList(tuple(commands)))}


def _steps(path: str, text: str) -> dict[str, Step]:
    if len(text) > MAX_PIPELINE_BYTES:
        raise DataError(
            f"{path} is larger than {MAX_PIPELINE_BYTES >> 20} MiB. Move long lists to a CSV file."
        )
    # No key takes a decimal, and the item 3.10 must not become 3.1.
    document = parse_toml(text, path, decimal=str)
    if unknown := [key for key in document if key != "steps"]:
        raise DataError(f'{path}: "{unknown[0]}" is not a key of a pipeline. {_EXAMPLE}')
    tables = document.get("steps")
    if not tables or not isinstance(tables, dict):
        raise DataError(f"{path} has no [steps.NAME] tables. {_EXAMPLE}")
    if len(tables) > MAX_STEPS:
        raise DataError(f"{path} has more than {MAX_STEPS:,} steps. Use foreach for repeats.")
    return _in_order(path, {name: _step(path, name, table) for name, table in tables.items()})


def _step(path: str, name: str, table: Any) -> Step:
    if not name.strip() or not name.isprintable() or len(name) > 200:
        raise DataError(f"{path}: {name[:50]!r} cannot name a step. Use a short, printable name.")
    if not isinstance(table, dict):
        raise mistake(path, name, "", f"must be a table. {_EXAMPLE}")
    fields: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for key, value in table.items():
        read = _FIELDS.get(key) or _OPTIONS.get(key)
        if read is None:
            advice = suggestion(key, [*_FIELDS, *_OPTIONS])
            if isinstance(value, dict) and "run" in value:
                advice = f'To put a dot in a name, quote it: [steps."{name}.{key}"].'
            raise mistake(path, name, key, f"unknown key. {advice}")
        try:
            (fields if key in _FIELDS else options)[key] = read(value)
        except ValueError as error:
            raise mistake(path, name, key, str(error)) from None
    if "run" not in fields:
        raise mistake(path, name, "", 'has no command. Add run = "…".')
    return Step(name, options=options, **fields)


def _in_order(path: str, steps: dict[str, Step]) -> dict[str, Step]:
    for step in steps.values():
        for other in step.dependencies:
            if other not in steps:
                key = "after" if other in step.after else "foreach"
                advice = suggestion(other, list(steps))
                raise mistake(path, step.name, key, f'there is no step "{other}". {advice}')
        if step.follows and steps[step.follows].foreach is None:
            problem = f'"{step.follows}" has no foreach to follow. Use after = ["{step.follows}"].'
            raise mistake(path, step.name, "foreach", problem)
    graph = {name: step.dependencies for name, step in steps.items()}
    try:
        return {name: steps[name] for name in graphlib.TopologicalSorter(graph).static_order()}
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        problem = f"a cycle: {' waits for '.join(cycle)}. Remove one of these dependencies."
        raise mistake(path, cycle[0], "after", problem) from None


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be text in quotes, and not empty.")
    if "\0" in value:
        raise ValueError("holds a NUL character, which no command can take. Remove it.")
    if len(value.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"is longer than {MAX_TEXT_BYTES:,} bytes. Put it in a file.")
    return value


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_text, value if isinstance(value, list) else [value])))


def _patterns(value: Any) -> tuple[str, ...]:
    patterns = _texts(value)
    for pattern in patterns:
        try:
            variables.referred_to(pattern)
        except ValueError:
            raise ValueError(
                f'"{pattern}" can use only $name and ${{name}}. Try $stem, or a CSV column.'
            ) from None
    return patterns


def _foreach(value: Any) -> Foreach:
    match value:
        case str():
            return Glob(_patterns(value)[0])
        case []:
            raise ValueError("the list is empty. Add items, or remove the step.")
        case list() if len(value) > MAX_ITEMS:
            raise ValueError(f"has more than {MAX_ITEMS:,} items. Give each job several.")
        case list():
            return Values(tuple(map(_value, value)))
        case dict() if len(value) != 1:
            pass
        case {"range": ends}:
            return _range(ends)
        case {"csv": path}:
            return Sheet(_text(path))
        case {"step": name}:
            return Follow(_text(name))
    raise ValueError(_FOREACH_FORMS)


def _value(value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError("items must be text or numbers. For several values a job, use a CSV file.")
    if isinstance(value, str):
        return _text(value) if value.strip() else value
    return str(value).lower() if isinstance(value, bool) else str(value)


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
    def read(value: Any) -> int:
        if type(value) is not int or not least <= value <= 10**6:
            raise ValueError(f"must be a whole number from {least:,} to 1,000,000, without quotes.")
        return value

    return read


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, without quotes.")
    return value


_FIELDS: dict[str, Callable[[Any], Any]] = {
    "run": _text,
    "after": _texts,
    "foreach": _foreach,
    "inputs": _patterns,
    "outputs": _patterns,
}
_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "priority": _whole(-(10**6)),
    "cores": _whole(1),
    "memory": units.size,
    "gpus": _whole(0),
    "nodes": _whole(1),
    "time": units.duration,
    "retries": _whole(0),
    "reentrant": _flag,
    "checkpoints": _flag,
}
