"""Hands a plan to the run's dispatcher, watches it to its end, and says what to type next."""

import contextlib
import os
import queue
import signal
import time
from types import FrameType
from typing import NamedTuple

from pilotage import site
from pilotage.base.errors import DataError, PilotageError
from pilotage.cli.commands import BEGAN
from pilotage.cli.display import progress
from pilotage.cli.display.terminal import command, tell
from pilotage.connection.session import Event, Session
from pilotage.inspection import reasons
from pilotage.inspection.bill import Bill
from pilotage.ledger.directory import Run
from pilotage.ledger.reader import Reader
from pilotage.pipeline import source
from pilotage.pipeline.model import Pipeline
from pilotage.planner.request import Request
from pilotage.wire import messages as m

_FIRST_EXPLANATION = 10.0  # Seconds without a running job before saying why.


class Work(NamedTuple):
    run: Run
    sites: list[str]  # From `site.encode`.
    pipeline: Pipeline | None  # None for the run of a script.
    values: dict[str, str]  # From `--set`.
    request: Request
    misfit: str = ""  # From `checks.find_misfit`.

    def message(self, *, detach: bool) -> m.Plan:
        age = max(0.0, time.time() - BEGAN)
        plan = self.request.message(self.pipeline, self.values, detach=detach, age=age)
        return plan._replace(misfit=self.misfit)


class Interrupted(SystemExit):
    """SIGINT or SIGTERM. Uncaught, it ends the command with the shell's status for that signal."""


def catch_signals() -> None:
    def interrupt(number: int, frame: FrameType | None) -> None:
        raise Interrupted(128 + number)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)


def attend(work: Work, *, last: bool = True) -> int:
    """The exit code. `last` is false when the caller answers a tempfail by trying again."""
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    session = Session(work.run, events.put, sites=work.sites, values=False)
    session.request(work.message(detach=False))
    session.start()
    is_recorded, bill = False, None
    try:
        with contextlib.closing(progress.display()) as display:
            with contextlib.suppress(PilotageError):  # The halt is among the events.
                bill = Bill(session.query)  # Its answer comes once the plan is committed.
                is_recorded = True
            ending = _follow(session, events, display)
        code, lines = _with_advice(work, ending, is_recorded, last)
    except Interrupted as interruption:
        tell("Interrupted. Stopping the jobs and giving the allocations back.")
        code = session.exit_code = int(interruption.code or 0)
        lines = ["To carry on:", _carry_on(work, is_recorded)]
    finally:
        left = session.leave()
    if left and left.warning:
        tell(left.warning)
    with contextlib.suppress(PilotageError), Reader(work.run.layout) as reader:
        lines[:0] = bill.lines(reader.query) if bill else []
    tell("\n".join(lines))
    return code


def _follow(
    session: Session, events: "queue.SimpleQueue[Event]", display: progress.Lines
) -> m.PlanEnded:
    outlook, explained, gap = m.Outlook(0, 0, 0, 0, 0), "", _FIRST_EXPLANATION
    explain_at = time.monotonic() + gap
    while True:
        with contextlib.suppress(queue.Empty):
            match events.get(timeout=0.25):
                case m.PlanEnded() as ending:
                    return ending
                case m.Halt(code, text):
                    return m.PlanEnded(code, text, halted=True)
                case m.Notice(text):
                    display.tell(text)
                case m.Outlook() as news:
                    if news._replace(running=0) != outlook._replace(running=0):
                        explain_at = time.monotonic() + gap
                    outlook = news
        if outlook.expected:
            display.update(outlook)
        if time.monotonic() >= explain_at:
            with contextlib.suppress(PilotageError):  # The halt is among the events.
                lines = reasons.waiting(session.query, only_if_stalled=True)
                if lines and (gist := reasons.gist(lines)) != explained:
                    display.tell("\n".join(lines))
                    explained = gist
            gap = min(2 * gap, 60.0)
            explain_at = time.monotonic() + gap


def _with_advice(
    work: Work, ending: m.PlanEnded, is_recorded: bool, last: bool
) -> tuple[int, list[str]]:
    code, lines, root = ending.exit_code, [ending.text], work.run.layout.root
    if code == 75 and os.path.isdir(root) and not os.access(root, os.W_OK):
        code = DataError.exit_code  # No waiting mends this.
        lines.append("A run needs a directory that you own and can write to.")
    elif code == 78:
        lines += ["Once that is fixed, carry on with:", _carry_on(work, is_recorded)]
    elif code == 75 and last:
        lines += ["Nothing is lost. To carry on:", _carry_on(work, is_recorded)]
    elif code == 1 and work.pipeline:
        lines += ["After an edit, this runs what changed and what failed:", _run_again(work)]
        if not source.was_edited(work.pipeline):
            lines += ["To try them again as they are:", command("resubmit", root, "--failed")]
    return code, lines


def _carry_on(work: Work, is_recorded: bool) -> str:
    """`resubmit` keeps to the recorded pipeline, so it serves only if that is the current one."""
    if work.pipeline and not is_recorded:
        return _run_again(work, *(f"--site={site.decode(each).source}" for each in work.sites))
    if work.pipeline and source.was_edited(work.pipeline):
        return _run_again(work)
    return command("resubmit", work.run.layout.root)


def _run_again(work: Work, *more: str) -> str:
    assert work.pipeline is not None
    more = more or tuple(f"--site={site.decode(each).source}" for each in work.sites)
    values = [f"--set={name}={value}" for name, value in work.values.items()]
    words = work.pipeline.path, *work.request.targets, "--run", work.run.layout.root
    return command("run", *words, *values, *more)
