"""Jobs coming in from clients: new ones, and ones that the run already knows by their keys.

`known` is what the ledger says about the keys or ids in the message. For an unfinished job, the
core's own record counts. A known job that has files or dependencies is never taken as done here:
it waits for its dependencies like a new one, and is then checked.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pilotage.dispatch.core import events, transitions
from pilotage.dispatch.core.graph import jobs, watching
from pilotage.dispatch.core.placement import leases
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import WAITING, Job
from pilotage.ledger.records import DEPENDENCIES, Definition, Recorded
from pilotage.traces.recipes import recipe_change
from pilotage.wire import messages as m

# What a planner may say about one submission, which is no part of the job: run it again, accept
# its files, leave it failed, or carry on the job that had this other key.
_ORDERS = ("again", "accept", "stays", "was")
_TRACED = ("needs", "after", "inputs", "outputs")
_ENDED_BADLY = (m.FAILED, m.CANCELLED)


def dependency_keys(extra: m.Extra | None) -> list[bytes]:
    lists: Any = extra
    return (
        [bytes.fromhex(k) for kind in DEPENDENCIES if kind in lists for k in lists[kind]]
        if extra
        else []
    )


def mentioned_keys(extra: m.Extra) -> list[bytes]:
    """All the keys that the ledger has to be asked about, for a job with this `extra`."""
    others = [*extra.get("waits", ()), *([extra["was"]] if "was" in extra else ())]
    return [*dependency_keys(extra), *map(bytes.fromhex, others)]


def _is_traced(spec: m.Spec, extra: m.Extra | None) -> bool:
    if spec.planned or spec.step == m.GROUP:
        return True
    return extra is not None and any(name in extra for name in _TRACED)


class _Admission:
    def __init__(self, state: State, client: Client, known: Mapping[bytes, Recorded]) -> None:
        self.state, self.client, self.known = state, client, known
        self.taken: dict[bytes, Job] = {}  # The jobs of this message, which `known` may lack.
        self.reused = 0
        self._dropped: set[int] = set()

    def submit(self, event: events.JobsSubmitted) -> None:
        state, client, known, message = self.state, self.client, self.known, event.message
        # A batch that was committed but not acknowledged must not retry what failed since.
        repeated = message.batch <= state.clients.batches.get(client.id, 0)
        if not repeated:
            state.clients.batches[client.id] = state.changes.clients[client.id] = message.batch
        ids: list[int] = []
        state.out.send(client.id, m.Accepted(message.batch, ids, 0))
        outgoing = state.out.outgoing[client.id]
        place = len(outgoing) - 1
        columns = message.keys, message.specs, message.payloads, message.extras
        for key, spec_id, payload, extra in zip(*columns, strict=True):
            spec, orders = state.graph.specs[spec_id], _NO_ORDERS
            if extra:
                extra, orders = _without_orders(extra)
                if key in event.rivals and not repeated:
                    orders["waits"] = self._drop_rivals(event.rivals[key])
            if key in self.taken:
                job = self.taken[key]
                if job.id not in state.graph.jobs:
                    jobs.replay(state, client, job.id, job.state)
            elif recorded := known.get(key) or (
                "was" in orders and known.get(bytes.fromhex(orders["was"]))
            ):
                job = jobs.recall(state, recorded)
                definition = Definition(job.id, key, payload, extra)
                retry = message.retry and "stays" not in orders
                if repeated or not self._renew(
                    job, recorded, spec, definition, orders, retry, job.id in event.stored
                ):
                    self._join(job)
            else:
                job = jobs.create(state, spec)
                state.changes.definitions.append(Definition(job.id, key, payload, extra))
                if extra and (spec.step == m.GROUP or "consumes" in extra or "accept" in orders):
                    job.note(check=True, accept=orders.get("accept"))
                    transitions.record_job(state, job)
                self.link(job, extra, orders.get("waits", ()))
            self.taken[key] = job
            ids.append(job.id)
        outgoing[place] = m.Accepted(message.batch, ids, self.reused)

    def _drop_rivals(self, rivals: list[Recorded]) -> list[int]:
        """An earlier script's job must not write over a newer one's. Returns the running."""
        found = [jobs.recall(self.state, row) for row in rivals if row.id not in self._dropped]
        for job in found:
            if not any(each.connected and each.id for each in job.watchers):
                self._dropped.add(job.id)
                jobs.drop(self.state, job)
        unfinished = self.state.graph.jobs
        return [row.id for row in rivals if row.id in unfinished and unfinished[row.id].worker]

    def _join(self, job: Job) -> None:
        if job.id in self.state.graph.jobs:
            watching.watch(self.state, job, self.client)
        else:
            self.reused += job.state == m.DONE
            jobs.replay(self.state, self.client, job.id, job.state)

    def _renew(
        self,
        job: Job,
        recorded: Recorded,
        spec: m.Spec,
        new: Definition,
        orders: Mapping[str, Any],
        retry: bool,
        is_stored: bool,
    ) -> bool:
        """Give a known job its new definition, if that is called for, and say whether it was."""
        state, extra, old = self.state, new.extra or m.Extra(), recorded.extra or m.Extra()
        traced, is_group = _is_traced(spec, new.extra), spec.step == m.GROUP
        changed = self._has_new_recipe(job, old, new)
        facts = {name: orders[name] for name in ("again", "accept") if name in orders}
        history = job.history or {}
        retry = retry and "stopped" not in history and history.get("fate") != "stop"
        if changed and not traced:
            facts["why"] = recipe_change(old.get("stamp", ""), extra.get("stamp", ""))
        elif job.attempt or facts or "consumes" in extra or job.state == m.DONE or is_group:
            facts["check"] = traced or (is_stored and job.state == m.DONE) or None
        if job.worker:
            is_stopping = "fate" in history
            other_files = any(old.get(kind) != extra.get(kind) for kind in ("inputs", "outputs"))
            if changed or (other_files and spec.planned) or (is_stopping and retry):
                job.note(fate="supersede", outdated=True, drop=None, why=facts.get("why"))
                leases.kill(state, job)
            elif is_stopping or not traced:
                return False
            job.note(recheck=traced or None)
        elif job.state == WAITING:
            differs = job.spec.id != spec.id or extra != old
            # Resources are no part of a key, and a key from `key=` says nothing of the payload.
            may_differ = differs or bool(extra)
            is_free = may_differ and not any(each.connected for each in job.watchers)
            if not (changed or spec.planned or is_group or is_free):
                return False
            if changed or differs:
                jobs.restart(state, job)
            state.graph.checks.pop(job.id, None)
            job.note(remade=None, **facts)
        elif (
            (job.state in _ENDED_BADLY and not (retry or changed or "again" in facts))
            or (job.state == m.DONE and not any(facts.values()))
            or (job.state == m.DONE and _is_another_call(spec, old, extra))
        ):
            return False
        else:
            jobs.restart(state, job, **facts)
        jobs.respecify(state, job, spec)
        if new.extra != recorded.extra or "name" in extra or spec.planned:
            state.changes.definitions.append(new)
        self.link(job, new.extra, orders.get("waits", ()))
        return True

    def _has_new_recipe(self, job: Job, old: m.Extra, new: Definition) -> bool:
        stamp = (new.extra or {}).get("stamp")
        if job.id > self.state.graph.last_of_format_1 or "judged" in (job.history or {}):
            return old.get("stamp") != stamp
        # Format 1 gave a script's jobs no stamps, and an upgrade must not repeat them.
        job.note(judged=True)
        transitions.record_job(self.state, job)
        if stamp and "stamp" not in old:
            self.state.changes.definitions.append(new)
        return "stamp" in old and old["stamp"] != stamp

    def link(self, job: Job, extra: m.Extra | None, rivals: Iterable[int] = ()) -> None:
        """Have the job wait for its dependencies, and the client for the job."""
        state, keys = self.state, dependency_keys(extra)
        waits = self._jobs_to_await(job, extra, rivals) if extra and not job.worker else ()
        if not keys and not waits:
            job.blockers = None
            watching.watch_one(state, job, self.client)
            return
        job.blockers = set()
        obstacle = self._block(job, keys)
        if waits := [each for each in waits if each.id not in job.blockers]:
            job.note(waits=[each.id for each in waits])
            transitions.record_job(state, job)
            for each in waits:
                jobs.block(job, each)
        if job.worker and job.blockers:
            state.graph.overtaken[job] = None
        stranded = (
            min(state.graph.stranded.keys() & job.blockers, default=0)
            if state.graph.stranded
            else 0
        )
        if obstacle or (stranded and not job.worker):
            watching.watch_one(state, job, self.client)
        else:
            watching.watch(state, job, self.client)
        if obstacle and job.worker:
            jobs.cancel_for_dependency(state, job)
        elif obstacle:
            outcome = jobs.without_attempt(job, m.CANCELLED, "dependency", obstacle)
            jobs.finish(state, job, m.CANCELLED, outcome)
        elif stranded and not job.worker:
            jobs.strand(state, job, state.graph.stranded[stranded])

    def _find(self, key: bytes) -> Job | None:
        recorded = self.known.get(key)
        return self.taken.get(key) or (jobs.recall(self.state, recorded) if recorded else None)

    def _jobs_to_await(self, job: Job, extra: m.Extra, rivals: Iterable[int]) -> list[Job]:
        unfinished = self.state.graph.jobs
        found = [self._find(bytes.fromhex(key)) for key in extra.get("waits", ())]
        numbers = {*rivals, *(each.id for each in found if each)} - {job.id}
        return [unfinished[number] for number in sorted(numbers) if number in unfinished]

    def _block(self, job: Job, keys: Iterable[bytes]) -> str | None:
        """Add the job's blockers, or say why it can never run."""
        for key in keys:
            dependency = self._find(key)
            if dependency is None or dependency is job or dependency.state == m.DROPPED:
                return "it depends on a job that this run does not have"
            if dependency.state in _ENDED_BADLY:
                return jobs.dependency_summary(dependency.label, dependency.state)
            if dependency.state != m.DONE:
                jobs.block(job, dependency)
        return None


_NO_ORDERS: dict[str, Any] = {}


def _without_orders(extra: m.Extra) -> tuple[m.Extra, dict[str, Any]]:
    fields: Any = extra
    orders = {name: fields[name] for name in _ORDERS if name in fields}
    rest: Any = (
        {name: value for name, value in extra.items() if name not in orders} if orders else extra
    )
    return rest, orders


def _is_another_call(spec: m.Spec, old: m.Extra, new: m.Extra) -> bool:
    """Calls with the same `key=` are one job, whatever futures they were given."""
    is_named = "name" in new and not spec.planned
    return is_named and any(old.get(kind) != new.get(kind) for kind in ("needs", "after"))


def on_submit(state: State, event: events.JobsSubmitted) -> None:
    _Admission(state, state.clients.by_id[event.client], event.known).submit(event)
    if not state.workers.by_id:
        state.pools.review = True


def on_join(state: State, client: Client, join: m.Join, known: Mapping[int, Recorded]) -> None:
    for number in join.jobs:
        job = state.graph.jobs.get(number)
        if job:
            watching.watch(state, job, client)
        elif number in known:
            jobs.replay(state, client, number, known[number].state)
    state.pools.review = True


def on_resume(state: State, event: events.RunResumed) -> None:
    """Watch every unfinished job, and start the `unsuccessful` ones afresh."""
    client = state.clients.by_id[event.client]
    # A child is its parent's business: that submits it again if need be, and hears of its end.
    unsuccessful = [row for row in event.unsuccessful if "parent" not in (row.history or {})]
    unfinished = sum(job.parent is None for job in state.graph.jobs.values())
    state.out.send(client.id, m.Resumed(unfinished + len(unsuccessful)))
    for job in list(state.graph.jobs.values()):
        watching.watch(state, job, client)
    revived = [(jobs.recall(state, recorded), recorded.extra) for recorded in unsuccessful]
    for job, extra in revived:
        if job.id in event.again:
            jobs.restart(state, job, why="it was named in --again")
        else:
            jobs.restart(
                state, job, check=bool(job.attempt and _is_traced(job.spec, extra)) or None
            )
    admission = _Admission(state, client, event.known)
    for job, extra in revived:
        if job.id in state.graph.jobs:
            admission.link(job, extra)
        else:  # A dependency's failure cancelled it in this loop, before the client watched it.
            jobs.replay(state, client, job.id, job.state)
    state.pools.review = True
