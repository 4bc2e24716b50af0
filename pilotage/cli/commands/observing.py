"""Reaches a run's dispatcher in order to cancel or stop, without joining its work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pilotage.base.errors import Tempfail
from pilotage.cli.commands.background import start_dispatcher
from pilotage.connection.session import Session
from pilotage.ledger.directory import Run
from pilotage.wire.messages import Left

_TRIES = 3  # A dispatcher that was alive a moment ago may be closing.
_KILLED_WITHIN = 20.0  # A node that is cut off never reports, and must not hold us up.


@contextmanager
def observing(run: Run) -> Iterator[Session]:
    """A session with the run's dispatcher. If none answers, one is started for this session."""
    session = _connect(run)
    try:
        yield session
    finally:
        session.leave()


def end_cancelled_run(session: Session) -> Left | None:
    """End the dispatcher of a cancelled run, once its clients have heard of their jobs' end.

    If it ended sooner, they would take that for a tempfail, and some would restart the run.
    """
    deadline = time.monotonic() + _KILLED_WITHIN
    with suppress(Tempfail):  # It closed by itself, as its last client left.
        while time.monotonic() < deadline:
            jobs = session.query("status")["jobs"]
            if not (jobs["waiting"] or jobs["running"]):
                break
            time.sleep(0.1)
            session.cancel(everything=True, force=True)  # A driver may have submitted more.
    return session.leave(dismiss=True)


def _connect(run: Run) -> Session:
    tries = _TRIES
    while True:
        session = Session(run, lambda event: None, observer=True, values=False)
        session.start()
        try:
            session.query("facts")
            return session
        except Tempfail:
            session.close()
            if not tries:
                raise
        tries -= 1
        start_dispatcher(run, [], stay=False)
