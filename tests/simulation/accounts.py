"""The core's own bookkeeping, worked out afresh from its jobs and compared."""

from pilotage.dispatch.core.placement import fit
from pilotage.dispatch.core.state import WAITING
from tests.simulation.promises import require


def check(state, committed):
    """Call this between turns. `committed` has the ledger's row for each job."""
    queued, watched, owned = {}, {}, {}
    for number, job in state.jobs.items():
        worker = job.worker
        row = number, job.spec.id, job.state, job.fence, job.attempt, worker and worker.id
        require(committed[number] == (*row, job.tally), "the ledger has", committed[number], row)
        for client in job.watchers:
            watched[client] = watched.get(client, 0) + 1
        if worker:
            known = state.workers.get(worker.id) is worker and worker.leases.get(number) is job
            require(known and job.state != WAITING, "job", number, "has a lease that nobody holds")
            owned[job.lane.owner] = owned.get(job.lane.owner, 0) + 1
        runnable = not (worker or job.blockers or number in state.delayed) and bool(job.watchers)
        require(runnable == (job.order is not None), "job", number, "is wrongly queued, or not")
        if runnable:
            queued[job.lane] = queued.get(job.lane, 0) + 1
        elif job.blockers:
            require(job.blockers <= state.jobs.keys(), "job", number, "waits for one that ended")
    require(queued == {lane: lane.count for lane in state.lanes.values()}, "lanes miscount")
    require(state.leases == sum(owned.values()), "leases are miscounted")
    for client in state.clients.values():
        counted = watched.get(client, 0), owned.get(client, 0)
        require((client.jobs, client.leases) == counted, "the jobs of", client.id, "are miscounted")
    for worker in state.workers.values():
        _check_worker(state, worker)


def _check_worker(state, worker):
    borrowers = [state.jobs[number] for number, lent in state.lent.items() if worker in lent]
    cores = memory = gpus = 0
    for job in (*worker.leases.values(), *borrowers):
        shape = job.lane.shape
        if fit.takes_whole_workers(shape):
            cores += worker.hello.cores
            alone = len(worker.leases) + len(borrowers) == 1
            require(alone or job.tally.get("fate"), "job", job.id, "shares", worker.id)
        else:
            cores += shape.cores
        memory += shape.memory
        gpus += shape.gpus
    taken = worker.cores, worker.memory, worker.gpus
    require(taken == (cores, memory, gpus), "what", worker.id, "has taken is miscounted")
    require(gpus <= worker.hello.gpus, "the GPUs of", worker.id, "are overbooked")
    free = fit.is_open(state, worker) and cores < worker.hello.cores
    require(free == (worker in state.free), worker.id, "is wrongly taken for free, or for busy")
