"""Tells a bad node from a bad job, by comparing nodes with each other.

Some failures point at the node, such as exit 127. Those jobs get a free try elsewhere at once. Any
other failure is usually the job's own, and running it again would be a waste. So it is held back
while its node shows what it does with the next jobs of that step. If one succeeds, the failure
stands. If they keep failing, the node is paused and two of the held jobs are tried elsewhere. If
those succeed, the node is benched and all its failed jobs run again.
"""

from collections import defaultdict
from functools import cached_property
from math import inf

from msgspec.structs import replace

from pilotage.dispatch.core.graph import jobs
from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.core.state.nodes import Streak
from pilotage.dispatch.core.state.queues import Fault
from pilotage.dispatch.core.state.workers import Worker
from pilotage.ledger.records import Outcome
from pilotage.site import traits
from pilotage.wire import messages as m

_STREAK = 3  # Failures in a row that pause a node.
_PROBES = 2  # One job that works elsewhere may just be flaky, so it takes two to bench a node.
_MAX_NODES = 4  # The most nodes that one job is tried on for free.
_NODE_WAIT = 60.0  # How long a failure waits for another node, unless its own node is paused.
_QUIET = 5.0, 600.0  # The least and the most time in which a node's next failure is awaited.


def bench(state: State, node: str, why: str) -> None:
    if node in state.nodes.benched:
        return
    state.nodes.benched.add(node)
    state.notify("benched", f"Node {node} is benched and gets no more work, because {why}")
    for worker in state.workers.by_id.values():
        fit.reindex(state, worker)
    for streak in [streak for streak in state.nodes.undecided if streak.node == node]:
        _probe(state, streak, len(streak.held))
        _end(state, streak)
    # The jobs that failed there get their free try back, and count as demand again.
    for number, fault in list(state.queues.faults.items()):
        if fault.nodes <= state.nodes.benched:
            del state.queues.faults[number]
            queues.dequeue(state, state.graph.jobs[number])
            queues.enqueue(state, state.graph.jobs[number])


def on_success(state: State, job: Job, node: str) -> None:
    nodes, step = state.nodes, job.spec.step
    if node not in nodes.succeeded[step]:
        nodes.succeeded[step].add(node)
        nodes.succeeded[None].add(node)
        nodes.paused.discard((node, None))
        nodes.changed = True
    if nodes.streaks and (streak := nodes.streaks.get((node, step))):
        nodes.strikes.pop(node, None)
        _clear(state, streak)
    fault = state.queues.faults.get(job.id)
    # A benched node's success benches no other, or a flaky setup could leave the run with none.
    if fault and node not in nodes.benched:
        for other in sorted(fault.nodes - {node}):
            nodes.strikes[other] += _PROBES if fault.outcome.verdict == m.NODE_FAULT else 1
            if nodes.strikes[other] >= _PROBES:
                bench(state, other, f"a job that works on {node} gave there: {_summary(fault)}")
        nodes.changed = True


def _summary(fault: Fault) -> str:
    return (fault.outcome.detail or {}).get("summary", "it failed")


def try_elsewhere(state: State, job: Job, node: str, outcome: Outcome) -> bool:
    """Queue the job for a free try on another node, if it has earned one, and say so."""
    earlier = state.queues.faults.get(job.id)
    tried = frozenset({node}) | (earlier.nodes if earlier else frozenset())
    if node not in state.nodes.benched:
        if earlier and earlier.outcome.verdict != m.SUSPECT and not _may_be_bad(state, job, node):
            return False
        if len(tried) >= _MAX_NODES or not has_other_node(state, job, tried, waited=0.0):
            return False
        state.queues.faults[job.id] = Fault(tried, outcome, state.now)
    _excuse(state, job, outcome)
    return True


def _excuse(state: State, job: Job, outcome: Outcome) -> None:
    """Queue the job again, and record the attempt as one that is not held against it."""
    verdict = m.NODE_FAULT if outcome.verdict == m.FAILED else outcome.verdict
    jobs.retry(state, job, replace(outcome, verdict=verdict))


def _may_be_bad(state: State, job: Job, node: str) -> bool:
    """Whether the node of a free try has yet to run the step well, while a third one may have."""
    step, tried = job.spec.step, {node, *state.queues.faults[job.id].nodes}
    succeeded = state.nodes.succeeded[step]
    return node not in succeeded and bool((succeeded | _Review(state).running[step]) - tried)


def has_other_node(state: State, job: Job, tried: frozenset[str], waited: float) -> bool:
    """Whether a node that the job has not been on could try it, now or soon."""
    shape = job.shape
    others = (
        worker
        for worker in state.workers.by_id.values()
        if worker.hello.node not in tried
        and fit.is_open(state, worker)
        and fit.holds(state, worker, shape)
        and not fit.is_paused(state, worker.hello.node, shape.step)
    )
    if shape.nodes > 1:
        groups = [worker.allocation for worker in others]
        return any(group and groups.count(group) >= shape.nodes for group in groups)
    return any(others) or (
        waited < _NODE_WAIT
        and any(
            allocation.state in ("asked", "queued", "running")
            and not traits(allocation.config).local
            and sum(worker.connected for worker in allocation.workers.values())
            < allocation.node_count
            for allocation in state.pools.allocations.values()
        )
    )


def hold(state: State, job: Job, outcome: Outcome) -> bool:
    """Keep back a job's last failure, if its node may be to blame, and say whether it was."""
    nodes, step, worker = state.nodes, job.spec.step, state.workers.by_id[outcome.worker or ""]
    node = worker.hello.node
    earlier = state.queues.faults.get(job.id)
    if (earlier and earlier.outcome.verdict != m.SUSPECT) or node in nodes.benched:
        return try_elsewhere(state, job, node, outcome)
    fails_everywhere = nodes.longest[step] >= _STREAK and not nodes.succeeded[step]
    fault = Fault(frozenset({node}), outcome, state.now)
    if fails_everywhere or job.spec.nodes > 1 or not has_other_node(state, job, fault.nodes, 0.0):
        return False
    state.queues.faults[job.id], state.queues.delayed[job.id] = fault, inf
    jobs.requeue(state, job)
    streak = nodes.streaks.setdefault((node, step), Streak(node, step))
    streak.held.append((job, fault))
    streak.workers.add(worker)
    streak.count, streak.last, streak.summary = streak.count + 1, state.now, _summary(fault)
    streak.quiet = min(max(_QUIET[0], 1.5 * outcome.duration / 1e6), _QUIET[1])
    nodes.undecided[streak], nodes.changed = None, True
    # A step that often fails by its own fault has long streaks on healthy nodes too.
    if streak.count >= _STREAK + 2 * nodes.longest[step]:
        nodes.paused.add((node, step))
    elif node not in nodes.succeeded[None]:
        nodes.first_failures[node] += streak.count == 1
        if nodes.first_failures[node] >= _STREAK + 2 * nodes.longest[None]:
            nodes.paused.add((node, None))
    return True


def _held(state: State, streak: Streak) -> list[tuple[Job, Fault]]:
    """The held jobs, less those that were cancelled or submitted anew since."""
    return [(job, fault) for job, fault in streak.held if state.queues.faults.get(job.id) is fault]


def _probe(state: State, streak: Streak, count: int) -> None:
    held = _held(state, streak)
    streak.held = held[count:]
    for job, fault in held[:count]:
        del state.queues.delayed[job.id]
        state.queues.faults[job.id] = fault._replace(when=state.now)
        streak.probes.append(job)
        _excuse(state, job, fault.outcome)


def _let_stand(state: State, streak: Streak) -> None:
    for job, fault in _held(state, streak):
        jobs.finish(state, job, m.FAILED, fault.outcome)
    streak.held, streak.probes = [], []
    state.nodes.undecided.pop(streak, None)


def _clear(state: State, streak: Streak) -> None:
    """The streak was not its node's fault."""
    nodes = state.nodes
    nodes.longest[streak.step] = max(nodes.longest[streak.step], streak.count)
    if (streak.node, None) in nodes.paused:
        nodes.longest[None] = max(nodes.longest[None], nodes.first_failures[streak.node])
    _end(state, streak)


def _end(state: State, streak: Streak) -> None:
    nodes = state.nodes
    _let_stand(state, streak)
    del nodes.streaks[streak.node, streak.step]
    nodes.paused.discard((streak.node, streak.step))
    if nodes.paused and not any(other.node == streak.node for other in nodes.undecided):
        nodes.paused.discard((streak.node, None))


def _working(worker: Worker) -> list[Job]:
    """A parent that waits may be waiting for a held job, so its end cannot decide about that."""
    return [job for job in worker.leases.values() if not job.lending]


class _Review:
    """Decides what becomes of the held jobs, once this turn's leases are granted."""

    def __init__(self, state: State) -> None:
        self.state = state

    @cached_property
    def running(self) -> defaultdict[str | None, set[str]]:
        """The nodes that run each step now. Under None, those that run any."""
        running: defaultdict[str | None, set[str]] = defaultdict(set)
        for worker in self.state.workers.by_id.values():
            for job in _working(worker):
                running[job.spec.step].add(worker.hello.node)
                running[None].add(worker.hello.node)
        return running

    def decide(self, streak: Streak) -> None:
        state, nodes, node, step = self.state, self.state.nodes, streak.node, streak.step
        paused = fit.is_paused(state, node, step)
        if paused and not streak.announced and state.now - streak.last > _QUIET[0]:
            streak.announced = True  # The wait may be long, so show the error now.
            text = f"Jobs of {step} keep failing on {node}, and wait for a try on another node"
            state.notify("worker", f"{text}. The last failure: {streak.summary}")
        if streak.probes:
            self._follow_probes(streak, paused)
            return
        held = _held(state, streak)
        if not held:
            _end(state, streak)
            return
        # A node on which nothing has succeeded yet is judged by all steps, and not just this one.
        scope = step if node in nodes.succeeded[None] else None
        waited = state.now - streak.last
        others_succeed = any(other != node for other in nodes.succeeded[scope])
        leased = (job for worker in streak.workers for job in _working(worker))
        if not (paused and others_succeed) and any(scope in (None, j.spec.step) for j in leased):
            if waited > streak.quiet:
                (_clear if paused else _let_stand)(state, streak)
        elif not has_other_node(state, held[0][0], frozenset({node}), waited):
            (_clear if paused else _let_stand)(state, streak)
        elif paused:
            # Waiting for another node's result spares the probes when the step fails everywhere.
            ripe = others_succeed or waited > _QUIET[0] or not self.running[scope] - {node}
            if ripe and has_other_node(state, held[0][0], frozenset({node}), waited=inf):
                _probe(state, streak, _PROBES)
        elif node in nodes.succeeded[step]:
            _let_stand(state, streak)
        elif others_succeed:
            _probe(state, streak, _PROBES)
        elif waited > _NODE_WAIT or not self.running[step] - {node}:
            _let_stand(state, streak)

    def _follow_probes(self, streak: Streak, paused: bool) -> None:
        state = self.state
        worked = any(job.state == m.DONE for job in streak.probes)
        if worked:
            _probe(state, streak, len(streak.held))
        trying = [(job, f) for job in streak.probes if (f := state.queues.faults.get(job.id))]
        if not trying:
            (_end if worked else _clear)(state, streak)
        for job, fault in trying:
            if not (paused or job.worker) and state.now - fault.when > _NODE_WAIT:
                jobs.finish(state, job, m.FAILED, standing(job, fault))


def standing(job: Job, fault: Fault) -> Outcome:
    """The job's end when its free try never came. The failed attempt is already recorded."""
    detail, result = fault.outcome.detail, fault.outcome.result
    return Outcome(job.id, job.attempt, None, m.FAILED, detail=detail, result=result)


def review(state: State) -> None:
    state.nodes.changed = False
    reviewer = _Review(state)
    for streak in list(state.nodes.undecided):
        reviewer.decide(streak)
