"""Reads the text of a pipeline file or a command list. No I/O."""

import graphlib
import heapq
import re
from collections.abc import Mapping
from typing import Any

from pilotage.base.errors import DataError
from pilotage.pipeline import keys
from pilotage.pipeline.model import (
    COMMANDS,
    MAX_PIPELINE_BYTES,
    MAX_STEPS,
    CommandList,
    Pipeline,
    Step,
    mistake,
)
from pilotage.text import parse_toml
from pilotage.text.files import MAX_ITEMS, MAX_TEXT_BYTES
from pilotage.text.spelling import nearest, suggestion

_SECTIONS = ("steps", "vars", "defaults", "finally")
_EXAMPLE = 'A step looks like this:\n  [steps.hello]\n  run = "echo hello"'


def parse(path: str, text: str, values: Mapping[str, str] | None = None) -> Pipeline:
    """`values` replace those in `[vars]`. Raises DataError with the file, the place and the fix."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(f"{path}: line {line} holds a NUL byte. Save the file as plain text.")
    if path.lower().endswith(".py") and re.search(r"(?m)^(import|from) \w", text):
        raise DataError(f"{path} is a Python script, not a list of commands. Run it with python.")
    if path.lower().endswith(".toml"):
        pipeline = _pipeline(path, text)
    else:
        pipeline = Pipeline(path, text, _command_list(path, text))
    for name, value in (values or {}).items():
        if name not in pipeline.vars:
            advice = suggestion(name, list(pipeline.vars)) if pipeline.vars else "Add it there."
            raise DataError(f'--set {name}: {path} has no "{name}" in [vars]. {advice}')
        pipeline.vars[name] = value
    return pipeline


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


def _pipeline(path: str, text: str) -> Pipeline:
    if len(text) > MAX_PIPELINE_BYTES:
        raise DataError(
            f"{path} is larger than {MAX_PIPELINE_BYTES >> 20} MiB. Move long lists to a CSV file."
        )
    # No key takes a decimal, and the item 3.10 must not become 3.1.
    document = parse_toml(text, path, decimal=str)
    for key in document:
        if key not in _SECTIONS:
            advice = f'Did you mean "{near}"?' if (near := nearest(key, _SECTIONS)) else _EXAMPLE
            if key in keys.ALL:
                advice = "Put it under [steps.NAME], or under [defaults] for every step."
            raise DataError(f'{path}: "{key}" is not a key of a pipeline. {advice}')
    tables = document.get("steps")
    if not tables or not isinstance(tables, dict):
        raise DataError(f"{path} has no [steps.NAME] tables. {_EXAMPLE}")
    if len(tables) > MAX_STEPS:
        raise DataError(f"{path} has more than {MAX_STEPS:,} steps. Use foreach for repeats.")
    defaults = _read(path, "defaults", _table(path, document, "defaults"))
    steps = {name: _step(path, name, table, defaults) for name, table in tables.items()}
    try:
        final = keys.text(document["finally"]) if "finally" in document else ""
    except ValueError as error:
        raise DataError(f"{path}: finally: {error}") from None
    named = _vars(path, _table(path, document, "vars"))
    return Pipeline(path, text, _in_order(path, steps), named, final)


def _table(path: str, document: dict[str, Any], name: str) -> dict[str, Any]:
    table = document.get(name, {})
    if not isinstance(table, dict):
        raise DataError(f"{path}: {name}: must be a table. Write [{name}] above its keys.")
    return table


def _vars(path: str, table: dict[str, Any]) -> dict[str, str]:
    values = {}
    for name, value in table.items():
        try:
            if name == "finally":
                raise ValueError("move this line to the top of the file, above every [table].")
            if isinstance(value, list | dict):
                raise ValueError("must be one text or number. To try several values, use `cross`.")
            values[keys.variable(name)] = keys.value(value)
        except ValueError as error:
            raise DataError(f"{path}: vars.{name}: {error}") from None
    return values


def _read(path: str, place: str, table: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each key of a step, the fields of `Step` that it sets."""
    found = {}
    for key, value in table.items():
        if key not in keys.ALL:
            advice = suggestion(key, keys.ALL)
            if isinstance(value, dict) and "run" in value:
                advice = f'To put a dot in a name, quote it: [steps."{place[6:]}.{key}"].'
            elif key == "finally":
                advice = "Move this line to the top of the file, above every [table]."
            elif key in keys.OF_FOREACH:
                advice = f"It belongs inside foreach, as in foreach = {{step = …, {key} = …}}."
            raise DataError(f"{path}: {place}.{key}: unknown key. {advice}")
        try:
            found[key] = keys.read(key, value)
        except ValueError as error:
            raise DataError(f"{path}: {place}.{key}: {error}") from None
    return found


def _step(path: str, name: str, table: Any, defaults: dict[str, dict[str, Any]]) -> Step:
    if not name.strip() or not name.isprintable() or len(name) > 200:
        raise DataError(f"{path}: {name[:50]!r} cannot name a step. Use a short, printable name.")
    if not isinstance(table, dict):
        raise mistake(path, name, "", f"must be a table. {_EXAMPLE}")
    fields: dict[str, Any] = {"options": {}, "varying": {}}
    for key, read in (defaults | _read(path, f"steps.{name}", table)).items():
        for field, value in read.items():
            fields[field] = fields[field] | value if field in ("options", "varying") else value
        if key == "after" and key not in table:  # A default `after` cannot apply to its own step.
            fields["after"] = () if name in fields["after"] else fields["after"]
    if "run" not in fields:
        raise mistake(path, name, "", 'has no command. Add run = "…".')
    if fields.get("temporary") and not fields.get("outputs"):
        if "temporary" in table:
            raise mistake(path, name, "temporary", "the step declares no outputs. Add them.")
        fields["temporary"] = False
    return Step(name, **fields)


def _in_order(path: str, steps: dict[str, Step]) -> dict[str, Step]:
    """The file's own order, except that no step comes before one that it names."""
    for step in steps.values():
        for other in step.dependencies:
            if other not in steps:
                key = "after" if other in step.after else "foreach"
                advice = suggestion(other, list(steps))
                raise mistake(path, step.name, key, f'there is no step "{other}". {advice}')
        if step.follows and steps[step.follows].foreach is None:
            problem = f'"{step.follows}" has no foreach to follow. Use after = ["{step.follows}"].'
            raise mistake(path, step.name, "foreach", problem)
    sorter = graphlib.TopologicalSorter({name: step.dependencies for name, step in steps.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        problem = f"a cycle: {' waits for '.join(cycle)}. Remove one of these dependencies."
        raise mistake(path, cycle[0], "after", problem) from None
    places = {name: at for at, name in enumerate(steps)}
    ready: list[tuple[int, str]] = []
    ordered = {}
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (places[name], name))
        _, name = heapq.heappop(ready)
        ordered[name] = steps[name]
        sorter.done(name)
    return ordered
