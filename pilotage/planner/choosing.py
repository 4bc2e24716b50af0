"""The jobs that a user names as `STEP` or `STEP:NAME`."""

from collections.abc import Iterable

from pilotage.base.errors import DataError
from pilotage.pipeline.graph import Node, Stage
from pilotage.pipeline.model import Pipeline
from pilotage.text.spelling import suggestion


class Choice:
    def __init__(self, pipeline: Pipeline, words: Iterable[str]) -> None:
        self._path = pipeline.path
        self.steps: dict[str, set[str] | None] = {}  # None is all of a step's jobs.
        for word in words:
            # A step's own name may hold a colon.
            cuts = [at for at, letter in enumerate(word + ":") if letter == ":"]
            step = next((word[:at] for at in reversed(cuts) if word[:at] in pipeline.steps), None)
            if step is None:
                step = word.partition(":")[0]
                advice = suggestion(step, list(pipeline.steps))
                raise DataError(f'{self._path} has no step "{step}". {advice}')
            names = self.steps.get(step, set())
            self.steps[step] = (
                None if step == word or names is None else names | {word[len(step) + 1 :]}
            )

    def has(self, node: Node) -> bool:
        names = self.steps.get(node.stage.name, ()) if node.stage else ()
        return names is None or node.item.name in names

    def check(self, stage: Stage) -> None:
        """Raises DataError for a name that none of the step's jobs has."""
        if names := self.steps.get(stage.name):
            known = [node.item.name for node in stage.nodes or ()]
            for name in sorted(names.difference(known)):
                advice = suggestion(name, known) if any(known) else "Name the step alone."
                raise DataError(
                    f'{self._path}: the step "{stage.name}" has no job "{name}". {advice}'
                )
