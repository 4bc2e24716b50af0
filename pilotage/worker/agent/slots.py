"""Which leased job starts next, and on which cores and GPUs. No I/O."""

from collections import deque
from typing import Any, NamedTuple, Optional

from pilotage.wire.gpus import WHOLE, choose, share_of
from pilotage.wire.messages import Context, Detail, Extra, Needs, Spec
from pilotage.worker.agent.children import Children

Key = tuple[int, int]  # A job and its fence.

_BATCH_MICROSECONDS = 24_000  # Short jobs go to a process this much work at a time.
_BATCH_JOBS = 256  # The claims of this many fit in one atomic write to a pipe.
_STEPS_KEPT = 1024


class Outcome(NamedTuple):
    """One row of `Results`, after the job and its fence."""

    verdict: str
    start: int = 0
    duration: int = 0
    peak: int = 0
    result: bytes = b""
    detail: Optional[Detail] = None


class Job:
    """One lease."""

    # Most jobs never change these, and class attributes cost them nothing.
    needs: Optional[Needs] = None
    place: Any = None  # Where it runs on a node that shares no files.
    announced = False
    recalled = False
    kill_verdict = ""  # The verdict that it gets when it has been killed.
    gently = False  # It may clean up before it is killed.
    progress = b""  # The last value that it reported.
    children: Optional[Children] = None
    withheld = False  # It is over, but its result waits for its uploads.
    spooled = False
    outcome: Optional[Outcome] = None

    def __init__(
        self,
        key: Key,
        attempt: int,
        spec: Spec,
        context: Context,
        payload: bytes,
        extra: Optional[Extra],
    ) -> None:
        self.key = key
        self.attempt = attempt
        self.spec = spec
        self.context = context
        self.payload = payload
        self.extra = extra

    @property
    def waits(self) -> bool:
        """Whether it is waiting for its children."""
        return self.children is not None and self.children.awaited

    @property
    def memory(self) -> int:
        return self.extra.get("memory", self.spec.memory) if self.extra else self.spec.memory

    @property
    def time(self) -> float:
        return self.extra.get("time", self.spec.time) if self.extra else self.spec.time

    @property
    def gpus(self) -> float:
        return self.extra.get("gpus", self.spec.gpus) if self.extra else self.spec.gpus


class Slot(NamedTuple):
    """A share of the node, which runs its jobs one after another."""

    cores: tuple[int, ...]
    gpus: tuple[int, ...]
    memory: int
    share: int = WHOLE  # The thousandths that it has of each of its GPUs.


LENT = Slot((), (), 0)
"""In place of the slot of a job that has waited for its children. The dispatcher counts for it."""


def _alike(one: Spec, other: Spec) -> bool:
    """Whether they differ at most in their limits, so that their jobs can share a batch."""
    return one is other or one._replace(id=other.id, memory=other.memory, time=other.time) == other


class Slots:
    def __init__(self, cores: int, memory: int, gpus: int) -> None:
        self.queue: deque[Job] = deque()
        self._whole = cores, memory, gpus
        self._cores = list(range(cores))
        self._memory = memory
        self._gpus = [WHOLE] * gpus  # The free thousandths of each.
        self._busy = 0
        self._durations: dict[str, float] = {}

    def take(self) -> Optional[tuple[Slot, list[Job]]]:
        """The next jobs, if the first in the queue fits. None overtakes it, so none starves."""
        if not self.queue or not self._cores:
            return None
        first = self.queue[0]
        if first.extra and self._busy >= first.extra.get("slots", self._busy + 1):
            return None
        # A job that is larger than the node gets all of it, rather than block the queue for ever.
        cores, memory = min(first.spec.cores, self._whole[0]), min(first.memory, self._whole[1])
        amount = first.gpus
        gpus, share = (choose(self._gpus, amount), share_of(amount)) if amount else ((), WHOLE)
        if cores > len(self._cores) or memory > self._memory or gpus is None:
            return None
        slot = Slot(tuple(self._cores[:cores]), gpus, memory, share)
        del self._cores[:cores]
        for gpu in gpus:
            self._gpus[gpu] -= share
        self._memory -= memory
        self._busy += 1
        return slot, [self.queue.popleft(), *self.follow(first, slot)]

    def follow(self, first: Job, slot: Slot) -> list[Job]:
        """Short jobs like `first` to run behind it, leaving an equal share for the other slots."""
        queue, spec = self.queue, first.spec
        jobs: list[Job] = []
        duration = self._durations.get(spec.step)
        if duration is not None:
            limit = min(_BATCH_JOBS, int(_BATCH_MICROSECONDS / (duration + 1)))
            slots = max(1, self._whole[0] // max(len(slot.cores), 1))
            if queue and queue[0].extra:
                slots = min(slots, queue[0].extra.get("slots", slots))
            for _ in range(min(limit - 1, len(queue) // slots)):
                job = queue[0]
                plain = job.spec is spec and not (job.extra or first.extra)
                if not plain and not (
                    _alike(job.spec, spec) and job.memory <= slot.memory and job.gpus == first.gpus
                ):
                    break
                if job.extra and self._busy > job.extra.get("slots", self._busy):
                    break
                jobs.append(queue.popleft())
        return jobs

    def release(self, slot: Slot) -> None:
        if slot is LENT:
            return
        self._cores = sorted((*self._cores, *slot.cores))
        for gpu in slot.gpus:
            self._gpus[gpu] += slot.share
        self._memory += slot.memory
        self._busy -= 1

    def observe(self, step: str, microseconds: float) -> None:
        """Learn how long a step's jobs take. One long job ends batching at once."""
        if len(self._durations) > _STEPS_KEPT:
            self._durations.clear()
        known = self._durations.get(step, microseconds)
        self._durations[step] = max(microseconds, (known + microseconds) / 2)
