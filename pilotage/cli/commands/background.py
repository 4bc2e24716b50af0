"""Leaves a dispatcher, and a pipeline's driver, running after the terminal has gone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pilotage.base.errors import DataError, Tempfail
from pilotage.connection.session import Session, error_for
from pilotage.connection.starter import DispatcherProcess, log_tail
from pilotage.ledger.directory import Run
from pilotage.ledger.errors import storage_error
from pilotage.wire.messages import Halt


def start_dispatcher(run: Run, sites: list[str], *, stay: bool) -> bool:
    """Whether a new one holds the run. If not, another is alive."""
    try:
        contender = DispatcherProcess(run.layout, sites, stay=stay)
    except OSError as error:
        raise storage_error("start a dispatcher for", run.layout.root, error) from error
    contender.answered.wait()
    if contender.answer == "error":
        raise error_for(Halt(contender.exit_code, contender.error))
    if contender.answer == "crashed":
        raise Tempfail(
            f"The dispatcher did not start. The end of {run.layout.log}:\n{log_tail(run.layout)}"
        )
    return contender.answer == "holding"


@contextmanager
def visiting(run: Run, sites: list[str]) -> Iterator[Session]:
    """A short stay as a client, whose sites replace the run's."""
    session = Session(run, lambda event: None, sites=sites, values=False)
    session.start()
    try:
        yield session
        session.query("facts")  # Its answer comes after all that was said is committed.
    except Tempfail as error:
        if session.halt and not os.access(run.layout.root, os.W_OK):  # No waiting mends this.
            advice = "A run needs a directory that you own and can write to."
            raise DataError(f"{session.halt.text}\n{advice}") from error
        raise
    finally:
        session.leave()
