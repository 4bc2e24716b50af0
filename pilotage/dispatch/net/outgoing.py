"""Builds the messages that the core asks for, with the ledger's payloads and in small frames."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import astuple

from pilotage.dispatch.core.instructions import ChildEnds, Grant, Outgoing, Replay
from pilotage.dispatch.net.variables import NamedVariables, without_login
from pilotage.dispatch.tracing.recorder import Recorder
from pilotage.ledger.definitions import Definitions
from pilotage.ledger.store import Ledger
from pilotage.wire import messages as m

# A heartbeat waits for at most one frame, so frames hold about this much.
_BYTES = 2**20
_ROWS = 1024
# Workers remember twice as many definitions as this, so they still have all that we sent.
_SPECS = 1024
_CONTEXTS = 128


def _cuts(sizes: Sequence[int]) -> Iterator[slice]:
    """Slices that each make a frame of a fair size."""
    if len(sizes) <= _ROWS and sum(sizes) <= _BYTES:
        yield slice(None)
        return
    start = total = 0
    for index, size in enumerate(sizes):
        if index > start and (total + size > _BYTES or index - start >= _ROWS):
            yield slice(start, index)
            start, total = index, 0
        total += size
    yield slice(start, None)


def _weights(contents: Sequence[bytes], notes: Sequence[Any]) -> list[int]:
    if not any(notes):
        return list(map(len, contents))
    return [len(content) + len(str(note)) for content, note in zip(contents, notes, strict=True)]


class MessageBuilder:
    def __init__(
        self,
        ledger: Ledger,
        definitions: Definitions,
        recorder: Recorder,
        send: Callable[[str, m.Message], None],
    ) -> None:
        self._ledger, self._definitions, self._send = ledger, definitions, send
        self._sent: dict[str, tuple[set[str], set[str]]] = {}
        self._recorder = recorder
        self._variables = NamedVariables(definitions)
        self._unshared: set[str] = set()

    def greet(self, hello: m.WorkerHello) -> None:
        self.forget(hello.worker)
        if not hello.shared:
            self._unshared.add(hello.worker)

    def forget(self, worker: str) -> None:
        """Definitions are sent anew on every connection."""
        self._sent.pop(worker, None)
        self._unshared.discard(worker)

    def deliver(self, peer: str, outgoing: list[Outgoing]) -> None:
        for message in outgoing:
            if isinstance(message, Grant):
                self._grant(peer, message)
            elif isinstance(message, Replay):
                self._replay(peer, message)
            elif isinstance(message, ChildEnds):
                self._child_ends(peer, message)
            elif isinstance(message, m.Finished):
                self._finished(peer, message)
            else:
                self._send(peer, message)

    def _finished(self, client: str, news: m.Finished) -> None:
        for cut in _cuts(_weights(news.results, news.details)):
            self._send(client, m.Finished._make(column[cut] for column in news))

    def _replay(self, client: str, replay: Replay) -> None:
        outcomes = self._ledger.outcomes(replay.jobs)
        _, attempts, *_, details, results = map(list, zip(*map(astuple, outcomes), strict=True))
        self._finished(client, m.Finished(replay.jobs, replay.states, attempts, results, details))

    def _child_ends(self, worker: str, ends: ChildEnds) -> None:
        for lease, group in groupby(zip(*ends, strict=True), lambda row: row[:2]):
            *_, keys, jobs, states = map(list, zip(*group, strict=True))
            over = [job for job, end in zip(jobs, states, strict=True) if end != m.NOT_CANCELLED]
            found = {outcome.job: outcome for outcome in self._ledger.outcomes(over)}
            results = [found[job].result if job in found else b"" for job in jobs]
            details = [found[job].detail if job in found else None for job in jobs]
            for cut in _cuts(_weights(results, details)):
                columns = keys[cut], states[cut], results[cut], details[cut]
                self._send(worker, m.ChildrenEnded(lease[0], lease[1], *columns))

    def _grant(self, worker: str, grant: Grant) -> None:
        stored = self._ledger.payloads(grant.jobs)
        payloads, extras = [row[0] for row in stored], [row[1] for row in stored]
        if any(grant.additions) or any(extras):
            extras = [
                self._complete(worker, grant, at, {**(extra or {}), **(added or {})})
                for at, (extra, added) in enumerate(zip(extras, grant.additions, strict=True))
            ]
        if worker in self._unshared:
            extras = self._variables.add(grant.specs, payloads, extras)
        lease = m.Lease(grant.jobs, grant.fences, grant.attempts, grant.specs, payloads, extras)
        for cut in _cuts(_weights(payloads, extras)):
            part = m.Lease._make(column[cut] for column in lease)
            self._define(worker, set(part.specs))
            self._send(worker, part)

    def _complete(self, worker: str, grant: Grant, at: int, extra: m.Extra) -> m.Extra | None:
        """Send the results that the job takes, and return what else the worker must know."""
        job, fence, spec = grant.jobs[at], grant.fences[at], self._definitions[grant.specs[at]]
        if self._recorder.is_traced(spec, extra):
            self._recorder.lease(job, grant.attempts[at], spec, extra, worker not in self._unshared)
        for kind in ("after", "uses", "reads", "waits", "stamp", "parts"):
            extra.pop(kind, None)  # type: ignore[misc]
        if "consumes" in extra:
            extra["consumes"] = []
        keys = [bytes.fromhex(key) for key in extra.pop("needs", ())]
        for start in range(0, len(keys), _ROWS):
            part = keys[start : start + _ROWS]
            ids = self._ledger.ids(part)
            # A dependency may have been run again since, and have failed.
            successes = self._ledger.successes(list(ids.values()))
            outcomes = [successes[ids[key]] for key in part]
            for cut in _cuts([len(outcome.result) for outcome in outcomes]):
                results = [outcome.result for outcome in outcomes[cut]]
                blobs = [blob for o in outcomes[cut] for blob in (o.detail or {}).get("blobs", ())]
                self._send(worker, m.Needs(job, fence, results, blobs))
        return extra or None

    def _define(self, worker: str, needed: set[str]) -> None:
        specs, contexts = self._sent.setdefault(worker, (set(), set()))
        if needed <= specs:
            return
        if len(specs) >= _SPECS or len(contexts) >= _CONTEXTS:
            specs.clear()
            contexts.clear()
        for name in sorted(needed - specs):
            spec = self._definitions.spec(name)
            if spec.context not in contexts:
                contexts.add(spec.context)
                context = self._definitions.context_of(name)
                self._send(worker, without_login(context) if worker in self._unshared else context)
            specs.add(name)
            self._send(worker, spec)
