"""Looks at the files of the next slice of jobs in a second process, while this slice is decided.

That process is `python -m pilotage.planner.lookahead DIRECTORY`. It answers each list of patterns
with a list of rows, and ends when its input closes.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pilotage.patterns import syntax
from pilotage.patterns.finder import Finder
from pilotage.traces.states import state_of
from pilotage.traces.trace import seal_row

T = TypeVar("T")


def row_of(pattern: str, finder: Finder) -> str:
    """Empty unless the pattern names one file, and that exists."""
    path = syntax.literal(pattern)
    found = finder.status(path) if path else None
    return seal_row(path, state_of(found)) if path and found else ""


def with_rows(
    slices: Sequence[T], files_of: Callable[[T], list[str]], directory: str
) -> Iterator[tuple[T, dict[str, str]]]:
    """Each slice, with the rows of its files by pattern."""
    command = [sys.executable, "-P", "-m", __name__, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        earlier: list[str] = []
        for at in range(len(slices) + 1):
            patterns = files_of(slices[at]) if at < len(slices) else []
            # An answer is read before the next question is written, so neither side can block.
            rows = pickle.load(process.stdout) if at else []
            pickle.dump(patterns, process.stdin)
            process.stdin.flush()
            if at:
                yield slices[at - 1], dict(zip(earlier, rows, strict=True))
            earlier = patterns


def main(directory: str) -> None:
    finder = Finder(directory)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A dry run's Ctrl-C closes the pipes.
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            patterns = pickle.load(sys.stdin.buffer)
            pickle.dump([row_of(each, finder) for each in patterns], sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # Python would report an answer that nobody waits for any more.
