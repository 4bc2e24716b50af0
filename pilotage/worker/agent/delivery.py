"""Gets each lease its files, and takes each outcome to the dispatcher or to the spool."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Optional, Union

from pilotage.base import system
from pilotage.base.loop import Loop
from pilotage.wire import messages as m
from pilotage.worker.agent import spool
from pilotage.worker.agent.leases import Leases, results
from pilotage.worker.agent.slots import Job, Outcome

if TYPE_CHECKING:
    from pilotage.worker.staging.files import Files

_RETRY = 2.0
_GATHER = 0.2  # Seconds to gather results, so that they share one write and its sync.


class Delivery:
    def __init__(self, leases: Leases, loop: Loop, folder: str):
        self.writing = False
        self.failed = False  # Whether the last write to the spool failed.
        self.goodbye_spooled = False
        self._leases = leases
        self._loop = loop
        self._folder = folder
        self._outbox: list[m.Message] = []
        self._obituaries = leases.obituaries
        self._created = not leases.hello.shared
        self._due = 0.0
        self.files: Optional[Files] = None  # Only on a node that shares none.
        if not leases.hello.shared:
            from pilotage.worker.staging import files

            self.files = files.Files(lambda: loop.call_soon(self._poll))

    # --- Transfers

    def before_welcome(self) -> None:
        for key in self.files.connected() if self.files else ():
            if key in self._leases.held:
                self._leases.held[key].withheld = True

    def handle(self, message: m.Message) -> None:
        if self.files is not None and self._leases.welcomed:
            self.files.handle(message)

    def stage(self) -> None:
        leases, files = self._leases, self.files
        if files is None:
            return
        while leases.forgotten:
            files.release(*leases.forgotten.pop())
        arrived, leases.arrived = leases.arrived, []
        for job in arrived:
            if job.outcome is None:
                blobs = job.needs.blobs if job.needs else ()
                job.place = files.stage(*job.key, job.context, job.spec, job.extra, blobs)
                if job.place:
                    leases.ready(job)

    def finish(self, job: Job, outcome: Outcome) -> None:
        if self.files and self.files.collect(*job.key, outcome.verdict, outcome.detail):
            job.withheld = True
        self._leases.finish(job, outcome)

    def _poll(self) -> None:
        from pilotage.worker.staging.files import Collected, Staged

        for event in self.files.poll() if self.files else ():
            if not isinstance(event, (Staged, Collected)):
                self._outbox.append(event)
            elif (job := self._leases.held.get((event.job, event.fence))) is None:
                continue
            elif isinstance(event, Collected):
                job.withheld = False
                self._leases.finish(job, _revised(job, event.verdict, event.detail))
            elif event.place:
                job.place = event.place
                self._leases.ready(job)
            elif job.outcome is None:
                self._leases.finish(job, Outcome(event.verdict, detail=event.detail))

    def drain(self) -> list[m.Message]:
        messages, self._outbox = self._outbox, []
        return messages if self._leases.welcomed else []

    # --- The spool

    def tick(self, now: float) -> None:
        """While there is no dispatcher, store results in the run directory, if the node sees it."""
        leases = self._leases
        if self.writing or self.files is not None:
            return
        if leases.welcomed and not self._created:
            self._created = True
            self._write([], [], (), None)
        elif not leases.welcomed and now >= self._due:
            self._due = now + _GATHER
            outputs, jobs = leases.unspooled()
            if jobs or (self._obituaries and not leases.epoch):
                self._write(outputs, jobs, self._obituaries, None)

    def leave(self, goodbye: m.Goodbye) -> None:
        """Store all that has not been delivered."""
        self.goodbye_spooled = True
        self._write(*self._leases.unspooled(), self._obituaries, goodbye)

    def _write(
        self,
        outputs: list[m.Output],
        jobs: list[Job],
        obituaries: tuple[m.Obituary, ...],
        goodbye: Optional[m.Goodbye],
    ) -> None:
        def messages() -> Iterator[m.Message]:
            yield from outputs
            rows = []
            for job in jobs:
                outcome = job.outcome
                if self.files and (orphaned := self.files.orphaned(*job.key)):
                    outcome = _revised(job, *orphaned[:2])
                    yield from orphaned[2]
                rows.append((*job.key, *(outcome or ())))
            yield from results(rows)
            if goodbye:
                yield goodbye

        def work() -> None:
            for obituary in obituaries:
                spool.append(self._folder, obituary.worker, [obituary])
            if jobs or self._leases.epoch:  # Nobody knows of a worker that never joined.
                spool.append(self._folder, self._leases.hello.worker, messages())

        def then(error: Union[Exception, None]) -> None:
            if error is not None and not self.failed:
                system.log(f"cannot store results in {self._folder}: {error}")
            self.writing, self.failed = False, error is not None
            if self.failed:
                self._due = system.clock() + _RETRY
                return
            self._obituaries = () if obituaries else self._obituaries
            for job in jobs:
                job.spooled = True

        self.writing = True
        self._loop.try_in_thread(work, then)


def _revised(job: Job, verdict: str, detail: Optional[m.Detail]) -> Outcome:
    assert job.outcome is not None
    result = job.outcome.result if verdict == job.outcome.verdict else b""
    return job.outcome._replace(verdict=verdict, result=result, detail=detail)
