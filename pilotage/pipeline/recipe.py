"""A step, made ready to be filled in for each of its items. It looks at no file."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from pilotage.patterns import syntax
from pilotage.patterns.variables import describes_host, mentioned
from pilotage.pipeline import commands, keys, variables
from pilotage.pipeline.model import Item, Pipeline, Step, mistake
from pilotage.pipeline.variables import Template
from pilotage.text.spelling import suggestion
from pilotage.traces.states import digest, text_digest

_ARRAYS = re.compile(r"\$\{[#!]?(inputs|outputs)\[")
_ONLY_VARIABLES = re.compile(r"(?:.*/)?(?:\$\w+|\$\{\w+\})+")


def environment_of(text: str, known: Collection[str]) -> dict[str, str]:
    """The variables of this process that a text mentions, other than those about the host."""
    names = sorted(mentioned(text) - set(known))
    return {n: os.environ[n] for n in names if n in os.environ and not describes_host(n)}


class Recipe:
    def __init__(
        self, pipeline: Pipeline, step: Step, own: Collection[str], sheet: str = ""
    ) -> None:
        """`own` are the variables that every item has, and `sheet` is where they come from."""
        self._pipeline, self._step, self._directory = pipeline, step, pipeline.directory
        used = mentioned(step.text)
        self._check_command(own, sheet)
        self._vars = {n: v for n, v in pipeline.vars.items() if n in used and n not in own}
        self._uses_index = "index" in used
        self._inputs = [
            (self._template("inputs", each, own, sheet), bool(_ONLY_VARIABLES.fullmatch(each)))
            for each in step.inputs
        ]
        self._outputs = [self._template("outputs", each, own, sheet) for each in step.outputs]
        self._template("container", step.container, own, sheet)
        self._scripts = self._script_templates(f"{step.init}\n{step.run}", own)
        if re.search(r"\.(sif|simg|img)\Z", step.container) and step.container[0] != "/":
            self._scripts += [
                (each, True) for each in self._optional_templates([step.container], own)
            ]
        self._folders = self._optional_templates(commands.folders(step.run), own)
        self.makes_folders = commands.makes_folders(step.run)
        self.arrays = sorted(set(_ARRAYS.findall(step.run)) - set(own))
        values = environment_of(step.text, own) | self._vars
        self._stamp = " ".join(
            [
                "command:" + digest(step.run, step.init, step.container),
                "declarations:" + digest(step.inputs, step.outputs),
                *(f"${name}:{digest(value)}" for name, value in sorted(values.items())),
                "variables:",
            ]
        )

    def _check_command(self, own: Collection[str], sheet: str) -> None:
        known = {*own, *self._pipeline.vars, "inputs", "outputs"}
        if sheet and not self._step.init:
            for name in variables.surely_unset(self._step.run, known):
                raise self._unknown("run", name, own, sheet)

    def _template(self, key: str, pattern: str, own: Collection[str], sheet: str) -> Template:
        try:
            return Template(pattern, own, self._pipeline.vars)
        except KeyError as error:
            raise self._unknown(key, error.args[0], own, sheet) from None

    def _unknown(self, key: str, name: str, own: Collection[str], sheet: str) -> Exception:
        advice = suggestion(name, [*own, *self._pipeline.vars])
        if self._pipeline.is_grouped(self._step):
            problem = f"${name} is not set, or differs within a group. {advice}"
        elif sheet:
            problem = f'{sheet} has no column "{name}". {advice}'
        elif own or self._pipeline.vars:
            problem = f"${name} is not set. {advice}"
        else:
            problem = f"${name} is not set. Add a foreach, or write $$ for a dollar sign."
        return mistake(self._pipeline.path, self._step.name, key, problem)

    def _optional_templates(self, words: list[str], own: Collection[str]) -> list[Template]:
        templates = []
        for word in words:
            # A word may use a variable that only the command sets, or that the node does.
            if not any(describes_host(name) and name != "HOME" for name in mentioned(word)):
                with contextlib.suppress(KeyError):
                    templates.append(Template(word, own, self._pipeline.vars))
        return templates

    def _script_templates(self, text: str, own: Collection[str]) -> list[tuple[Template, bool]]:
        return [
            (template, sure)
            for word, sure in commands.scripts(text)
            for template in self._optional_templates([word], own)
        ]

    def widest(self, key: str) -> list[str]:
        """Globs that cover the `inputs` or the `outputs` of any item."""
        reading = [t for t, _ in self._inputs] + [t for t, sure in self._scripts if sure]
        templates = reading if key == "inputs" else self._outputs
        return [syntax.tidy(each.widest(), self._directory) for each in templates]

    # A step may have a million items, so these three fill in one template for all of them at once.

    def inputs(self, items: list[Item]) -> Iterator[tuple[str, ...]]:
        rows = [item.variables for item in items]
        columns = []
        for template, may_be_empty in self._inputs:
            patterns = template.expand_all(rows)
            if may_be_empty and template.names:  # An empty cell means no file.
                last = template.names[-1]
                patterns = [
                    pattern if row[last] or pattern[-1:] != "/" else ""
                    for pattern, row in zip(patterns, rows, strict=True)
                ]
            columns.append(patterns)
        return self._by_item(columns, len(items))

    def outputs(self, items: list[Item]) -> Iterator[tuple[str, ...]]:
        rows = [item.variables for item in items]
        return self._by_item([each.expand_all(rows) for each in self._outputs], len(items))

    def scripts(self, items: list[Item]) -> Iterator[tuple[str, ...]]:
        """The project's own programs that each command may run. They need not exist."""
        if not items[0].command:
            return self._scripts_of(self._scripts, [item.variables for item in items])
        lines = (self._script_templates(item.command, ()) for item in items)
        return (next(self._scripts_of(templates, [{}])) for templates in lines)

    def _scripts_of(
        self, templates: list[tuple[Template, bool]], rows: list[dict[str, str]]
    ) -> Iterator[tuple[str, ...]]:
        columns = []
        for template, sure in templates:
            chosen = [True] * len(rows) if sure else commands.are_scripts(template.endings(rows))
            if any(chosen):
                words = syntax.tidy_all(template.expand_all(rows), self._directory)
                columns.append([w * (c and _is_own(w)) for w, c in zip(words, chosen, strict=True)])
        return self._by_item(columns, len(rows))

    def _by_item(self, columns: list[list[str]], count: int) -> Iterator[tuple[str, ...]]:
        """From each template's patterns, each item's own: tidy, and none empty or repeated."""
        if not columns:
            return itertools.repeat((), count)
        rows = zip(*(syntax.tidy_all(each, self._directory) for each in columns), strict=True)
        if len(columns) == 1 and all(columns[0]):
            return rows
        return (tuple(filter(None, dict.fromkeys(row))) for row in rows)

    def folders(self, item: Item) -> list[str]:
        return [syntax.literal(each.expand(item.variables)) or "" for each in self._folders]

    def stamp(self, item: Item) -> str:
        """Words of the form `part:digest`, so that `traces.judge` can say which part changed."""
        if item.command:
            values = sorted(environment_of(item.command, ()).items()) if "$" in item.command else ()
            return " ".join(["command:", *(f"${name}:{digest(value)}" for name, value in values)])
        if not item.digest:
            # A new item shifts the others' $index, which matters only to a step that uses it.
            own = item.variables
            item.digest = text_digest(
                "\0".join([f"{name}={own[name]}" for name in sorted(own) if name != "index"])
            )
        if self._uses_index:
            return f"{self._stamp}{item.digest}-{item.variables.get('index')}"
        return self._stamp + item.digest

    def payload(self, item: Item) -> bytes:
        step = self._step
        fields: dict[str, Any] = {"command": item.command or step.run}
        fields["variables"] = self._vars | item.variables if self._vars else item.variables
        if step.init:
            fields["init"] = step.init
        if step.container:
            fields["container"] = variables.fill(step.container, os.environ | fields["variables"])
        return json.dumps(fields).encode()

    def options(self, item: Item) -> dict[str, Any]:
        """Fields of `messages.Spec`."""
        options, step = self._step.options, self._step
        for key, given in step.varying.items():
            values = {**os.environ, **self._pipeline.vars, **item.variables}
            parts = given if isinstance(given, list) else [given]
            for name in mentioned(str(given)) - values.keys():
                raise self._unknown(key, name, item.variables, "")
            filled = [_filled(part, values) for part in parts]
            try:
                options = options | keys.option(
                    key, filled if isinstance(given, list) else filled[0]
                )
            except ValueError as error:
                whose = f' for "{item.name}"' if item.name else ""
                problem = f"{given} is {' and '.join(map(repr, filled))}{whose}: {error}"
                raise mistake(self._pipeline.path, step.name, key, problem) from None
        return options


def _is_own(program: str) -> bool:
    """Outside the project, a program such as /usr/bin/awk may differ from host to host."""
    return program not in (".", "..") and (program[:1] != "/" or commands.is_script(program))


def _filled(part: Any, values: dict[str, str]) -> Any:
    """A variable's value is text, where the file itself would have a number or a flag."""
    text = variables.fill(part, values) if isinstance(part, str) else part
    if isinstance(text, str) and re.fullmatch(r"-?[0-9]{1,18}|true|false|0?\.[0-9]+", text):
        return {"true": True, "false": False}.get(
            text, int(text) if text[-1].isdigit() and "." not in text else text
        )
    return text
