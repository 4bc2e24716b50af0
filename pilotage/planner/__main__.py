"""The planner's process: `python -m pilotage.planner RUN`. The dispatcher starts and restarts it.

It is a process of its own, so that a slow look at a file never delays a heartbeat. Its standard
input is one line of JSON with what the ledger records about the plan. It ends when that input
closes.
"""

import contextlib
import gc
import json
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from pilotage.base.errors import DataError, PilotageError
from pilotage.connection.session import Event, Session
from pilotage.ledger import directory
from pilotage.pipeline.parse import parse
from pilotage.planner import ending
from pilotage.planner.driver import Driver
from pilotage.planner.request import Request
from pilotage.planner.resumption import Resumption
from pilotage.wire import messages as m

_OUTLOOK_EVERY = 0.25
_PASSES = 8  # More than one is rare. See `planner.temporaries` and `planner.leftovers`.


def _news(events: "queue.SimpleQueue[Event]", wait: float) -> Iterator[Event]:
    with contextlib.suppress(queue.Empty):
        yield events.get(timeout=wait)
        for _ in range(events.qsize()):
            yield events.get_nowait()


def _follow(
    driver: Driver | Resumption, session: Session, events: "queue.SimpleQueue[Event]"
) -> None:
    tally, told, outlook, due = driver.tally, 0, None, 0.0
    driver.start()
    while not driver.over:
        for event in _news(events, 0 if driver.busy else _OUTLOOK_EVERY):
            if isinstance(event, m.Halt):
                raise session.ended_error()
            driver.hear(event)
        driver.advance()
        if time.monotonic() >= due and not driver.over:  # The ending repeats the mistakes.
            due = time.monotonic() + _OUTLOOK_EVERY
            for mistake in tally.mistakes[told:]:
                session.tell(m.Notice(mistake))
            told = len(tally.mistakes)
            if outlook != (outlook := tally.outlook()):
                session.tell(outlook)


def _plan(
    session: Session, events: "queue.SimpleQueue[Event]", record: dict[str, Any]
) -> m.PlanEnded:
    asked = json.loads(record["request"])
    os.environ.clear()
    os.environ.update(asked["environment"])
    request = Request(**{name: asked[name] for name in Request._fields})
    try:
        if not record["pipeline"]:
            resumption = Resumption(session, request, record)
            _follow(resumption, session, events)
            return ending.of_script(resumption.tally, session.query, session.run.layout.root)
        pipeline, driver = parse(**json.loads(record["pipeline"])), None
        for _ in range(_PASSES):
            driver = Driver(pipeline, request, session, record, driver)
            _follow(driver, session, events)
            changed = driver.finish()
            if driver.tally.exit_code or not (
                changed or driver.disturbed_files or driver.to_repeat
            ):
                return ending.of_pipeline(driver.tally, session.query, record["since"])
        label = changed[0].label if changed else "a job"
        raise DataError(
            f"{pipeline.path}: {label} writes other bytes each time that it is run again for one "
            f"of its readers, so its readers disagree. Run once with `--again {label}`."
        )
    except DataError as error:
        return m.PlanEnded(error.exit_code, str(error))
    except OSError as error:
        return m.PlanEnded(DataError.exit_code, f"{error.filename or 'A file'}: {error.strerror}.")


def _end_with_dispatcher() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)


def main(arguments: list[str]) -> int:
    gc.disable()  # It builds one graph of many small objects, and keeps it to its end.
    sys.setswitchinterval(0.0002)  # The session's thread needs a turn for each 16 KB that it reads.
    record = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_dispatcher, daemon=True).start()
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    run = directory.find(arguments[0])
    session = Session(run, events.put, observer=True, values=False, name=record["client"])
    session.start()
    try:
        session.tell(_plan(session, events, record))
    except PilotageError:
        return 0  # The dispatcher has halted the run, or is gone.
    session.ended.wait()  # The dispatcher ends this process once it has recorded the ending.
    return 0


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))  # Freeing a large graph would take seconds.
