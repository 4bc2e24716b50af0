"""Jobs that submit jobs.

A child is an ordinary job with `parent` in its history: the parent's id, and the parent's round in
which it was last submitted. It runs for the clients that wait for its parent, but only the parent
hears of its end. Children go on while their parent is between attempts, and are cancelled when it
ends. A parent that waits for some lends its share of the worker until those have ended.

A round lasts until the parent fails or is submitted afresh, and only a new round tries a failed
child again. Otherwise a parent that keeps being interrupted might never get past that child. A
child that is done runs again only if its parent does so after succeeding, or on request.
"""

from collections.abc import Mapping

from pilotage.dispatch.core import transitions
from pilotage.dispatch.core.graph import admission, jobs, watching
from pilotage.dispatch.core.instructions import ChildEnds
from pilotage.dispatch.core.placement import leases, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import WAITING, Family, Job
from pilotage.ledger.records import Definition, Recorded
from pilotage.wire import messages as m


def restore(state: State) -> None:
    for job in list(state.graph.jobs.values()):
        if job.parent is None or job.id not in state.graph.jobs:
            continue
        if parent := state.graph.jobs.get(job.parent):
            state.graph.families.setdefault(parent.id, Family(parent)).children[job.id] = job
        else:
            jobs.cancel(state, job)


def _family(state: State, worker: str, number: int, fence: int) -> Family | None:
    """None unless the message comes from the job's current attempt."""
    parent = state.graph.jobs.get(number)
    if parent is None or not parent.worker or (parent.worker.id, parent.fence) != (worker, fence):
        return None
    family = state.graph.families.get(number) or Family(parent)
    state.graph.families[number], family.parent = family, parent
    if family.fence != fence:
        family.fence, family.keys, family.ids, family.awaited = fence, {}, {}, set()
    return family


def _round(state: State, parent: Job) -> int:
    """The fence under which the round began. The history keeps it with the failures until then."""
    history = parent.history or {}
    fence, failures = history.get("round", (0, None))
    if failures != history.get("failures", 0):
        fence = parent.fence
        parent.note(round=[fence, history.get("failures", 0)])
        transitions.record_job(state, parent)
    return int(fence)


def on_submit(
    state: State, worker: str, message: m.SubmitChildren, known: Mapping[bytes, Recorded]
) -> None:
    family = _family(state, worker, message.job, message.fence)
    if family is None:
        return
    state.graph.parent_steps.add(family.parent.spec.step)
    current = _round(state, family.parent)
    taken: dict[bytes, Job] = {}  # The jobs of this message, which `known` may lack.
    for key, spec_id, payload, extra in zip(*message[2:], strict=True):
        spec, recorded = state.graph.specs[spec_id], known.get(key)
        child = jobs.recall(state, recorded) if recorded else jobs.create(state, spec)
        taken[key] = child
        if recorded is None or _is_renewed(state, family.parent, child, spec, current):
            jobs.respecify(state, child, spec)
            child.note(parent=[message.job, current])
            transitions.record_job(state, child)
            state.changes.definitions.append(Definition(child.id, key, payload, extra))
            _link(state, child, admission.dependency_keys(extra), taken, known)
        if child.id in state.graph.jobs:
            family.children[child.id] = child
            family.keys[child.id], family.ids[key] = key, child.id
            _share_watchers(state, family.parent, child)
        else:
            _tell(state, family, key, child.id, child.state)


def _is_renewed(state: State, parent: Job, child: Job, spec: m.Spec, current: int) -> bool:
    """Whether a known child takes its definition from this attempt of its parent."""
    history = child.history or {}
    submitted = history["parent"][1]
    is_reusable = child.state == m.DONE and submitted > (parent.history or {}).get("anew", 0)
    if is_reusable or submitted == current:
        return child.state == WAITING and child.spec.id != spec.id
    if child.worker is None:
        if child.state != WAITING:
            jobs.restart(state, child)
        return True
    if history.get("fate") == "cancel":  # Its parent had failed, and has been submitted again.
        child.note(fate="supersede")
    child.note(parent=[child.parent, current])
    transitions.record_job(state, child)
    return False


def _link(
    state: State,
    child: Job,
    keys: list[bytes],
    taken: Mapping[bytes, Job],
    known: Mapping[bytes, Recorded],
) -> None:
    child.blockers = set()
    for key in keys:
        sibling = taken.get(key) or jobs.recall(state, known[key])
        if sibling.state in (m.FAILED, m.CANCELLED):
            summary = jobs.dependency_summary(sibling.label, sibling.state)
            outcome = jobs.without_attempt(child, m.CANCELLED, "dependency", summary)
            jobs.finish(state, child, m.CANCELLED, outcome)
            return
        if sibling.state != m.DONE:
            jobs.block(child, sibling)


def _share_watchers(state: State, parent: Job, child: Job) -> None:
    if parent.watchers and child.watchers != parent.watchers:
        state.graph.stranded.pop(child.id, None)
        watching.set_watchers(state, child, parent.watchers)
    queues.enqueue(state, child)


def _tell(state: State, family: Family, key: bytes, number: int, end: str) -> None:
    parent = family.parent
    if parent.worker and parent.worker.connected and parent.fence == family.fence:
        news = state.out.batch(parent.worker.id, ChildEnds)
        for column, value in zip(news, (parent.id, parent.fence, key, number, end), strict=True):
            column.append(value)  # type: ignore[attr-defined]


def on_await(state: State, worker: str, message: m.AwaitChildren) -> None:
    if family := _family(state, worker, message.job, message.fence):
        family.awaited = {family.ids[key] for key in message.keys if key in family.ids}
        leases.lend(state, family.parent, bool(family.awaited))


def on_cancel(state: State, worker: str, message: m.CancelChildren) -> None:
    family = _family(state, worker, message.job, message.fence)
    if family is None:
        return
    for key in message.keys:
        child = state.graph.jobs.get(family.ids.get(key, 0))
        if child and child.state == WAITING and not child.attempt:
            jobs.cancel(state, child)
        elif child:
            _tell(state, family, key, child.id, m.NOT_CANCELLED)


def settle(state: State) -> None:
    """Act on the parents and children that have ended."""
    graph = state.graph
    while graph.ended_relatives:
        job, end = graph.ended_relatives.pop()
        if job.id in graph.jobs:  # It has been submitted again since.
            continue
        family = graph.families.get(job.parent or 0)
        if family and family.children.pop(job.id, None) and job.id in family.keys:
            key = family.keys.pop(job.id)
            del family.ids[key]
            _tell(state, family, key, job.id, end)
            family.awaited.discard(job.id)
            if not family.awaited and family.parent.worker:
                leases.lend(state, family.parent, False)
        if own := graph.families.pop(job.id, None):
            # Its time was mostly its children's, and says nothing about the step's next job.
            state.queues.timings.pop(job.spec.step, None)
            for child in reversed(own.children.values()):
                if child.id in graph.jobs:
                    jobs.cancel(state, child)


def on_tick(state: State) -> None:
    graph = state.graph
    for family in graph.families.values():
        parent = family.parent
        if graph.stranded and (stranded := graph.stranded.keys() & family.keys.keys()):
            if parent.worker and parent.id not in graph.stranded and family.fence == parent.fence:
                why = graph.stranded[min(stranded)]
                jobs.strand(state, parent, f"a job that it submitted cannot run: {why}")
                leases.kill(state, parent)
        elif parent.worker and parent.watchers != family.watchers:
            family.watchers = parent.watchers  # A script has come back, or another has joined.
            for number in family.keys.keys() & graph.jobs.keys():
                _share_watchers(state, parent, family.children[number])
