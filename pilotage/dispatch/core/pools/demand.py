"""The work that wants an allocation: what can run now, and what the graph will release next."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.core.state.queues import Shape

_LOOK_AHEAD = 5000  # Jobs. Looking further would cost a large run time in every review.


@dataclass(slots=True)
class Need:
    """Jobs of one shape that could start if there were room."""

    shape: Shape
    count: int
    waited: float = 0.0

    def part(self, count: int) -> "Need":
        return replace(self, count=count)


def ready(state: State) -> list[Need]:
    """A need for each queue, widest first. `max_workers` and `at_once` limit their counts."""
    allowed: dict[Client | str, int] = {}
    needs = []
    for queue in state.queues.ready.values():
        queues.first(state, queue)
        owner, shape = queue.owner, queues.largest(queue)
        limits: list[Client | str] = []
        if owner.max_workers:
            running = min(owner.leases, fit.cores_present(state, owner.max_workers))
            allowed.setdefault(owner, owner.max_workers - running)
            limits.append(owner)
        if shape.at_once:
            allowed.setdefault(shape.step, shape.at_once - state.queues.running[shape.step])
            limits.append(shape.step)
        # A try on another node uses one that exists, and asks for none.
        count = 0 if shape.avoid else max(0, min([queue.count, *map(allowed.__getitem__, limits)]))
        for limit in limits:
            allowed[limit] -= count
        needs.append(Need(shape, count, state.now - queue.since))
    return sorted(needs, key=width, reverse=True)


def width(need: Need) -> tuple[float, ...]:
    shape = need.shape
    return shape.nodes, shape.alone, shape.gpus, shape.cores, shape.memory


class Outlook:
    """The jobs that someone waits for, and that are neither queued nor leased."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._later: dict[Shape, None] = {}
        self._next: Counter[Shape] = Counter()
        self._groups: dict[int, bool] = {}
        self._looked = False

    def _look(self) -> None:
        state, self._looked = self._state, True
        shapes: dict[str, Shape] = {}
        for job in islice(state.graph.jobs.values(), _LOOK_AHEAD):
            if job.watchers and job.spec.step and not job.worker and job.order is None:
                if job.spec.id not in shapes:
                    shapes[job.spec.id] = queues.shape_of(state, job)
                self._later[shapes[job.spec.id]] = None
                if self._is_next(job):
                    self._next[shapes[job.spec.id]] += 1

    def _is_next(self, job: Job) -> bool:
        """A group, which has no step, stands for its members and runs nothing itself."""
        for number in job.blockers or ():
            blocker = self._state.graph.jobs[number]
            if not blocker.spec.step and number not in self._groups:
                members = map(self._state.graph.jobs.__getitem__, blocker.blockers or ())
                self._groups[number] = all(member.worker for member in members)
            if not (blocker.worker or self._groups.get(number)):
                return False
        return True

    @property
    def later(self) -> list[Shape]:
        if not self._looked:
            self._look()
        return list(self._later)

    @property
    def next(self) -> list[Need]:
        """Those that only wait for jobs that are running. Each call gives new objects."""
        if not self._looked:
            self._look()
        needs = [Need(shape, min(n, shape.at_once or n)) for shape, n in self._next.items()]
        return sorted(needs, key=width, reverse=True)
