"""Reaches a run's dispatcher in order to cancel or stop, without joining its work."""

from collections.abc import Iterator
from contextlib import contextmanager

from pilotage.cli.background import start_dispatcher
from pilotage.client.session import Session
from pilotage.ledger.directory import Run
from pilotage.wire.errors import Tempfail

_TRIES = 3  # A dispatcher that was alive a moment ago may be closing.


@contextmanager
def observing(run: Run) -> Iterator[Session]:
    """Starts a dispatcher only if none answers. Such a one ends when the observer leaves."""
    session = _connect(run)
    try:
        yield session
    finally:
        session.leave()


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
