"""Brings jobs their files, and takes their results away, on a node that shares none.

`Files` belongs to the worker's loop and never blocks it. Threads do the slow work, and what they
have to say comes out of `poll`.
"""

import contextlib
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Optional, Union

from pilotage.base.threads import Threads
from pilotage.patterns import sandbox
from pilotage.patterns.sandbox import Refused
from pilotage.rundir.blobs import BlobStore, digest_of
from pilotage.wire import messages as m
from pilotage.worker.staging import scratch
from pilotage.worker.staging.cache import Cache, remove_tree
from pilotage.worker.staging.scratch import OutgoingFile
from pilotage.worker.staging.transfer import Abandoned, Router, Transfer, Unavailable, uploads

_THREADS = 4  # For each direction, so that results never wait behind inputs.
# Seconds before each try. A new dispatcher knows no input until it is asked for a manifest, and
# a file may change while it travels.
_TRIES = (0.0, 0.0, 0.2, 1.0, 3.0)


class Place(NamedTuple):
    """Where a job runs."""

    directory: str
    modules: str  # Goes first on sys.path, unless it is "".
    outgoing: str  # For the blobs of its result. The folder may not exist yet.
    inputs: str = ""  # A digest of the files that were copied there.


class Staged(NamedTuple):
    """A job may start or, without a place, is to be reported with this verdict."""

    job: int
    fence: int
    place: Optional[Place]
    verdict: str
    detail: Optional[m.Detail]


class Collected(NamedTuple):
    """A result may be sent, with this verdict and detail."""

    job: int
    fence: int
    verdict: str
    detail: Optional[m.Detail]


Event = Union[m.Message, Staged, Collected]


class _Lease:
    """The files of one lease. While it is `busy`, only a thread may change it."""

    def __init__(self, job: int, fence: int, folder: str, outputs: list[str]) -> None:
        self.job, self.fence = job, fence
        self.directory = folder  # Made only for a job that needs its own.
        self.outgoing = folder + ".result"
        self.outputs = outputs
        self.reads = False  # Whether it has inputs, or a command that names scripts.
        self.digest = ""  # Of its inputs.
        self.made = False
        self.busy = False
        self.released = False
        self.again = False  # The connection changed while it was uploading.
        self.transfer: Optional[Transfer] = None
        self.exchange: Optional[Transfer] = None  # For its children, while it runs.
        self.pins: list[str] = []
        self.inputs: dict[str, scratch.Stamp] = {}
        self.ended: Optional[Collected] = None
        self.packed: Optional[tuple[Collected, list[OutgoingFile]]] = None


class Files:
    def __init__(
        self, wake: Callable[[], None], parent: Optional[str] = None, limit: Optional[int] = None
    ) -> None:
        """Threads call `wake` when `poll` has something."""
        self._cache = Cache(parent or tempfile.gettempdir(), limit)
        self.blobs = self._cache.own.folder
        self._common = os.path.join(self._cache.folder, "work")
        os.mkdir(self._common)
        self._leases: dict[tuple[int, int], _Lease] = {}
        self._modules: dict[str, str] = {}  # Folders, by context.
        self._events: deque[tuple[Optional[_Lease], Optional[Event]]] = deque()
        self._exchanged: deque[Callable[[], None]] = deque()
        self._wake = wake
        self._router = Router(partial(self._post, None))
        self._inward, self._outward, self._cleaner = (
            Threads(_THREADS),
            Threads(_THREADS),
            Threads(1),
        )
        self._cleaner.run(self._sweep)

    def poll(self) -> list[Event]:
        """`Staged` and `Collected` events, and messages for the dispatcher that may be dropped."""
        while self._exchanged:
            self._exchanged.popleft()()
        events = []
        while self._events:
            lease, event = self._events.popleft()
            if lease is not None:
                lease.busy = False
                if lease.released:
                    self._clear(lease)
                    continue
                if lease.again:
                    self._upload(lease)
                    continue
            if event is not None:
                events.append(event)
        return events

    def handle(self, message: m.Message) -> None:
        """Takes a `Manifest`, `Chunk` or `Uploaded`."""
        self._router.route(message)

    def stage(
        self,
        job: int,
        fence: int,
        context: m.Context,
        spec: m.Spec,
        extra: Optional[m.Extra],
        needs_blobs: Iterable[str] = (),
    ) -> Optional[Place]:
        """The job's place if it is ready now. Otherwise a `Staged` follows."""
        extra = extra or {}
        self.release(job, fence)
        folder = f"{self._cache.folder}/job-{job}-{os.urandom(4).hex()}"
        lease = self._leases[job, fence] = _Lease(job, fence, folder, extra.get("outputs", []))
        blobs = [*context.blobs, *spec.blobs, *extra.get("blobs", ()), *needs_blobs]
        inputs = extra.get("inputs", [])
        lease.reads = bool(inputs or extra.get("scripts"))
        home = context.id if context.home and not spec.shell else ""
        own = bool(spec.shell or inputs or lease.outputs)
        if not lease.reads and not lease.outputs and (not home or home in self._modules):
            with contextlib.suppress(OSError, ValueError):  # The slow way reports these.
                while blobs and self._cache.pin(blobs[-1]):
                    lease.pins.append(blobs.pop())
                if not blobs:
                    return self._place(lease, home, own)
        self._start(self._inward, lease, partial(self._stage_in, lease, blobs, inputs, home, own))
        return None

    def collect(self, job: int, fence: int, verdict: str, detail: Optional[m.Detail]) -> bool:
        """Whether the result of this ended attempt has to wait for a `Collected`."""
        lease = self._leases.get((job, fence))
        if lease is None or lease.busy:
            return False
        if not (verdict == m.DONE and lease.outputs) and not (detail and detail.get("blobs")):
            return False
        lease.ended = Collected(job, fence, verdict, detail)
        self._upload(lease)
        return True

    def exchange(
        self,
        job: int,
        fence: int,
        upload: list[str],
        fetch: list[str],
        then: Callable[[bool], None],
    ) -> None:
        """Move blobs for a running job's children. `poll` tells `then` whether that worked."""
        lease = self._leases[job, fence]
        transfer = lease.exchange = Transfer(self._router, self._cache)
        store = BlobStore(lease.outgoing)
        pins: list[str] = []

        def finish(moved: bool) -> None:
            if lease.released or lease.busy:
                self._cache.unpin(pins)
            else:
                lease.pins += pins
            then(moved)

        def task() -> None:
            moved = False
            with contextlib.suppress(Abandoned, Unavailable, OSError):
                for digest in filter(store.has, upload):  # It was given the others.
                    transfer.upload(digest, store.path(digest))
                for digest in fetch:
                    transfer.fetch(digest)
                    pins.append(digest)
                moved = True
            self._exchanged.append(partial(finish, moved))
            self._wake()

        (self._outward if upload else self._inward).run(task)

    def connected(self) -> list[tuple[int, int]]:
        """Resume on a new connection. The results named must wait for their next `Collected`."""
        self._router.restart()
        held = [lease for lease in self._leases.values() if lease.ended is not None]
        for lease in held:
            if lease.busy:
                lease.again = True
            else:
                self._upload(lease)
        return [(lease.job, lease.fence) for lease in held]

    def release(self, job: int, fence: int) -> None:
        """The lease is over, so its transfers stop and its files go."""
        lease = self._leases.pop((job, fence), None)
        if lease is None:
            return
        lease.released = True
        if lease.exchange is not None:
            lease.exchange.abandon()
        if lease.busy and lease.transfer is not None:
            lease.transfer.abandon()
        else:
            self._clear(lease)

    def orphaned(
        self, job: int, fence: int
    ) -> Optional[tuple[str, Optional[m.Detail], Iterator[m.Upload]]]:
        """A collected result and its uploads, for a spool. Blocks while outputs are hashed."""
        lease = self._leases.get((job, fence))
        if lease is None or lease.ended is None:
            return None
        result, outgoing = lease.packed or self._pack(lease)
        frames = (frame for file in outgoing for frame in uploads(*file))
        return result.verdict, result.detail, frames

    def close(self) -> None:
        for lease in self._leases.values():
            if lease.transfer is not None:
                lease.transfer.abandon()
        for threads in (self._inward, self._outward, self._cleaner):
            threads.close()
        self._cache.close()

    def _start(self, threads: Threads, lease: _Lease, work: Callable[[Transfer], Event]) -> None:
        transfer = lease.transfer = Transfer(self._router, self._cache)
        lease.busy = True

        def task() -> None:
            event = None
            with contextlib.suppress(Abandoned):
                transfer.pause()
                event = work(transfer)
            self._post(lease, event)

        threads.run(task)

    def _upload(self, lease: _Lease) -> None:
        lease.again = False
        self._start(self._outward, lease, partial(self._stage_out, lease))

    def _place(self, lease: _Lease, home: str, own: bool) -> Place:
        if own:
            lease.made = True
            os.makedirs(lease.directory, exist_ok=True)
        directory = lease.directory if own else self._common
        return Place(directory, self._modules.get(home, ""), lease.outgoing, lease.digest)

    def _clear(self, lease: _Lease) -> None:
        if lease.made:
            with contextlib.suppress(OSError):
                os.rmdir(lease.directory)
                lease.made = False
        if lease.made or lease.ended is not None or os.path.exists(lease.outgoing):
            self._cleaner.run(partial(self._remove, lease))
        elif lease.pins and self._cache.unpin(lease.pins):
            self._cleaner.run(self._cache.trim)

    # What follows runs in threads.

    def _post(self, finished: Optional[_Lease], event: Optional[Event]) -> None:
        self._events.append((finished, event))
        self._wake()

    def _sweep(self) -> None:
        with contextlib.suppress(OSError):
            self._cache.sweep()
        self._cache.trim()

    def _remove(self, lease: _Lease) -> None:
        # A result is kept in the cache, since the job that takes it may well run here.
        with contextlib.suppress(OSError, ValueError):
            for digest in os.listdir(lease.outgoing):
                self._cache.add(digest, os.path.join(lease.outgoing, digest))
                lease.pins.append(digest)
        if self._cache.unpin(lease.pins):
            self._cache.trim()
        remove_tree(lease.outgoing)
        remove_tree(lease.directory)

    def _stage_in(
        self,
        lease: _Lease,
        blobs: list[str],
        inputs: list[str],
        home: str,
        own: bool,
        transfer: Transfer,
    ) -> Staged:
        def refuse(verdict: str, cause: str, summary: str) -> Staged:
            detail = m.Detail(cause=cause, summary=summary)
            return Staged(lease.job, lease.fence, None, verdict, detail)

        cause, summary = scratch.check(inputs, lease.outputs)
        if cause:
            return refuse(m.FAILED, cause, summary)
        for path in scratch.absent(inputs):
            return refuse(
                m.NODE_FAULT,
                "inputs",
                f"inputs: the node has no {path!r}, and an absolute path is not copied to it: "
                "name the file relative to the job's directory",
            )
        try:
            self._place(lease, home, own)
            for delay in _TRIES:
                transfer.pause(delay)
                with contextlib.suppress(Unavailable):
                    self._bring(lease, transfer, blobs, lease.reads, home)
                    scratch.make_parents(lease.directory, lease.outputs)
                    return Staged(lease.job, lease.fence, self._place(lease, home, own), "", None)
        except (Refused, ValueError) as error:
            return refuse(m.FAILED, "inputs", f"inputs: {error}")
        except OSError as error:
            summary = f"cannot store the job's files under the node's $TMPDIR: {error.strerror}"
            return refuse(m.NODE_FAULT, "directory", summary)
        summary = "an input keeps changing, or a blob of the run is missing or cannot be read"
        return refuse(m.TEMPFAIL, "inputs", summary)

    def _bring(
        self, lease: _Lease, transfer: Transfer, blobs: list[str], inputs: bool, home: str
    ) -> None:
        while blobs:
            transfer.fetch(blobs[-1])
            lease.pins.append(blobs.pop())
        if not inputs and (not home or home in self._modules):
            return
        manifest = transfer.manifest(lease.job, lease.fence)
        if manifest.error:
            raise Refused(manifest.error)
        if home and home not in self._modules:
            folder = tempfile.mkdtemp(prefix="modules-", dir=self._cache.folder)
            try:
                self._copy(transfer, manifest.modules, folder)
                self._modules.setdefault(home, folder)
            finally:
                if self._modules.get(home) != folder:
                    remove_tree(folder)
        if inputs:
            remove_tree(lease.directory)  # An earlier try may have left part of another manifest.
            os.mkdir(lease.directory)
            lease.digest = digest_of([ascii(manifest.files).encode()])
            lease.inputs = self._copy(transfer, manifest.files, lease.directory)

    def _copy(
        self, transfer: Transfer, rows: list[list[Any]], root: str
    ) -> dict[str, scratch.Stamp]:
        stamps = {}
        for path, digest, size, mode in rows:
            transfer.pause()
            if digest == sandbox.FOLDER:
                os.makedirs(sandbox.resolve(root, path), exist_ok=True)
                continue
            transfer.fetch(digest)
            try:
                self._cache.make_room(size)
                target = scratch.place(root, path, self._cache.own.path(digest), mode)
                stamps[path] = scratch.stamp(target)
            finally:
                if self._cache.unpin([digest]):
                    self._cache.trim()
        return stamps

    def _pack(self, lease: _Lease) -> tuple[Collected, list[OutgoingFile]]:
        result = lease.ended
        assert result is not None
        detail = (result.detail or m.Detail()).copy()
        store = BlobStore(lease.outgoing)
        # A blob that the job did not write is one that it was given, so the run has it.
        outgoing = [OutgoingFile(d, store.path(d)) for d in detail.get("blobs", ()) if store.has(d)]
        if result.verdict == m.DONE and lease.outputs:
            try:
                rows, files = scratch.gather(lease.directory, lease.outputs, lease.inputs)
            except (Refused, OSError) as error:
                why = str(error).replace(lease.directory + "/", "")
                detail.update({"cause": "outputs", "summary": f"outputs: {why}"})
                return result._replace(verdict=m.FAILED, detail=detail), outgoing
            detail["files"] = rows
            detail["outputs"] = [path for path, name, _ in rows if name != sandbox.FOLDER]
            outgoing += files
        return result._replace(detail=detail), outgoing

    def _stage_out(self, lease: _Lease, transfer: Transfer) -> Collected:
        result, outgoing = lease.packed = lease.packed or self._pack(lease)
        waiting = deque(outgoing)
        for delay in _TRIES:
            transfer.pause(delay)
            with contextlib.suppress(Unavailable, OSError):
                while waiting:
                    transfer.upload(*waiting[0])
                    waiting.popleft()
                return result
        summary = "the job's results could not be stored: is the run directory's disk full?"
        return result._replace(
            verdict=m.TEMPFAIL, detail=m.Detail(cause="storage", summary=summary)
        )
