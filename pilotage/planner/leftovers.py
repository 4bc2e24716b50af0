"""At the end of a run, looks for files that a step has read and that a fresh run would not have.

A dropped job's file is moved out of the way before a glob can match it, unless it lies within
another job's output. Then that job may still write it, so the question has to wait until here.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.pipeline import expansion
from pilotage.pipeline.graph import Stage
from pilotage.pipeline.workflow import Workflow
from pilotage.planner.past import Past


def _read(workflow: Workflow, stages: Iterable[Stage]) -> Claims[None]:
    """The patterns that these steps' items and inputs come from."""
    read: Claims[None] = Claims()
    pipeline = workflow.pipeline
    for stage in stages:
        patterns = {each for node in stage.nodes or () for each in node.inputs}
        for pattern in patterns.union(expansion.globs(pipeline, stage.step)):
            read.add(syntax.tidy(pattern, pipeline.directory), None)
    return read


def read_among(workflow: Workflow, paths: list[str]) -> list[str]:
    return list(filter(_read(workflow, workflow.stages.values()).covers, paths)) if paths else []


def _picked_up(workflow: Workflow, paths: list[str]) -> Iterator[str]:
    """Those of the files that no job names, and that this run has read by a glob or a folder."""
    is_declared = workflow.linker.claims.is_declared
    if unnamed := [path for path in paths if not is_declared(syntax.escape(path))]:
        read = _read(workflow, (stage for stage in workflow.stages.values() if stage.done))
        for path in unnamed:
            pattern = syntax.escape(path)
            if any(other != pattern for other, _ in read.overlapping(pattern)):
                yield path


class Cleared(NamedTuple):
    moved_files: bool  # Their readers have to be judged again.
    unsure: dict[str, list[str]]  # Files that stay, with the keys of jobs that may have made them.


def clear_claimed(workflow: Workflow, past: Past) -> Cleared:
    claims = workflow.linker.claims
    dropped, unsure = past.left_behind()
    sure = []
    for path in dropped:
        owners = list(claims.overlapping(syntax.escape(path)))
        if any(pattern in node.get("shared") for pattern, node in owners):
            unsure[path] = []  # One of those jobs may have found it there, and so not made it.
        elif owners:
            sure.append(path)
    picked = set(_picked_up(workflow, [*sure, *unsure]))
    if doubtful := picked.intersection(unsure):
        return Cleared(False, {path: unsure[path] for path in doubtful})
    return Cleared(bool(picked and past.leftovers(sorted(picked), lambda step: False)), {})
