"""What is allowed in a pipeline or a command list, but is seldom what its author meant."""

import re
from collections.abc import Iterator

from pilotage.patterns.variables import mentioned
from pilotage.pipeline.model import CommandList, Glob, Pipeline, Values

# These change only their own shell, so a list that has one alone on a line was meant as a script.
_SETS_UP = re.compile(
    r"(cd|export|module (load|add)|conda activate) [^;&|\n]*|[A-Za-z_]\w*=[^\s;&|]*"
)
# These order other lines or add to them, in a script or in the list of another tool.
_NEEDS_ORDER = re.compile(
    r"(wait|exit|set [-+]\w|trap|pushd|popd|umask|ulimit|unset|alias|shopt|source|\.|ml|module p\w+"
    r"|(conda|mamba|micromamba) (de)?activate|spack load|do|done|then|else|elif|fi|esac|[{}()])"
    r"(\s[^;&|\n]*)?;?|(for|while|until|if) .*;\s*(do|then)|\w+\s*\(\)\s*\{?"
)
_DIRECTIVE = re.compile(
    r"^[ \t]*#\s*(DISBATCH|SBATCH|PBS|BSUB|SWARM|BARRIER|LAUNCHER|\$ -\w+)\b.*", re.MULTILINE
)
_ONE_SHEET = re.compile(r"[^*?\[]*\.[ct]sv", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"(?<!\$)\{(item|name|stem|index)\}")


def _no_break_space(pipeline: Pipeline, *commands: str) -> Iterator[str]:
    if text := next((each for each in commands if "\xa0" in each), None):
        at = text.index("\xa0")
        yield (
            f"{pipeline.path}: {text[max(0, at - 20) : at + 20]!r} has a no-break space, "
            "which bash does not take for a space. Retype it, unless it is meant."
        )


def warnings_about(pipeline: Pipeline) -> Iterator[str]:
    yield from _no_break_space(pipeline, pipeline.final)
    for name, given in pipeline.vars.items():
        others = mentioned(given) & {*pipeline.vars, "HOME", "USER", "PWD", "SCRATCH"}
        if others or given.startswith("~/"):
            yield (
                f"{pipeline.path}: vars.{name}: {'$' + min(others) if others else '~'} stays text "
                "in a value. Write it out in full, or put it in the steps that use the value."
            )
    for step in pipeline.steps.values():
        lines = step.foreach.lines if isinstance(step.foreach, CommandList) else ()
        if line := next(filter(_SETS_UP.fullmatch, lines), None):
            yield (
                f"{pipeline.path}: `{line[:80]}` has no effect on other lines, since each is a job "
                "of its own. Join commands with &&, or put them in a script and list that."
            )
        if line := next(filter(_NEEDS_ORDER.fullmatch, lines), None):
            yield (
                f"{pipeline.path}: `{line[:80]}` has no effect on other lines, since each is a job "
                "of its own and they run in any order. For work in stages, write a pipeline."
            )
        if lines and (found := _DIRECTIVE.search(pipeline.text)):
            yield (
                f"{pipeline.path}: `{found[0].strip()[:80]}` is meant for another tool, and is "
                "skipped as a comment. For an order or resources, write a pipeline."
            )
        yield from _no_break_space(pipeline, step.run, step.init, *lines)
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
