"""Goes through a pipeline's jobs in order, and says which to submit and which to drop.

A real run and a dry run both use this. It keeps nothing that the ledger and the files lack, so a
new planner finds its place by starting over.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from pilotage.base.errors import DataError
from pilotage.ledger.pages import Query
from pilotage.patterns import syntax
from pilotage.pipeline import graph
from pilotage.pipeline.graph import Node, Stage
from pilotage.pipeline.linking import stage_of
from pilotage.pipeline.model import Pipeline, mistake
from pilotage.pipeline.workflow import Workflow
from pilotage.planner import format1, lookahead
from pilotage.planner.choosing import Choice
from pilotage.planner.forecast import Decision, Forecaster, consumed_jobs, files_to_look_at
from pilotage.planner.past import Past, id_in
from pilotage.planner.request import Request
from pilotage.traces import judge
from pilotage.traces.states import FOLDER, Survey
from pilotage.wire.messages import REPEATED, Extra

_SLICE = 2_000  # Jobs decided between two looks at the news.
_LOOK_AHEAD_FROM = 20_000  # Jobs, for which a second process saves more than its start costs.


class Plan:
    def __init__(
        self, pipeline: Pipeline, run: str, request: Request, query: Query | None, *, acts: bool
    ) -> None:
        self.pipeline, self._run, self._query = pipeline, run, query
        self._targets, self._again, self._accept = (
            Choice(pipeline, words) for words in (request.targets, request.again, request.accept)
        )
        self.past = Past(pipeline, run, query, acts=acts)
        self.workflow = Workflow(pipeline, run, self.past)
        self.forecaster = Forecaster(self.past, self._orders, explains=not acts)
        self.wanted: dict[str, int] = {}  # How many jobs of each step this run is about.
        self.to_repeat: set[str] = set()  # By key. See `ledger.shared.Doubt`.
        self._format1: format1.Format1 | None = None
        self._whole: set[Stage] = set()  # The steps all of whose jobs are wanted already.
        self._chosen: set[Stage] = set()
        self._accepted: set[Node] = set()
        self._first = True

    def load(self, began: float, retry: float, old: list[format1.Old]) -> None:
        self.past.load(began, retry)
        self._format1 = format1.Format1(self.workflow, self._run, old) if old else None

    def _of_removed_steps(self) -> list[int]:
        gone = map(self.past.jobs, self.past.texts.keys() - self.pipeline.steps)
        return [id_in(record) for jobs in gone for record in jobs.values() if record[0] != "x"]

    def advance(self) -> tuple[list[Node], list[int]]:
        """The jobs that can now be decided, in order, and the ids of earlier ones to drop.

        The first call raises DataError for any mistake that shows before a job has run.
        """
        ready = self.workflow.advance()
        self.past.finish_loading()
        dropped = self._of_removed_steps() if self._first else []
        for stage in ready:
            try:
                for choice in (self._targets, self._again, self._accept):
                    choice.check(stage)
            except DataError as error:
                self._refuse(stage, error)
            dropped += self._match(stage)
        try:
            ordered = graph.in_order(self._newly_wanted())
        except graph.Cycle as cycle:
            stage = stage_of(cycle.nodes[0])
            problem = (
                f"a cycle of files: {' waits for '.join(node.label for node in cycle.nodes[:9])}. "
                "Give one of them a file of its own, or order the steps with `after`."
            )
            self._refuse(stage, mistake(self.pipeline.path, stage.name, "inputs", problem))
            ordered = []
        for name, count in Counter(node.stage.name for node in ordered if node.stage).items():
            self.wanted[name] = self.wanted.get(name, 0) + count
        self._first = False
        return ordered, dropped

    def _refuse(self, stage: Stage, error: DataError) -> None:
        if self._first:
            raise error
        self.workflow.refuse(stage, error)

    def _match(self, stage: Stage) -> list[int]:
        """Pair the step's jobs with the earlier ones, and return the ids of those left over."""
        earlier, renamed = self.past.jobs(stage.name), self.forecaster.renamed
        self.past.texts.pop(stage.name, None)
        if not earlier:
            return []
        for node in stage.nodes or ():
            node.record = earlier.pop(node.key, "")
        for node, key in self._format1.match(stage) if self._format1 else ():
            if key in earlier and not node.record:
                renamed[node], node.record = key, earlier.pop(key)
        live = {key: record for key, record in earlier.items() if record[0] != "x"}
        # A row of which one cell was edited carries on as the same job, with the same story.
        by_name = {self.past.names.get(id_in(record)): key for key, record in live.items()}
        for node in stage.nodes or () if live else ():
            if not node.record and (key := by_name.pop(node.item.name, "")):
                renamed[node], node.record = key, live.pop(key)
        return list(map(id_in, live.values()))

    def needed_stages(self) -> tuple[list[Stage], list[Stage]]:
        """The steps of which all jobs are wanted, and the targets whose items are not known yet."""
        stages = self.workflow.stages
        if not self._targets.steps:
            return list(stages.values()), []
        unready = [stages[name] for name in self._targets.steps if not stages[name].ready]
        seen, pending, whole = set(unready), list(unready), []
        while pending:
            stage = pending.pop()
            whole += stage.awaits
            more = {
                each for each in (*stage.parents, *stage.doubts, *stage.awaits) if not each.ready
            }
            pending += more - seen
            seen |= more
        return whole, unready

    def _newly_wanted(self) -> list[Node]:
        nodes: list[Node] = []
        for stage in self.needed_stages()[0]:
            if stage.ready and not stage.broken and stage not in self._whole:
                self._whole.add(stage)
                nodes += stage.nodes or ()
        for stage in map(self.workflow.stages.__getitem__, self._targets.steps):
            if stage.ready and not stage.broken and stage not in self._chosen:
                self._chosen.add(stage)
                nodes += filter(self._targets.has, stage.nodes or ())
        return nodes

    def outline(self) -> dict[str, object]:
        """For each step: how many jobs it has, if that is known, and what it waits for."""
        return {
            name: {
                "jobs": None if stage.nodes is None else len(stage.nodes),
                "after": sorted(each.name for each in {*stage.parents, *stage.doubts}),
                "mistake": stage.broken,
            }
            for name, stage in self.workflow.stages.items()
        }

    def unfinished_steps(self) -> list[str]:
        whole, unready = self.needed_stages()
        waiting = {*(stage for stage in whole if not stage.ready), *unready}
        return [
            name
            for name, stage in self.workflow.stages.items()
            if stage in waiting or stage.done < self.wanted.get(name, 0)
        ]

    def _orders(self, node: Node, letter: str) -> Extra | None:
        if self._again.steps and letter not in "Dr" and self._again.has(node):
            return Extra(again="it was named in --again")
        if self.to_repeat and node.key in self.to_repeat:
            return Extra(again=REPEATED)
        if self._accept.steps and letter != "D" and self._accept.has(node):
            return Extra(accept=True)
        if self._format1 and self._is_unchanged_before(node) and self._format1.holds(node):
            self._accepted.add(node)
            return Extra(accept=True)
        return None

    def _is_unchanged_before(self, node: Node) -> bool:
        for each in node.dependencies:
            if (
                each.stage is None
                and each not in self._accepted
                and self._is_unchanged_before(each)
            ):
                self._accepted.add(each)
            if not each.versions and each not in self._accepted:
                return False
        return True

    def decide(self, nodes: list[Node]) -> Iterator[tuple[list[Node], list[Decision]]]:
        """A slice at a time: its nodes, and those of them that have to be submitted."""
        survey = self._survey()
        for stage, some in itertools.groupby(nodes, attrgetter("stage")):
            if (
                stage
                and not self.past.is_empty
                and self._clear_leftovers(stage, list(some), survey)
            ):
                survey = self._survey()
        for part, seen in self._slices(nodes):
            yield part, self.forecaster.decide(part, survey, seen)

    def _slices(self, nodes: list[Node]) -> Iterator[tuple[list[Node], dict[str, str]]]:
        slices = []
        for _, level in itertools.groupby(nodes, attrgetter("depth")):
            while part := list(itertools.islice(level, _SLICE)):
                slices.append(part)
        if len(nodes) < _LOOK_AHEAD_FROM or self.past.is_empty:
            return ((part, {}) for part in slices)
        return lookahead.with_rows(slices, files_to_look_at, self.pipeline.directory)

    def remade_for(self, readers: list[Node]) -> list[Node]:
        """For a dry run: the reused jobs that would have to make these readers' files again."""
        survey, remade = self._survey(), []
        seen: set[Node] = set()
        while readers:
            makers = {maker for reader in readers for maker in consumed_jobs(reader)} - seen
            seen |= makers
            ids = {
                self.past.ids[each]: each
                for each in makers
                if each.versions and each in self.past.ids
            }
            readers = []
            for job, (trace, _) in self.past.traces(sorted(ids)).items():
                own = trace["outputs"].keys() - trace["unsure"]
                if judge.lacks({path: trace["outputs"][path] for path in own}, survey):
                    readers.append(ids[job])
            remade += readers
        return remade

    def _survey(self) -> Survey:
        return Survey(self.pipeline.directory, self._run, self.past.gone)

    def _clear_leftovers(self, stage: Stage, nodes: list[Node], survey: Survey) -> bool:
        paths: dict[str, object] = {}
        linker = self.workflow.linker
        if stage not in linker.with_other_inputs:
            return False
        patterns = {each for node in nodes for each in node.inputs} - linker.source_files
        for pattern in itertools.filterfalse(linker.claims.is_declared, patterns):
            path = syntax.literal(pattern)
            if path is None:
                paths.update(dict.fromkeys(survey.finder.matches(pattern)))
            if path is None or survey.state(path) is FOLDER:
                paths.update(survey.listing(pattern, self.forecaster.ignored(stage)))
        return bool(paths and self.workflow.leftovers_in(paths))
