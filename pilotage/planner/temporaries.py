"""Removes a job's temporary outputs once all the jobs that read them are done.

Files that are made again for one reader may come out differently. Their other readers were taken
as done by then, so the files stay for them, and the planner goes through the pipeline once more.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable

from pilotage.pipeline.graph import Node, Stage
from pilotage.pipeline.linking import stage_of
from pilotage.planner.plan import Plan
from pilotage.traces.states import BROUGHT, FOLDER, MADE, OVERWRITTEN, Survey


class Temporaries:
    def __init__(self, plan: Plan, run: str, *, waits: bool) -> None:
        """If it `waits`, nothing is removed before `finish`, so that nothing is remade twice."""
        self._plan, self._run, self._waits = plan, run, waits
        self._shared: set[Node] = set()  # Jobs and groups with several readers, and their members.
        self._counted: set[Stage] = set()
        self._readers: Counter[Node] = Counter()  # Those that are not done.
        self._unread: dict[Stage, list[Node]] = {}
        self._open: set[Stage] = set()  # Steps whose files a step without items might read.

    def count_readers(self) -> None:
        """Call this whenever steps have become ready."""
        workflow = self._plan.workflow
        stages = workflow.stages.values()
        if not any(stage.step.temporary for stage in stages):
            return
        for stage in stages:
            if stage.ready and stage not in self._counted:
                self._counted.add(stage)
                for node in stage.nodes or ():
                    for writer in node.get("consumes"):
                        if writer.stage is None and not self._readers[writer]:
                            self._count(writer.reads)
                        self._count([writer])
        self._open = {s for s in stages if s.step.temporary and workflow.may_gain_readers(s)}

    def _count(self, writers: Iterable[Node]) -> None:
        for writer in writers:
            if writer in self._readers and writer not in self._shared:
                self._shared.update((writer,) if writer.stage else (writer, *writer.reads))
            self._readers[writer] += 1

    def note_done(self, node: Node) -> None:
        self._release(node.get("consumes"))

    def _release(self, writers: list[Node]) -> None:
        for writer in writers:
            self._readers[writer] -= 1
            if self._readers[writer]:
                continue
            if writer.stage is None:
                self._release(list(writer.reads))
            elif writer.stage.step.temporary:
                self._unread.setdefault(writer.stage, []).append(writer)

    def finish(self, makers: set[Node], *, is_complete: bool) -> list[Node]:
        """At the end: those of these reused jobs whose other readers have to be judged again."""
        if not (changed := self._changed(makers)):
            self._waits = False
            for node in makers if is_complete else ():  # Some were remade for another of them.
                if node.stage and node.stage.step.temporary and node in self._readers:
                    self._unread.setdefault(node.stage, []).append(node)
            self.remove()
        return changed

    def _changed(self, nodes: Iterable[Node]) -> list[Node]:
        past = self._plan.past
        reused = {past.ids[n]: n for n in nodes if n.versions and n in past.ids}
        now = past.traces(list(reused)).items()
        return [
            reused[j] for j, each in now if "".join(each.trace["versions"]) != reused[j].versions
        ]

    def remove(self) -> None:
        if self._waits:
            return
        stages = [stage for stage in self._unread if stage not in self._open]
        nodes = [n for stage in stages for n in self._unread.pop(stage) if not self._readers[n]]
        if not nodes:
            return
        past, survey = self._plan.past, Survey(self._plan.pipeline.directory, self._run)
        nodes = [node for node in nodes if any(map(survey.finder.matches, node.outputs))]
        kept = set(self._changed(self._shared.intersection(nodes)))
        nodes = [node for node in nodes if node not in kept]
        steps = {stage_of(node).name for node in nodes}
        for row in sorted(past.written(past.temporary_files(nodes)), reverse=True):
            now = survey.output_state(row.path)
            is_ours = row.step in steps and row.origin in (MADE, BROUGHT, OVERWRITTEN)
            if is_ours and survey.current(row.path, row.state, now):
                with contextlib.suppress(OSError):  # A folder may hold a file of the user's.
                    (os.rmdir if now is FOLDER else os.unlink)(survey.finder.absolute(row.path))
