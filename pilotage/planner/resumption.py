"""Finishes the jobs that a script recorded, without the script."""

from typing import Any

from pilotage.connection.session import Event, Session
from pilotage.planner.request import Request
from pilotage.planner.tally import Tally
from pilotage.wire import messages as m


class Resumption:
    """Used as a pipeline's `Driver` is."""

    busy = False

    def __init__(self, session: Session, request: Request, record: dict[str, Any]) -> None:
        self.tally = Tally()
        self._session, self._request = session, request
        self._is_first = record["first"]  # A planner that takes over must not repeat the retries.
        self._remaining: int | None = None

    @property
    def over(self) -> bool:
        return self._remaining is not None and self._remaining <= 0

    def start(self) -> None:
        again = list(map(int, self._request.again)) if self._is_first else []
        self._session.resume(self._request.retry and self._is_first, again)

    def hear(self, event: Event) -> None:
        match event:
            case m.Resumed(count):
                self._remaining = count
                self.tally.expected[""] = self.tally.ends.total() + count
            case m.Started(jobs):
                self.tally.running.update(jobs)
            case m.Finished(jobs, states, _, _, details):
                self._remaining = (self._remaining or 0) - len(jobs)
                for job, state, detail in zip(jobs, states, details, strict=True):
                    self.tally.count(job, state, detail or m.Detail())

    def advance(self) -> None:
        """The dispatcher knows every job, so there is nothing to submit."""
