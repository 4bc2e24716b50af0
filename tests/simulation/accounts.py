"""The core's own bookkeeping, worked out afresh from its jobs and compared."""

from pilotage.dispatch.core.placement import fit
from pilotage.dispatch.core.state.graph import WAITING
from pilotage.ledger.records import JobRow
from tests.simulation.promises import require


def check(state, committed):
    """Call this between turns. `committed` has the ledger's row for each job."""
    queued, watched, owned = {}, {}, {}
    for number, job in state.graph.jobs.items():
        worker = job.worker
        row = number, job.spec.id, job.state, job.fence, job.attempt, worker and worker.id
        require(
            committed[number] == JobRow(*row, job.history), "the ledger has", committed[number], row
        )
        for client in job.watchers:
            watched[client] = watched.get(client, 0) + 1
        if worker:
            known = (
                state.workers.by_id.get(worker.id) is worker and worker.leases.get(number) is job
            )
            require(known and job.state != WAITING, "job", number, "has a lease that nobody holds")
            owned[job.queue.owner] = owned.get(job.queue.owner, 0) + (not job.lending)
        require(worker or not job.lending, "job", number, "lends what it does not have")
        runnable = not (worker or job.blockers or number in state.queues.delayed) and bool(
            job.watchers
        )
        if runnable and "check" in (job.history or {}):
            require(number in state.graph.checks, "job", number, "is never checked")
            runnable = False
        require(runnable == (job.order is not None), "job", number, "is wrongly queued, or not")
        if runnable:
            queued[job.queue] = queued.get(job.queue, 0) + 1
        elif job.blockers:
            require(
                job.blockers <= state.graph.jobs.keys(), "job", number, "waits for one that ended"
            )
    require(
        queued == {queue: queue.count for queue in state.queues.ready.values()}, "queues miscount"
    )
    leased = sum(bool(job.worker) for job in state.graph.jobs.values())
    require(state.workers.leases == leased, "leases are miscounted")
    for client in state.clients.by_id.values():
        counted = watched.get(client, 0), owned.get(client, 0)
        require((client.jobs, client.leases) == counted, "the jobs of", client.id, "are miscounted")
    for worker in state.workers.by_id.values():
        _check_worker(state, worker)


def _check_worker(state, worker):
    borrowers = [
        state.graph.jobs[number] for number, lent in state.workers.lent.items() if worker in lent
    ]
    cores = memory = gpus = 0
    holders = (*worker.leases.values(), *borrowers)
    # A parent takes back what it lent, whatever has started meanwhile.
    parents = any(job.id in state.graph.families for job in holders)
    for job in (job for job in holders if not job.lending):
        shape = job.shape
        if fit.takes_whole_workers(shape):
            cores += worker.hello.cores
            alone = len(worker.leases) + len(borrowers) == 1
            require(alone or parents or job.history.get("fate"), "job", job.id, "shares", worker.id)
        else:
            cores += shape.cores
        memory += shape.memory
        gpus += shape.gpus
    taken = worker.cores, worker.memory, worker.hello.gpus - sum(worker.free_gpus) / 1000
    require(taken == (cores, memory, gpus), "what", worker.id, "has taken is miscounted")
    require(parents or gpus <= worker.hello.gpus, "the GPUs of", worker.id, "are overbooked")
    free = fit.is_open(state, worker) and cores < worker.hello.cores and not worker.slots
    require(
        free == (worker in state.workers.free), worker.id, "is wrongly taken for free, or for busy"
    )
