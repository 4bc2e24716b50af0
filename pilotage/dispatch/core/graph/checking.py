"""Jobs that may not have to run, since an earlier attempt's result may still hold.

Such a job has `check` in its history. Once its dependencies are done, `queues.enqueue` asks for the
check in place of queueing it. The answer comes as an event, since it takes a look at files.
"""

from collections.abc import Iterable, Mapping

from pilotage.dispatch.core import transitions
from pilotage.dispatch.core.events import Checked
from pilotage.dispatch.core.graph import jobs, watching
from pilotage.dispatch.core.placement import leases, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import Job
from pilotage.ledger.records import Recorded
from pilotage.wire import messages as m


def is_current(state: State, number: int, ticket: int) -> bool:
    """Whether nothing has happened to the job since this check was asked for."""
    job = state.graph.jobs.get(number)
    return job is not None and state.graph.checks.get(number) == ticket


def on_checked(state: State, answers: Iterable[Checked], makers: Mapping[int, Recorded]) -> None:
    for answer in answers:
        if not is_current(state, answer.job, answer.ticket):
            continue
        del state.graph.checks[answer.job]
        job = state.graph.jobs[answer.job]
        if others := _makers_since_restarted(state, answer):
            _check_again_after(state, job, [jobs.recall(state, makers[each]) for each in others])
            continue
        if not answer.must_run:
            jobs.reuse(state, job)
            continue
        if answer.remake and "remade" not in (job.history or {}):
            job.note(remade=True)
            for number in answer.remake:
                _remake(state, job, jobs.recall(state, makers[number]))
        job.note(check=None, accept=None, why=answer.reason or None)
        job.note(prepared=job.fence if answer.inherits else None)
        transitions.record_job(state, job)
        queues.enqueue(state, job)
        state.pools.review = state.pools.review or not state.workers.by_id


def _makers_since_restarted(state: State, answer: Checked) -> list[int]:
    """The makers that another reader has started again. What was seen of their files is void."""
    graph = state.graph
    return answer.unsettled + [
        number
        for number in answer.remake
        if number in graph.jobs or graph.remade_after.get(number, 0) >= answer.ticket
    ]


def _check_again_after(state: State, reader: Job, makers: list[Job]) -> None:
    for maker in makers:
        if maker.id in state.graph.jobs:
            _wait_for(state, reader, maker)
        elif maker.state != m.DONE:
            summary = jobs.dependency_summary(maker.label, maker.state)
            outcome = jobs.without_attempt(reader, m.CANCELLED, "dependency", summary)
            jobs.finish(state, reader, m.CANCELLED, outcome)
            return
    queues.enqueue(state, reader)


def _remake(state: State, reader: Job, maker: Job) -> None:
    """Run a finished job again, since the reader needs its temporary files."""
    jobs.restart(state, maker, check=True, again=m.REMADE)
    maker.blockers = set()
    state.graph.remade_after[maker.id] = state.graph.tickets
    _wait_for(state, reader, maker)


def _wait_for(state: State, reader: Job, maker: Job) -> None:
    jobs.block(reader, maker)
    for client in reader.watchers:
        watching.watch(state, maker, client)


def on_tick(state: State) -> None:
    """Stop the attempts of an earlier run that build on work which is being done again."""
    for job in list(state.graph.overtaken):
        if not (job.worker and job.blockers):
            del state.graph.overtaken[job]
        elif _builds_on_a_rerun(state, job):
            del state.graph.overtaken[job]
            job.note(fate="supersede", outdated=True, check=None, recheck=True)
            transitions.record_job(state, job)
            leases.kill(state, job)


def _builds_on_a_rerun(state: State, job: Job) -> bool:
    seen, pending = {job.id}, [job]
    while pending:
        for number in (pending.pop().blockers or set()) - seen:
            seen.add(number)
            blocker = state.graph.jobs[number]
            if "check" not in (blocker.history or {}):
                return True
            pending.append(blocker)
    return False
