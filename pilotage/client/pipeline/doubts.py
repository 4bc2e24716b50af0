"""What is allowed in a pipeline or a command list, but is seldom what its author meant."""

import re
from collections.abc import Iterator

from pilotage.client.pipeline.model import CommandList, Pipeline

# These change only their own shell, so alone on a line they are part of a script.
_SETS_UP = re.compile(
    r"(cd|export|module (load|add)|conda activate) [^;&|\n]*|[A-Za-z_]\w*=[^\s;&|]*"
)


def doubts(pipeline: Pipeline) -> Iterator[str]:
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
