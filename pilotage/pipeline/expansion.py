"""Finds a step's items in its list, its sheet or the files that its glob matches."""

import os
from collections.abc import Callable

from pilotage.base.errors import DataError
from pilotage.patterns import syntax
from pilotage.patterns.variables import mentioned
from pilotage.pipeline import items, model, shaping, source, variables
from pilotage.pipeline.model import Item, Pipeline, Step, mistake
from pilotage.pipeline.shaping import Shaped
from pilotage.text import sheet
from pilotage.text.files import MAX_ITEMS

Matcher = Callable[[str], list[str]]
"""Gives the paths that a glob stands for."""


def root(pipeline: Pipeline, step: Step) -> Step:
    while step.follows:
        step = pipeline.steps[step.follows]
    return step


def sheet_path(pipeline: Pipeline, step: Step) -> str:
    if not isinstance(step.foreach, model.Sheet):
        return ""
    path = os.path.expanduser(variables.fill(step.foreach.path, pipeline.vars))
    return os.path.normpath(os.path.join(pipeline.directory, path))


def globs(pipeline: Pipeline, step: Step) -> list[str]:
    """The globs from which the step's items come."""
    sources = [step.foreach, *step.cross.values()]
    return [_glob(pipeline, step, each) for each in sources if isinstance(each, model.Glob)]


def _glob(pipeline: Pipeline, step: Step, glob: model.Glob) -> str:
    try:
        return variables.expand(glob.pattern, pipeline.vars)
    except KeyError as name:
        raise mistake(pipeline.path, step.name, "foreach", f"{name} is not set.") from None


class Expander:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._sheets: dict[tuple[object, ...], list[Item]] = {}
        self.notes: dict[str, None] = {}  # What the user must be told about the items.
        # For each sheet, the text of all the steps whose items come from it.
        self._readers: dict[str, list[Step]] = {}
        roots: dict[str, Step] = {}
        for step in pipeline.steps.values():
            roots[step.name] = roots[step.follows] if step.follows else step
            self._readers.setdefault(sheet_path(pipeline, roots[step.name]), []).append(step)

    def items(self, step: Step, followed: list[Item], match: Matcher) -> list[Item] | list[Shaped]:
        found = followed if step.follows else self._source(step, match)
        if not shaping.is_shaped(step):
            return found
        crossed = {name: self._values(step, each, match) for name, each in step.cross.items()}
        shaped = shaping.shape(self._pipeline, step, found, crossed)
        self.notes.update(dict.fromkeys(shaping.doubts(self._pipeline, step, found)))
        return shaped

    def _source(self, step: Step, match: Matcher) -> list[Item]:
        match step.foreach:
            case model.CommandList(lines):
                return items.of_commands(lines)
            case model.Sheet(header=header):
                return self._sheet(step, header)
            case model.Values() | model.Range() | model.Glob():
                return items.of_values(self._values(step, step.foreach, match))
        return [Item("", "", {})]

    def _values(
        self, step: Step, given: model.Values | model.Range | model.Glob, match: Matcher
    ) -> list[str]:
        match given:
            case model.Values(values):
                known = self._pipeline.vars
                return [variables.fill(each, known) for each in values] if known else list(values)
            case model.Range(first, last):
                return [str(number) for number in range(first, last + 1)]
        paths = match(_glob(self._pipeline, step, given))
        if len(paths) > MAX_ITEMS:
            problem = f'"{given.pattern}" matches more than {MAX_ITEMS:,} files. Narrow it.'
            raise mistake(self._pipeline.path, step.name, "foreach", problem)
        return sorted(paths, key=syntax.natural)

    def _sheet(self, step: Step, header: bool) -> list[Item]:
        path = sheet_path(self._pipeline, step)
        try:
            text = source.read(path)
        except DataError as error:
            raise mistake(self._pipeline.path, step.name, "foreach", str(error)) from None
        if (path, header, text) not in self._sheets:
            used: set[str] = set()
            for each in self._readers[path]:
                used.update(mentioned(f"{each.text} {each.naming} {each.varying}"), each.where)
                used.update(each.by or ())
            try:
                table = sheet.parse(path, text, frozenset(used), header)
            except sheet.Empty:
                if step.optional:
                    return []
                raise
            for name in used.intersection(table.withheld):
                problem = (
                    f'the column "{name}" of {path} must not replace the shell\'s own ${name}. '
                    f"Write ${name.lower()} for the column, or rename it."
                )
                raise mistake(self._pipeline.path, step.name, "foreach", problem)
            self.notes.update(dict.fromkeys(table.notes))
            self._sheets[path, header, text] = items.of_table(table)
        return self._sheets[path, header, text]
