"""Passes on what workers send, whether on a connection or through a spool.

A result whose outputs have to be put in place waits here until they are copied, and so does
whatever would end its lease.
"""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from pilotage.base.loop import Loop
from pilotage.dispatch.core import events, workers
from pilotage.dispatch.core.instructions import ReadSpool
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.effects.outputs import Drafts
from pilotage.dispatch.effects.transfers import Transfers
from pilotage.dispatch.tracing import unshared
from pilotage.dispatch.turn import TurnRunner
from pilotage.rundir import ticket
from pilotage.rundir.layout import Layout
from pilotage.traces.attempt import Attempt
from pilotage.wire import messages as m
from pilotage.wire.frames import Decoder, FrameError

_OVERLAP = 4096  # The bytes that two reads of a spool share.


class Reports:
    def __init__(self, layout: Layout, runner: TurnRunner, loop: Loop) -> None:
        self._layout, self._runner, self._loop = layout, runner, loop
        self._transfers = Transfers(layout, loop.in_background)
        self._copying: set[tuple[int, int]] = set()
        self._copies: Counter[str] = Counter()
        self._held: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self._read_to: dict[str, tuple[int, bytes, Decoder]] = {}

    def receive(self, worker: str, message: m.Message, reply: Callable[[m.Message], None]) -> None:
        if isinstance(message, m.Stage):
            self._stage(worker, message, reply)
        elif isinstance(message, m.Fetch):
            self._transfers.fetch(message, reply)
        elif isinstance(message, m.Upload):
            self._transfers.upload(worker, message, reply)
        else:
            self._report(worker, message)

    def _report(self, worker: str, message: m.Message) -> None:
        if isinstance(message, m.Results) and self._has_unshared_files(message):
            for row in zip(*message, strict=True):
                self._deliver(worker, m.Results._make([value] for value in row))
        elif isinstance(message, m.Goodbye | m.Obituary):
            dead = message.worker if isinstance(message, m.Obituary) else worker
            self._after_copies(dead, partial(self._runner.from_worker, worker, message))
        else:
            self._runner.from_worker(worker, message)

    def _has_unshared_files(self, results: m.Results) -> bool:
        begun = self._runner.recorder.begun
        if begun and any("unshared" in begun.get(job, ()) for job in results.jobs):
            return True
        return any(detail and detail.get("files") for detail in results.details)

    def _after_copies(self, worker: str, call: Callable[[], None]) -> None:
        if self._copies[worker]:
            self._held[worker].append(call)
        else:
            call()

    def _files(self, job: Job) -> tuple[m.Extra, str, Attempt]:
        runner = self._runner
        [(_, stored)] = runner.ledger.payloads([job.id])
        extra = stored or m.Extra()
        if job.id in runner.recorder.begun:
            runner.recorder.complete(job.id, job.attempt, job.spec, extra)
        directory = runner.definitions.context_of(job.spec.id).directory
        return extra, directory, Attempt(directory, self._layout.root, job.id, job.attempt, extra)

    def _begin(
        self, worker: str, lease: tuple[int, int], job: Job, then: Callable[[str], None]
    ) -> None:
        """Give the attempt its clean start, once. `then` is told what went wrong, or ""."""
        recorder = self._runner.recorder
        begun = recorder.begun.get(job.id, {})
        if "unshared" not in begun or "staged" in begun:
            then("")
            return

        def began(observed: m.Observed | str) -> None:
            is_current = workers.would_accept(self._runner.core.state, worker, *lease)
            if is_current and not isinstance(observed, str) and "staged" not in begun:
                recorder.note_staged(job.id, observed)
            then(observed if isinstance(observed, str) else "")

        self._runner.check_hold()
        self._loop.in_background(partial(unshared.begin, self._files(job)[2]), began)

    def _stage(self, worker: str, stage: m.Stage, reply: Callable[[m.Message], None]) -> None:
        runner = self._runner
        job = workers.would_accept(runner.core.state, worker, stage.job, stage.fence)
        if job is None:  # A `Kill` is on its way.
            return

        def send(error: str) -> None:
            if error:
                reply(m.Manifest(stage.job, stage.fence, [], [], error))
                return
            [(_, extra)] = runner.ledger.payloads([job.id])
            context = runner.definitions.context_of(job.spec.id)
            self._transfers.stage(stage, context, job.spec, extra, reply)

        self._begin(worker, (stage.job, stage.fence), job, send)

    def _deliver(self, worker: str, result: m.Results) -> None:
        runner, detail, lease = self._runner, result.details[0], (result.jobs[0], result.fences[0])
        if lease in self._copying:
            return
        job = workers.would_accept(runner.core.state, worker, *lease)
        if job and result.verdicts == [m.DONE] and self._has_unshared_files(result):
            self._copying.add(lease)
            self._copies[worker] += 1
            self._begin(worker, lease, job, partial(self._prepare, worker, result, job))
            return
        if detail and detail.get("files"):
            self._transfers.drop(detail)
        runner.from_worker(worker, result)

    def _prepare(self, worker: str, result: m.Results, job: Job, error: str) -> None:
        if error:
            self._delivered(worker, _failed(result, m.FAILED, "outputs", error))
            return
        extra, directory, attempt = self._files(job)
        staged = self._runner.recorder.begun.get(job.id, {}).get("staged")
        detail = result.details[0] or m.Detail()

        def prepare() -> Drafts:
            drafts = self._transfers.prepare(directory, extra, detail)
            if staged and drafts.is_sound:
                unshared.expect(attempt, detail.get("files", []), staged)
            return drafts

        self._loop.in_background(
            prepare, partial(self._install, worker, result, staged and attempt)
        )

    def _install(
        self, worker: str, result: m.Results, attempt: Attempt | None, drafts: Drafts
    ) -> None:
        runner = self._runner
        if workers.would_accept(runner.core.state, worker, result.jobs[0], result.fences[0]):
            runner.check_hold()
            if error := drafts.install():
                verdict, cause = (m.TEMPFAIL, "storage") if drafts.full else (m.FAILED, "outputs")
                result = _failed(result, verdict, cause, error)
            elif attempt:
                work = partial(unshared.finish, attempt, result)
                self._loop.in_background(work, partial(self._delivered, worker))
                return
        else:
            drafts.discard()
        self._delivered(worker, result)

    def _delivered(self, worker: str, result: m.Results) -> None:
        self._copying.remove((result.jobs[0], result.fences[0]))
        self._copies[worker] -= 1
        self._runner.from_worker(worker, result)
        if not self._copies[worker]:
            for call in self._held.pop(worker, ()):
                call()

    def read_spool(self, effect: ReadSpool) -> None:
        self._loop.in_background(partial(self._read, effect), partial(self._replay, effect.worker))

    def _read(self, effect: ReadSpool) -> list[m.Message]:
        folders = [self._layout.spool]
        if effect.allocation is not None:
            folder = os.path.join(self._layout.allocations, str(effect.allocation))
            folders.append(os.path.join(folder, ticket.SPOOL))
        messages: list[m.Message] = []
        for folder in folders:
            # A frame that a crash tore is no report, and the job runs again.
            with contextlib.suppress(OSError, FrameError):
                self._read_on(os.path.join(folder, effect.worker), effect.worker, messages)
        return messages

    def _read_on(self, path: str, worker: str, messages: list[m.Message]) -> None:
        offset, last, decoder = self._read_to.get(path) or (0, b"", Decoder())
        with open(path, "rb") as spool:
            spool.seek(offset - len(last))
            # A worker takes back a write that fails. Reading a report twice does no harm.
            if spool.read(len(last)) != last:
                spool.seek(0)
                decoder = Decoder()
            while data := spool.read(2**20):
                self._read_to[path] = spool.tell(), data[-_OVERLAP:], decoder
                decoder.feed(data)
                for message in iter(decoder.pop, None):
                    if not isinstance(message, m.Upload):
                        messages.append(message)
                    elif not self._transfers.absorb(worker, message):
                        del self._read_to[path]  # The results that follow need it.
                        return

    def _replay(self, worker: str, messages: list[m.Message]) -> None:
        for message in messages:
            self._report(worker, message)
        self._after_copies(worker, partial(self._runner.core.handle, events.SpoolRead(worker)))


def _failed(result: m.Results, verdict: str, cause: str, summary: str) -> m.Results:
    detail = m.Detail(cause=cause, summary=summary)
    return result._replace(verdicts=[verdict], results=[b""], details=[detail])
