"""A run's progress on stderr: a bar on a terminal, and occasional plain lines elsewhere."""

import os
import sys
import time

from pilotage.cli.display.terminal import plain, tell
from pilotage.wire import messages as m


def _counts(outlook: m.Outlook) -> str:
    others = {"running": outlook.running, m.FAILED: outlook.failed, m.CANCELLED: outlook.cancelled}
    parts = [f"{outlook.done:,} of {outlook.expected:,} done"]
    return ", ".join(parts + [f"{count:,} {state}" for state, count in others.items() if count])


class Lines:
    """Prints less and less often, so that a week's log stays short."""

    def __init__(self) -> None:
        self._gap = 2.0
        self._next = time.monotonic() + self._gap
        self._last = ""

    def update(self, outlook: m.Outlook) -> None:
        if time.monotonic() >= self._next and (line := _counts(outlook)) != self._last:
            tell(line)
            self._last, self._gap = line, min(1.5 * self._gap, 300.0)
            self._next = time.monotonic() + self._gap

    def tell(self, text: str) -> None:
        tell(text)

    def close(self) -> None:
        pass


class Bar(Lines):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._bar.start()

    def update(self, outlook: m.Outlook) -> None:
        self._bar.update(
            self._task,
            description=_counts(outlook),
            completed=outlook.done + outlook.failed + outlook.cancelled,
            # Half a job more, since rich stops its clock for good once a bar is full.
            total=outlook.expected + 0.5,
        )

    def tell(self, text: str) -> None:
        self._bar.console.print(
            plain(text), markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    def close(self) -> None:
        self._bar.stop()


def display() -> Lines:
    return Bar() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else Lines()
