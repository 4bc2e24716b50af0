"""Stays with a run until its work ends, and says how it ended."""

import contextlib
import os
import queue
import signal
import time
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from pilotage import site
from pilotage.base.errors import DataError, PilotageError, Tempfail
from pilotage.cli.commands import BEGAN, recorded
from pilotage.cli.display import progress
from pilotage.cli.display.terminal import command, tell
from pilotage.connection.session import Event, Session, error_for
from pilotage.inspection import reasons as explain
from pilotage.ledger.directory import Run
from pilotage.pipeline import source
from pilotage.pipeline.plan import Planner
from pilotage.planner.driver import Driver
from pilotage.planner.resumption import Resumption
from pilotage.planner.tally import Tally
from pilotage.wire import messages as m

_FIRST_EXPLANATION = 10.0  # Seconds without a running job before saying why.


class Work(NamedTuple):
    run: Run
    sites: list[str]  # From `site.encode`.
    planner: Planner | None  # None for the run of a script.
    retry: bool


class Interrupted(SystemExit):
    """SIGINT or SIGTERM. Uncaught, it ends the command with the shell's status for that signal."""


def catch_signals() -> None:
    def interrupt(number: int, frame: FrameType | None) -> None:
        raise Interrupted(128 + number)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)


def attend(work: Work, *, last: bool = True) -> int:
    """The exit code. `last` is false when the caller answers a tempfail by trying again."""
    check_owner(work)
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    session = Session(work.run, events.put, sites=work.sites, values=False)
    driver = (
        Driver(work.planner, session, retry=work.retry, began=BEGAN)
        if work.planner
        else Resumption(session, failed=work.retry)
    )
    root = work.run.layout.root
    session.start()
    try:
        with contextlib.closing(progress.display()) as display:
            _follow(driver, session, events, display)
        if isinstance(driver, Driver):
            if driver.tally.unfinished_steps() and driver.is_outdated():
                raise Tempfail(
                    "A later `run` has taken over, with a newer version of the pipeline."
                )
            code, lines = driver.tally.exit_code, _ending(driver.tally, session, root)
        else:
            code, lines = _script_ending(driver.tally, session, root)
    except Interrupted as interruption:
        tell("Interrupted. Stopping the jobs and giving the allocations back.")
        code, lines = int(interruption.code or 0), ["To carry on:", _carry_on(work, driver)]
    except PilotageError as error:
        # The session's own errors end with advice that is meant for scripts.
        halted = session.halt and session.halt.exit_code == error.exit_code and session.halt.text
        code, lines = error.exit_code, [halted or str(error)]
        if code == 75 and os.path.isdir(root) and not os.access(root, os.W_OK):
            code = DataError.exit_code  # No waiting mends this.
            lines.append("A run needs a directory that you own and can write to.")
        elif code == 78:
            lines += ["Once that is fixed, carry on with:", _carry_on(work, driver)]
        elif code == 75 and last:
            lines += ["Nothing is lost. To carry on:", _carry_on(work, driver)]
    finally:
        left = session.leave()
    if left and left.warning:
        tell(left.warning)
    tell("\n".join(lines))
    return code


def _carry_on(work: Work, driver: Driver | Resumption) -> str:
    """`resubmit`, unless no dispatcher ever answered, so that the run may have no record."""
    root = work.run.layout.root
    if work.planner and work.retry and isinstance(driver, Driver) and not driver.remembered:
        sites = [f"--site={site.decode(each).source}" for each in work.sites]
        return command("run", work.planner.pipeline.path, "--run", root, *sites)
    return command("resubmit", root)


def check_owner(work: Work) -> None:
    """Two pipelines in one run would take each other's jobs for outdated ones."""
    if work.planner is None:
        return
    with recorded.reading(work.run.layout.root) as query:
        earlier = source.remembered_path(query("facts"))
    path = work.planner.pipeline.path
    if not earlier or earlier == path or not os.path.exists(earlier):
        return
    # With another stem in the same folder, it can only have come here by --run.
    same_stem = os.path.splitext(earlier)[0] == os.path.splitext(path)[0]
    if same_stem or os.path.dirname(earlier) != work.planner.directory:
        raise DataError(
            f"The run {work.run.layout.root} belongs to {earlier}. "
            f"Give {path} a run of its own with --run."
        )


def _news(events: "queue.SimpleQueue[Event]", wait: float) -> Iterator[Event]:
    with contextlib.suppress(queue.Empty):
        yield events.get(timeout=wait)
        for _ in range(events.qsize()):
            yield events.get_nowait()


def _follow(
    driver: Driver | Resumption,
    session: Session,
    events: "queue.SimpleQueue[Event]",
    display: progress.Lines,
) -> None:
    tally, mistakes_told, explained = driver.tally, 0, ""
    gap = _FIRST_EXPLANATION
    explain_at = time.monotonic() + gap
    driver.start()
    while not driver.over:
        for event in _news(events, 0 if driver.busy else 0.25):
            if isinstance(event, m.Halt):
                raise error_for(event)
            if isinstance(event, m.Notice):
                display.tell(event.text)
            elif isinstance(event, m.Finished):
                explain_at = time.monotonic() + gap
            driver.hear(event)
        driver.advance()
        display.update(tally)
        if not driver.over:  # The ending repeats them.
            for mistake in tally.mistakes[mistakes_told:]:
                display.tell(mistake)
            mistakes_told = len(tally.mistakes)
        if time.monotonic() >= explain_at:
            reasons = explain.waiting(session.query, only_if_stalled=True)
            if reasons and (gist := explain.gist(reasons)) != explained:
                display.tell("\n".join(reasons))
                explained = gist
            gap = min(2 * gap, 60.0)
            explain_at = time.monotonic() + gap


def _ending(tally: Tally, session: Session, root: str) -> list[str]:
    done, failed, cancelled = (tally.ends[state] for state in (m.DONE, m.FAILED, m.CANCELLED))
    summary = (
        f"{explain.count(done, 'job')} done: {done - tally.reused:,} ran, {tally.reused:,} reused."
    )
    if not tally.exit_code:
        return [summary]
    lines = explain.failures(session.query, among=tally.failures) if failed else []
    lines.append(f"{summary} {failed:,} failed, {cancelled:,} cancelled.")
    lines.append(f"Unfinished steps: {', '.join(tally.unfinished_steps()[:20])}.")
    lines += [*tally.stranded, *tally.mistakes]
    if tally.exit_code == 1:
        lines += ["To try them again:", command("resubmit", root, "--failed")]
    return lines


def _script_ending(tally: Tally, session: Session, root: str) -> tuple[int, list[str]]:
    counts = recorded.counts(session.query)
    lines = explain.failures(session.query) if counts["failed"] else []
    lines.append(
        f"{explain.count(counts['done'], 'job')} done: {tally.ends[m.DONE]:,} ran. "
        f"{counts['failed']:,} failed, {counts['cancelled']:,} cancelled."
    )
    lines += tally.stranded
    lines.append(
        "A script made this run. Run it again to use these results, and to submit whatever it "
        f"had not yet: with run={root!r}, finished jobs answer at once."
    )
    return tally.exit_code or int(counts["failed"] > 0), lines
