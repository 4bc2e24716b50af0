"""What is allowed in a pipeline or a command list, but is seldom what its author meant."""

import re
from collections.abc import Iterator

from pilotage.pipeline.model import CommandList, Glob, Pipeline, Values

# These change only their own shell, so a list that has one alone on a line was meant as a script.
_SETS_UP = re.compile(
    r"(cd|export|module (load|add)|conda activate) [^;&|\n]*|[A-Za-z_]\w*=[^\s;&|]*"
)
_ONE_SHEET = re.compile(r"[^*?\[]*\.[ct]sv", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"(?<!\$)\{(item|name|stem|index)\}")


def warnings_about(pipeline: Pipeline) -> Iterator[str]:
    for step in pipeline.steps.values():
        lines = step.foreach.lines if isinstance(step.foreach, CommandList) else ()
        if line := next(filter(_SETS_UP.fullmatch, lines), None):
            yield (
                f"{pipeline.path}: `{line[:80]}` has no effect on other lines, since each is a job "
                "of its own. Join commands with &&, or put them in a script and list that."
            )
        if text := next((each for each in (step.run, *lines) if "\xa0" in each), None):
            at = text.index("\xa0")
            yield (
                f"{pipeline.path}: {text[max(0, at - 20) : at + 20]!r} has a no-break space, "
                "which bash does not take for a space. Retype it, unless it is meant."
            )
        if found := _PLACEHOLDER.search(" ".join(step.inputs + step.outputs)):
            yield f"{pipeline.path}: steps.{step.name}: {found[0]} stays text. Write ${found[0]}."
        values = step.foreach.values if isinstance(step.foreach, Values) else ()
        if value := next((each for each in values if "*." in each), None):
            yield (
                f'{pipeline.path}: steps.{step.name}.foreach: "{value}" is not expanded in a list. '
                f'For one job a file, write foreach = "{value}".'
            )
        if isinstance(step.foreach, Glob) and _ONE_SHEET.fullmatch(path := step.foreach.pattern):
            yield (
                f'{pipeline.path}: steps.{step.name}.foreach: "{path}" makes one job for the whole '
                f'file. For one job a row, write foreach = {{csv = "{path}"}}.'
            )
