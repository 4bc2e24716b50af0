"""The future of a job that another job submitted."""

import concurrent.futures
from typing import Any, Optional, Protocol

from pilotage.base.errors import DependencyError, JobError, SetupError
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore
from pilotage.wire import messages as m

_KINDS = {"dependency": DependencyError, "setup": SetupError}


class Parent(Protocol):
    def lend_until(self, key: bytes) -> None: ...

    def ask_to_cancel(self, key: bytes) -> None: ...


class ChildTraceback(Exception):
    """The cause of a child's exception: where it was raised."""


class ChildFuture(concurrent.futures.Future[Any], values.Dependency):
    """It can be an argument of a later child, or the result of its parent."""

    def __init__(self, parent: Parent, key: bytes, step: str) -> None:
        super().__init__()
        self._parent = parent
        self._key = key
        self._step = step

    def done(self) -> bool:
        """A job that asks may be waiting in a loop, which must not keep the child from a core."""
        if not super().done():
            self._parent.lend_until(self._key)
        return super().done()

    def result(self, timeout: Optional[float] = None) -> Any:
        self.done()
        return super().result(timeout)

    def exception(self, timeout: Optional[float] = None) -> Optional[BaseException]:
        self.done()
        return super().exception(timeout)

    def cancel(self) -> bool:
        """True only if the job never started, and never will."""
        if not super().done():
            self._parent.ask_to_cancel(self._key)
        return self.cancelled()

    def _end(self, state: str, packed: bytes, detail: m.Detail, store: BlobStore) -> None:
        cause = detail.get("cause", "")
        if state == m.CANCELLED and cause == "cancel":
            super().cancel()
            self.set_running_or_notify_cancel()
            return
        try:
            value = values.unpack(packed, store) if state != m.CANCELLED else None
        except Exception as error:
            self.set_exception(JobError(f"{self._step} ended, but cannot be unpickled: {error!r}"))
            return
        if state == m.DONE:
            self.set_result(value)
            return
        if not isinstance(value, BaseException) or cause in _KINDS:
            summary = detail.get("summary", "no reason was given")
            value = _KINDS.get(cause, JobError)(f"The child job {self._step} failed: {summary}")
        if text := detail.get("traceback"):
            value.__cause__ = ChildTraceback(f'\n"""\n{text.rstrip()}\n"""')
        self.set_exception(value)
