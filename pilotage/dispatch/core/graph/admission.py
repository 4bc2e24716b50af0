"""Jobs coming in from clients: new ones, and ones that the run already knows by their keys.

`known` is what the ledger says about the keys or ids in the message. For an unfinished job, the
core's own record counts.
"""

from collections.abc import Iterable, Mapping

from pilotage.dispatch.core.graph import jobs, watching
from pilotage.dispatch.core.instructions import Replay
from pilotage.dispatch.core.placement import leases
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import WAITING, Job
from pilotage.ledger.records import Definition, Recorded
from pilotage.wire import messages as m


def dependency_keys(extra: m.Extra | None) -> list[bytes]:
    if not extra:
        return []
    return [bytes.fromhex(key) for key in (*extra.get("needs", ()), *extra.get("after", ()))]


def _replay(state: State, client: Client, number: int, end: str) -> None:
    replay = state.out.batch(client.id, Replay)
    replay.jobs.append(number)
    replay.states.append(end)


def _job(state: State, row: Recorded) -> Job:
    """The core's own record of an unfinished job, or else one made from the ledger's."""
    return state.graph.jobs.get(row.id) or Job(
        row.id, state.graph.specs[row.spec], row.state, row.fence, row.attempt, None, row.history
    )


class _Admission:
    def __init__(self, state: State, client: Client, known: Mapping[bytes, Recorded]) -> None:
        self.state, self.client, self.known = state, client, known
        self.taken: dict[bytes, Job] = {}  # The jobs of this message, which `known` may lack.

    def submit(self, message: m.Submit) -> None:
        state, client, known = self.state, self.client, self.known
        # A batch that was committed but not acknowledged must not retry what failed since.
        repeated = message.batch <= state.clients.batches.get(client.id, 0)
        if not repeated:
            state.clients.batches[client.id] = state.changes.clients[client.id] = message.batch
        ids: list[int] = []
        reused = known and sum(map(self._is_reusable, message.keys, message.extras))
        state.out.send(client.id, m.Accepted(message.batch, ids, reused or 0))
        columns = message.keys, message.specs, message.payloads, message.extras
        for key, spec_id, payload, extra in zip(*columns, strict=True):
            spec, retry = state.graph.specs[spec_id], message.retry
            if extra and "seen" in extra:
                extra = extra.copy()
                seen = extra.pop("seen")
                retry = retry and not (key in known and _ended_unseen(known[key], seen))
            if key in self.taken:
                job = self.taken[key]
                if job.id not in state.graph.jobs:
                    _replay(state, client, job.id, job.state)
            elif key not in known:
                job = jobs.create(state, spec)
                self._define(job, key, payload, extra)
            else:
                job = _job(state, known[key])
                if repeated or not self._renew(job, key, spec, payload, extra, retry):
                    self._join(job)
            self.taken[key] = job
            ids.append(job.id)

    def _is_reusable(self, key: bytes, extra: m.Extra | None) -> bool:
        recorded = self.known.get(key)
        return recorded is not None and recorded.state == m.DONE and not _is_stale(recorded, extra)

    def _join(self, job: Job) -> None:
        if job.id in self.state.graph.jobs:
            watching.watch(self.state, job, self.client)
        else:
            _replay(self.state, self.client, job.id, job.state)

    def _renew(
        self, job: Job, key: bytes, spec: m.Spec, payload: bytes, extra: m.Extra | None, retry: bool
    ) -> bool:
        """Give a known job its new definition, if that is called for, and say whether it was."""
        state, recorded = self.state, self.known[key]
        being_cancelled = job.worker and (job.history or {}).get("fate") == "cancel"
        if _is_stale(recorded, extra):
            _mark_stale(job, recorded)
        elif not (retry and (being_cancelled or job.state in (m.FAILED, m.CANCELLED))):
            # Resources are no part of a key, and a key from `key=` says nothing of the payload.
            changed = job.spec.id != spec.id or extra != recorded.extra or bool(extra)
            if not (
                changed and job.state == WAITING and not any(c.connected for c in job.watchers)
            ):
                return False
        if job.worker:
            job.note(fate="supersede", outdated=True)
            leases.kill(state, job)
        elif job.state != WAITING or job.spec.id != spec.id or extra != recorded.extra:
            jobs.restart(state, job)
        jobs.respecify(state, job, spec)
        self._define(job, key, payload, extra)
        return True

    def _define(self, job: Job, key: bytes, payload: bytes, extra: m.Extra | None) -> None:
        self.state.changes.definitions.append(Definition(job.id, key, payload, extra))
        self.link(job, extra)

    def link(self, job: Job, extra: m.Extra | None) -> None:
        """Have the job wait for its dependencies, and the client for the job."""
        state, keys = self.state, dependency_keys(extra) if extra else None
        if not keys:
            job.blockers = None
            watching.watch_one(state, job, self.client)
            return
        job.blockers = set()
        obstacle = self._block(job, keys)
        stranded = min(state.graph.stranded.keys() & job.blockers, default=0)
        if obstacle or (stranded and not job.worker):
            watching.watch_one(state, job, self.client)
        else:
            watching.watch(state, job, self.client)
        if obstacle and job.worker:
            jobs.cancel(state, job)
        elif obstacle:
            outcome = jobs.without_attempt(job, m.CANCELLED, "dependency", obstacle)
            jobs.finish(state, job, m.CANCELLED, outcome)
        elif stranded and not job.worker:
            jobs.strand(state, job, state.graph.stranded[stranded])

    def _block(self, job: Job, keys: Iterable[bytes]) -> str | None:
        """Add the job's blockers, or say why it can never run."""
        assert job.blockers is not None
        for key in keys:
            dependency, recorded = self.taken.get(key), self.known.get(key)
            if dependency is None and recorded is not None:
                dependency = _job(self.state, recorded)
            if dependency is None or dependency is job:
                return "it depends on a job that this run does not have"
            if dependency.state in (m.FAILED, m.CANCELLED):
                return jobs.dependency_summary(dependency.label, dependency.state)
            if dependency.state != m.DONE and dependency.id not in job.blockers:
                job.blockers.add(dependency.id)
                add_dependant(dependency, job)
        return None


def add_dependant(dependency: Job, job: Job) -> None:
    if dependency.dependants is None:
        dependency.dependants = []
    dependency.dependants.append(job)


def _is_stale(recorded: Recorded, extra: m.Extra | None) -> bool:
    if not extra:
        return False
    # `redo` names the attempt that the client saw, so of eight racing clients only one succeeds.
    redo = recorded.state == m.DONE and extra.get("redo") == recorded.attempt
    return redo or extra.get("stamp") != (recorded.extra or {}).get("stamp")


def _ended_unseen(recorded: Recorded, seen: int) -> bool:
    """Whether a racing client has already retried the job since this one last looked."""
    return recorded.state in (m.FAILED, m.CANCELLED) and recorded.attempt != seen


def _mark_stale(job: Job, recorded: Recorded) -> None:
    old = recorded.extra or m.Extra()
    if job.attempt and old.get("outputs") and "stale" not in (job.history or {}):
        declared = [path for path in old["outputs"] if path not in old.get("inputs", ())]
        job.note(stale=[job.attempt, job.spec.id, declared])


def on_submit(
    state: State, client: Client, message: m.Submit, known: Mapping[bytes, Recorded]
) -> None:
    _Admission(state, client, known).submit(message)
    if not state.workers.by_id:
        state.pools.review = True


def on_obsolete(state: State, recorded: Recorded) -> None:
    """Revive a failed job that a `Cancel` names, so that it ends as cancelled instead."""
    if recorded.state == m.FAILED:
        jobs.restart(state, _job(state, recorded))


def on_join(state: State, client: Client, join: m.Join, known: Mapping[int, Recorded]) -> None:
    for number in join.jobs:
        job = state.graph.jobs.get(number)
        if job:
            watching.watch(state, job, client)
        elif number in known:
            _replay(state, client, number, known[number].state)
    state.pools.review = True


def on_resume(
    state: State, client: Client, unsuccessful: list[Recorded], known: Mapping[bytes, Recorded]
) -> None:
    """Watch every unfinished job, and start the `unsuccessful` ones afresh."""
    state.out.send(client.id, m.Resumed(len(state.graph.jobs) + len(unsuccessful)))
    for job in list(state.graph.jobs.values()):
        watching.watch(state, job, client)
    revived = [(_job(state, recorded), recorded.extra) for recorded in unsuccessful]
    for job, _ in revived:
        jobs.restart(state, job)
    admission = _Admission(state, client, known)
    for job, extra in revived:
        if job.id in state.graph.jobs:
            admission.link(job, extra)
        else:  # A dependency's failure cancelled it in this loop, before the client watched it.
            _replay(state, client, job.id, job.state)
    state.pools.review = True
