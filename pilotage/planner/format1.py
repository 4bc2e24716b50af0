"""Judges the jobs that format 1 recorded by format 1's own rule, so that an upgrade reruns none.

That rule was one stamp, made of a job's command, its variables, its inputs' sizes and times, and
the attempts that it came after. Each detail here has to stay as release 0.1 had it.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.ledger.pages import Query, every
from pilotage.patterns import syntax
from pilotage.patterns.finder import Finder
from pilotage.pipeline import expansion, items, linking, variables
from pilotage.pipeline.graph import Node, Stage
from pilotage.pipeline.model import job_key
from pilotage.pipeline.workflow import Workflow


class Old(NamedTuple):
    id: int
    step: str
    name: str
    state: str
    attempt: int
    stamp: str
    outputs: list[str]


def load(query: Query) -> list[Old]:
    """Nothing, once every job has been taken over."""
    jobs = [Old._make(row) for row in every(query, "of_format_1")]
    return jobs if any(":" not in job.stamp for job in jobs) else []


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


class Format1:
    def __init__(self, workflow: Workflow, run: str, jobs: list[Old]) -> None:
        self._workflow, self._run = workflow, os.path.realpath(run)
        self._finder = Finder(workflow.pipeline.directory, self._run)
        self._jobs = {(job.step, job.name): job for job in jobs}
        self._old: dict[Node, Old] = {}
        self._versions: dict[Stage, str] = {}
        self._fingerprints: dict[tuple[Stage, str], str] = {}

    def match(self, stage: Stage) -> Iterator[tuple[Node, str]]:
        """Each job that had another key. A sheet's rows went by their first cell and order."""
        nodes, pipeline = stage.nodes or [], self._workflow.pipeline
        names = [node.item.name for node in nodes]
        if expansion.sheet_path(pipeline, expansion.root(pipeline, stage.step)):
            names = items.unique(node.item.first_cell for node in nodes)
        for node, name in zip(nodes, names, strict=True):
            if old := self._jobs.get((stage.name, name)):
                self._old[node] = old
                if ":" not in old.stamp and (key := job_key(stage.name, name)) != node.key:
                    yield node, key

    def holds(self, node: Node) -> bool:
        old, stage = self._old.get(node), linking.stage_of(node)
        if old is None or old.state != "done" or ":" in old.stamp:
            return False
        step, own = stage.step, dict(node.item.variables)
        try:
            inputs = [variables.expand(pattern, own) for pattern in step.inputs]
            outputs = [variables.expand(pattern, own) for pattern in step.outputs]
        except KeyError:
            return False
        command = node.item.command or step.run
        if not any(variables.mentions(text, "index") for text in (command, *step.outputs)):
            own.pop("index", None)
        stages = self._workflow.stages
        basis = _digest(" ".join(self._version(stages[name]) for name in sorted(step.after)))
        basis += "".join(map(self._attempt, node.follows))
        marks = [self._fingerprint(stage, pattern) for pattern in inputs]
        stamp = _digest(json.dumps([command, own, inputs, marks, outputs, basis]))
        wanted = map(syntax.escape, old.outputs) if old.outputs else outputs
        return stamp == old.stamp and all(map(self._finder.matches, wanted))

    def _attempt(self, node: Node) -> str:
        old = self._old.get(node)
        return f"{old.id}.{old.attempt}" if old else ""

    def _version(self, stage: Stage) -> str:
        if stage not in self._versions:
            self._versions[stage] = _digest(" ".join(sorted(map(self._attempt, stage.nodes or []))))
        return self._versions[stage]

    def _fingerprint(self, stage: Stage, pattern: str) -> str:
        if (stage, pattern) not in self._fingerprints:
            named, digest = syntax.literal(pattern), hashlib.blake2b(digest_size=16)
            for match in sorted(self._finder.matches(pattern)):
                for path in self._files(match):
                    is_named = bool(named) and path == self._absolute(named or "")
                    if not self._is_changing(stage, path, is_named) and os.path.exists(path):
                        status = os.stat(path)
                        name = os.fsencode(path.removeprefix(self._finder.directory))
                        digest.update(b"%s\0%d\0%d\0" % (name, status.st_size, status.st_mtime_ns))
            self._fingerprints[stage, pattern] = digest.hexdigest()
        return self._fingerprints[stage, pattern]

    def _is_changing(self, stage: Stage, path: str, is_named: bool) -> bool:
        pattern = syntax.tidy(syntax.escape(path), self._finder.directory)
        claims = [c for c in self._workflow.claims_on(stage, pattern) if not linking.is_too_wide(c)]
        if is_named:
            return any(output == pattern and node.stage is stage for output, node in claims)
        settled, step = 0, stage.step
        while True:  # The steps that were wholly done before any of this one's jobs began.
            for name in step.after:
                settled |= self._workflow.stages[name].declared | self._workflow.stages[name].bit
            if not step.follows:
                return any(not linking.stage_of(node).bit & settled for _, node in claims)
            step = self._workflow.pipeline.steps[step.follows]

    def _absolute(self, path: str) -> str:
        return os.path.normpath(self._finder.absolute(path))

    def _files(self, path: str) -> Iterator[str]:
        if not os.path.isdir(path := self._absolute(path)):
            yield path
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(
                name
                for name in folders
                if name not in (".pilotage", ".git", "__pycache__")
                and os.path.join(folder, name) != self._run
            )
            yield from (os.path.join(folder, name) for name in sorted(names))
