"""Divides the demand among the sites, so that no job is asked for twice.

A job goes to the smallest kind of site that fits it, and sites of one kind share the work. A larger
kind helps only with work that has waited for a while. GPU hours are dear, so work that needs none
gets them only when no other site is left.
"""

from functools import cache, partial
from math import inf
from random import Random

from pilotage.dispatch.core.graph import jobs
from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.pools import sites
from pilotage.dispatch.core.pools.demand import Need
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.core.state.pools import AllocationPool
from pilotage.dispatch.core.state.queues import Shape
from pilotage.site import Site
from pilotage.wire.messages import Spec

_OVERFLOW_WAIT = 60.0


def _kind(pool: AllocationPool) -> tuple[float, ...]:
    """The least that an allocation of the site takes."""
    most = pool.config.allocation
    least = most.least
    return (
        (most.gpus or 0) if least.gpus is None else least.gpus,
        (least.nodes or most.nodes or 1) * (least.cores or most.cores or inf),
        least.memory or most.memory or 0,
    )


def candidates(state: State, shape: Shape) -> list[AllocationPool]:
    """The pools that may be asked for the job's sake, smallest first."""
    active = (pool for pool in state.pools.by_name.values() if pool.active)
    able = sorted((pool for pool in active if not fit.misfit(state, pool, shape)), key=_kind)
    if shape.gpus or len(able) < 2:
        return able
    hopeful = [pool for pool in able if not sites.is_exhausted(state, pool)]
    return [pool for pool in hopeful if pool in state.pools.without_gpus] or able


def divide(state: State, needs: list[Need]) -> dict[AllocationPool, list[Need]]:
    pools = state.pools.by_name.values()
    shares: dict[AllocationPool, list[Need]] = {pool: [] for pool in pools}
    room = {pool: _room(state, pool) for pool in pools}
    for need in needs:
        able = candidates(state, need.shape) if need.count else []
        hopeful = [pool for pool in able if not sites.is_exhausted(state, pool)] or able
        left, taken = need.count, {}
        for pool in hopeful:
            if _kind(pool) > _kind(hopeful[0]) and need.waited < _OVERFLOW_WAIT:
                break
            share = fit.share(pool, need.shape)
            taken[pool] = min(left, max(0, int(room[pool] / share + 1e-6)))
            room[pool] -= taken[pool] * share
            # A site that gives nothing keeps its request, and the next is asked as well.
            left -= 0 if _is_stuck(state, pool) else taken[pool]
        for pool, count in taken.items():
            if pool is hopeful[0]:  # It takes the rest as its allocations end.
                count = min(need.count, count + left)
            if count:
                shares[pool].append(need.part(count))
    return shares


def _room(state: State, pool: AllocationPool) -> float:
    """How many more allocations it may bring."""
    return sites.most(state, pool) - sum(allocation.joined for allocation in sites.live(pool))


def _is_stuck(state: State, pool: AllocationPool) -> bool:
    asked = [allocation.asked for allocation in sites.live(pool) if not allocation.joined]
    return pool.refusals > 0 or state.now - min(asked, default=inf) > _OVERFLOW_WAIT


def has_worker(state: State, shape: Shape) -> bool:
    return shape.nodes == 1 and any(
        fit.is_open(state, worker) and fit.suits(state, worker, shape)
        for worker in state.workers.by_id.values()
    )


def strand_misfits(state: State) -> None:
    """Give a site error to the jobs that fit nowhere."""
    active = [pool for pool in state.pools.by_name.values() if pool.active]
    for queue in list(state.queues.ready.values()):
        if not (active and queue.count):
            continue
        queues.first(state, queue)
        if not candidates(state, queue.shape) and not has_worker(state, queue.shape):
            explain = cache(partial(_why_stranded, state, active))
            state.changes.notices.append(("stranded", explain(queue.shape)))
            for job in list(queues.drain(state, queue)):
                jobs.strand(state, job, explain(job.shape))


def misfit(configs: list[Site], spec: Spec) -> str:
    """Why none of these sites could ever run such a job, or "". It needs no dispatcher."""
    state = State("", 0, False, False, Random(0), 0.0, 0.0)
    sites.configure(state, configs)
    shape = queues.shape_of(state, Job(0, spec))
    pools = list(state.pools.by_name.values())
    return "" if candidates(state, shape) else _why_stranded(state, pools, shape)


def _why_stranded(state: State, pools: list[AllocationPool], shape: Shape) -> str:
    named = [pool for pool in pools if pool.config.name == shape.site]
    why = "; ".join(fit.misfit(state, pool, shape) for pool in named or pools)
    if shape.site and not named:
        names = ", ".join(f'"{pool.config.name}"' for pool in pools)
        why = (
            f'it names the site "{shape.site}", and this run has {names}. Give the run that '
            "site's file too, or name one of these"
        )
    return f"No allocation can run this job of {shape.step}: {why.rstrip('.')}."
