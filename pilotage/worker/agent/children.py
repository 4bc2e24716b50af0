"""What a running job has asked about its children, kept to be said again. No I/O.

A connection may lose any of it, and a new dispatcher knows only which jobs the children are.
"""

import hashlib
from collections.abc import Iterator
from typing import Any, Optional

from pilotage.wire import messages as m
from pilotage.wire.frames import encode

_BYTES = 2**20  # Small frames let heartbeats pass between them.
_Child = tuple[m.Spec, bytes, Optional[m.Extra]]


class Children:
    def __init__(self, lease: tuple[int, int], parent: m.Spec) -> None:
        self._lease = lease
        self._parent = parent
        self._functions: list[bytes] = []
        self._specs: dict[Any, m.Spec] = {}
        self._unfinished: dict[bytes, _Child] = {}  # In the order of their submission.
        self._awaited: set[bytes] = set()
        self._cancelling: set[bytes] = set()
        self._unsent: list[bytes] = []
        self._requests: list[m.Message] = []
        self._defined: set[str] = set()

    @property
    def awaited(self) -> bool:
        return bool(self._awaited)

    def spec(
        self, step: str, number: int, new: bytes, blobs: list[str], fields: dict[str, Any]
    ) -> m.Spec:
        """A child's spec. The job process sends each function once, and then only its number."""
        if new:
            self._functions.append(new)
        name, parent = (step, number, *sorted(fields.items())), self._parent
        if name not in self._specs:
            inherited = {"named": parent.named, "modules": parent.modules, "site": parent.site}
            # Deeper jobs go first, which keeps few parents waiting, each with a process. It also
            # lets a child have a new allocation before its repeated parent uses up the time.
            chosen: Any = {**inherited, **fields}
            chosen["priority"] = parent.priority + 1 + fields.get("priority", 0)
            function, blobs = self._functions[number], [*blobs, *parent.modules]
            spec = m.Spec("", parent.context, step, False, function, blobs, **chosen)
            digest = hashlib.blake2b(encode(spec), digest_size=8).hexdigest()
            self._specs[name] = spec._replace(id=digest)
        return self._specs[name]

    def submit(self, key: bytes, spec: m.Spec, payload: bytes, extra: Optional[m.Extra]) -> None:
        self._unfinished[key] = spec, payload, extra
        self._unsent.append(key)

    def wait(self, keys: list[bytes]) -> None:
        self._awaited = self._unfinished.keys() & keys
        if self._awaited:
            self._requests.append(m.AwaitChildren(*self._lease, sorted(self._awaited)))

    def cancel(self, key: bytes) -> None:
        if key in self._unfinished:
            self._cancelling.add(key)
            self._requests.append(m.CancelChildren(*self._lease, [key]))

    def ended(self, message: m.ChildrenEnded) -> list[tuple[Any, ...]]:
        """The rows of the message that are news to the job."""
        rows = [row for row in zip(*message[2:]) if row[0] in self._unfinished]
        for key, state, *_ in rows:
            self._cancelling.discard(key)
            if state != m.NOT_CANCELLED:
                self._unfinished.pop(key, None)
                self._awaited.discard(key)
        return rows

    def say_again(self) -> None:
        self._defined, self._unsent, self._requests = set(), list(self._unfinished), []
        for key in sorted(self._cancelling):
            self.cancel(key)
        self.wait(list(self._awaited))

    def drain(self) -> Iterator[m.Message]:
        unsent, requests, self._unsent, self._requests = self._unsent, self._requests, [], []
        rows: list[tuple[Any, ...]] = []
        size = 0
        for key in filter(self._unfinished.__contains__, unsent):
            spec, payload, extra = self._unfinished[key]
            if spec.id not in self._defined:
                self._defined.add(spec.id)
                yield spec
            rows.append((key, spec.id, payload, extra))
            size += len(payload) + len(str(extra)) + 64
            if size > _BYTES:
                yield m.SubmitChildren._make([*self._lease, *map(list, zip(*rows))])
                rows, size = [], 0
        if rows:
            yield m.SubmitChildren._make([*self._lease, *map(list, zip(*rows))])
        yield from requests
