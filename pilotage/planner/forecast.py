"""Works out which of a pipeline's jobs are surely reused, and so need not be submitted at all.

All the others go to the dispatcher's graph, which has the last word on each once its dependencies
are done. Both use `traces.judge`.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Final, NamedTuple, cast

from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims, claims_of
from pilotage.pipeline.graph import Node, Stage
from pilotage.planner.lookahead import row_of
from pilotage.planner.past import Past, Traced, id_in
from pilotage.traces import judge, states
from pilotage.traces import trace as traces
from pilotage.traces.states import Survey
from pilotage.traces.trace import Basis
from pilotage.wire.messages import Extra

# A node's state, until the dispatcher says how it ended.
REUSED: Final = "reused"
RUNS: Final = "runs"
MAY_RUN: Final = "may run"  # That depends on what the jobs before it give.
ACCEPTED: Final = "accepted"

_VERSIONS = attrgetter("versions")
_LISTS = ("scripts", "shared", "replaced", "inherits")


class Decision(NamedTuple):
    node: Node
    reason: str = ""
    orders: Extra | None = None  # What the dispatcher has to be told besides the job's definition.


def edges(node: Node) -> tuple[list[Node], list[Node]]:
    """The jobs whose content counts for this one, and those whose whole work does."""
    assert node.stage is not None
    if node.stage.step.by is not None:
        uses, after = [], [each for each in node.follows if not each.outputs]
    else:
        uses = [each for each in node.follows if each in node.reads]
        after = [] if uses else list(node.follows)
    after += node.stage.barriers
    if after and (consumed := set(node.get("consumes")).difference(node.reads)):
        # Making temporary files again changes at most their content, and it may read them.
        uses += [each for each in after if each in consumed]
    return uses, after


def describe(node: Node) -> Extra:
    """All of a job's `Extra` that comes from its place in the graph."""
    lists: dict[str, Any] = {"reads": [each.key for each in node.reads]}
    if node.stage:
        assert node.stage.recipe is not None
        uses, after = edges(node)
        lists.update(name=node.item.name, stamp=node.stage.recipe.stamp(node.item))
        lists.update(inputs=list(node.inputs), outputs=list(node.outputs))
        lists.update(uses=[each.key for each in uses], after=[each.key for each in after])
        lists["temporary"] = node.stage.step.temporary
    if node.rare:
        lists.update((name, node.get(name)) for name in _LISTS)
        lists["consumes"] = [each.key for each in node.get("consumes")]
    return cast(Extra, {name: value for name, value in lists.items() if value})


def consumed_jobs(node: Node) -> list[Node]:
    return [job for each in node.get("consumes") for job in ((each,) if each.stage else each.reads)]


def files_to_look_at(nodes: list[Node]) -> list[str]:
    """Most of those that deciding these jobs takes. What another job wrote is known by then."""
    done = [node for node in nodes if node.record[:1] in ("d", "D")]
    sources = [path for node in done if not node.reads for path in node.inputs]
    return sources + [path for node in done for path in node.outputs]


class Forecaster:
    def __init__(
        self, past: Past, order: Callable[[Node, str], Extra | None], *, explains: bool
    ) -> None:
        """`order` says whether the user has forced or accepted a job, given its letter."""
        self._past, self._order, self._explains = past, order, explains
        self._ignored: dict[Stage, Claims[None]] = {}
        # The outputs of reused jobs, as `traces.seal_row` gives them, until a reader takes them.
        self._rows: dict[str, str] = {}
        self._consumed: tuple[list[Node], set[str]] = [], set()  # The last makers, and their files.
        self.renamed: dict[Node, str] = {}  # The earlier key of a job whose values were edited.

    def ignored(self, stage: Stage) -> Claims[None] | None:
        if stage.ignored and stage not in self._ignored:
            self._ignored[stage] = claims_of(stage.ignored)
        return self._ignored.get(stage)

    def decide(self, nodes: list[Node], survey: Survey, seen: dict[str, str]) -> list[Decision]:
        """Set the state of nodes that do not depend on each other. Returns those to submit.

        `seen` has the rows of those of their files that have just been looked at.
        """
        past, decisions, doubtful = self._past, [], {}
        for node in nodes:
            stage = node.stage
            settled = all(map(_VERSIONS, node.dependencies))
            if stage is None:
                self._decide_group(node, settled)
                continue
            was = self.renamed.get(node) if self.renamed else None
            record = node.record or "n0 "
            node.record = ""
            letter, summary = record[0], record[record.index(" ") + 1 :]
            if stage.step.temporary or node.rare:
                past.ids[node] = id_in(record)
            orders = self._order(node, letter)
            if letter == "f" and settled:
                orders = Extra(stays=True) | (orders or Extra())
            if was:
                orders = Extra(was=was) | (orders or Extra())
            is_current = letter in "dD" and not orders and self._has_its_name(node, record)
            if is_current and settled and summary and self._is_sealed(node, summary, survey, seen):
                node.state, node.versions = REUSED, summary[16:]
            elif orders and ("again" in orders or "accept" in orders):
                node.state = RUNS if "again" in orders else ACCEPTED
                decisions.append(Decision(node, orders.get("again", ""), orders))
            elif summary and (settled or self._explains):
                doubtful[id_in(record)] = node, orders, is_current
            else:
                node.state = MAY_RUN if summary else RUNS
                decisions.append(Decision(node, _WITHOUT_TRACE[letter], orders))
        found = past.traces(list(doubtful)) if doubtful else {}
        self._consumed = [], set()
        for job, (node, orders, is_current) in doubtful.items():
            decision = self._judge(node, found.get(job), survey, is_current)
            decisions += [decision._replace(orders=orders)] if decision else []
        return decisions

    def _decide_group(self, node: Node, settled: bool) -> None:
        node.state = REUSED if settled else MAY_RUN
        if settled:
            members = [
                traces.Versions(each.versions[:16], each.versions[16:]) for each in node.reads
            ]
            node.versions = "".join(traces.of_group(members))

    def _has_its_name(self, node: Node, record: str) -> bool:
        names = self._past.names
        return not names or names.pop(id_in(record), node.item.name) == node.item.name

    def _always(self, node: Node) -> str:
        stage = node.stage
        assert stage is not None
        reads_its_leader = node.reads is node.follows and len(node.reads) == 1
        if reads_its_leader and not stage.barriers and stage.step.by is None:  # The usual case.
            return states.text_digest(node.reads[0].versions[:16])
        uses, after = edges(node)
        return traces.combine([e.versions[:16] for e in uses], [e.versions[16:] for e in after])

    def _is_sealed(self, node: Node, summary: str, survey: Survey, seen: dict[str, str]) -> bool:
        """The quick test, for a job that names each of its files and has had none touched."""
        stage, scripts = node.stage, node.get("scripts") if node.rare else ()
        assert stage is not None and stage.recipe is not None
        finder, known, rows = survey.finder, self._rows, []
        for pattern in (*node.inputs, *scripts) if scripts else node.inputs:
            if row := known.pop(pattern, "") or seen.get(pattern) or row_of(pattern, finder):
                rows.append(row)
            elif pattern not in scripts:
                return False
        for pattern in node.outputs:
            if not (row := seen.get(pattern) or row_of(pattern, finder)):
                return False
            rows.append(row)
        always = self._always(node) if node.follows or stage.barriers else ""
        if not summary.startswith(traces.seal(stage.recipe.stamp(node.item), always, rows)):
            return False
        if stage.children and len(node.outputs) == 1:
            known[node.outputs[0]] = rows[-1]
        return True

    def _judge(
        self, node: Node, traced: Traced | None, survey: Survey, is_current: bool
    ) -> Decision | None:
        assert node.stage is not None
        node.state = RUNS
        if traced is None:
            return Decision(node)
        trace = traced.trace
        unsettled = [each for each in node.dependencies if not each.versions]
        sources = traces.combine((), [each.versions[:16] for each in node.reads])
        basis = Basis(*trace["basis"]) if unsettled else Basis(self._always(node), sources)
        if (consumes := node.get("consumes")) != self._consumed[0]:
            makers = self._past.traces([self._past.ids.get(e, 0) for e in consumed_jobs(node)])
            self._consumed = consumes, {p for e in makers.values() for p in e.trace["outputs"]}
        gone = self._consumed[1]
        ignored = self.ignored(node.stage)
        question = judge.Question(describe(node), basis, trace, ignored, traced.taken, gone)
        reason, renewed, edited = judge.judge(question, survey)
        if reason:
            return Decision(node, reason)
        if unsettled or edited:
            node.state = MAY_RUN if unsettled else ACCEPTED
            return Decision(node, _because_of(node, unsettled) if unsettled else "")
        node.state, node.versions = REUSED, "".join(trace["versions"])
        # The dispatcher then notes the new times, so that the files are not read again.
        return None if is_current and renewed == trace else Decision(node)


_WITHOUT_TRACE = {
    "n": "new",
    "w": "it has not succeeded yet",
    "x": "it has not succeeded yet",
    "f": "it failed",
    "r": "it has started, and has not finished",
    "d": "it was changed since an earlier version of Pilotage ran it",
    "D": "it was changed since an earlier version of Pilotage ran it",
}


def _because_of(node: Node, unsettled: list[Node]) -> str:
    earlier = unsettled[0]
    while earlier.stage is None:
        earlier = next(each for each in earlier.reads if not each.versions)
    if shared := [
        path for path in earlier.outputs if path in node.inputs or unsettled[0] in node.reads
    ]:
        change = "changed" if earlier.state == ACCEPTED else "would be made again"
        return f"{syntax.literal(shared[0]) or shared[0]} {change}"
    return f"it comes after {earlier.label}"
