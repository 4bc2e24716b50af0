"""Starts a dispatcher, which competes for the run's hold, and reads whether it got it."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence

from pilotage.rundir.layout import Layout

no_fork = threading.RLock()
"""Held while a pipe or socket is new, since a forked child would keep it open unseen."""

os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
)


class DispatcherProcess:
    """A dispatcher process. Once `answered` is set, `answer` is holding, lost, error or crashed.

    Without `sites` it only loads, until `begin`. Its run need not exist before then.
    """

    def __init__(self, layout: Layout, sites: Sequence[str] | None, *, stay: bool = False) -> None:
        self.answered = threading.Event()
        self.answer = "crashed"
        self.exit_code = 0
        self.error = ""
        # -P keeps a user's own `random.py` from hiding the standard library's.
        command = [sys.executable, "-P", "-m", "pilotage.dispatch", layout.root]
        command += ["--stay"] * stay + ["--open-log"] * (sites is None)
        with no_fork, open(os.devnull if sites is None else layout.log, "ab") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C and hang-up.
            )
        if sites is not None:
            self.begin(sites)

    def begin(self, sites: Sequence[str]) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self.process.stdin as stdin:
            stdin.write(json.dumps(list(sites)).encode() + b"\n")
        threading.Thread(target=self._listen, name="pilotage-starter", daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as stdout:
            # Unbuffered: a buffer's lock, held here, would stay locked in a forked child.
            lines = stdout.raw  # type: ignore[attr-defined]
            for line in lines:  # A `sitecustomize` may print first.
                match line.decode(errors="replace").split(maxsplit=2):
                    case ["holding" | "lost" as answer]:
                        self.answer = answer
                        break
                    case ["error", code, text] if code.isdigit():
                        self.answer, self.exit_code = "error", int(code)
                        self.error = json.loads(text)
                        break
        self.answered.set()
        self.process.wait()


@contextlib.contextmanager
def started_early(layout: Layout) -> Iterator[DispatcherProcess | None]:
    """For a new run, a dispatcher that loads while the block makes the run's certificates."""
    candidate = None
    if not os.path.exists(layout.identity):
        with contextlib.suppress(OSError):  # The session tries again, and says why it cannot.
            candidate = DispatcherProcess(layout, None)
    try:
        yield candidate
    except BaseException:
        if candidate:
            with candidate.process as process:
                process.kill()
        raise


def log_tail(layout: Layout, lines: int = 15) -> str:
    try:
        with open(layout.log, "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])
    except OSError as error:
        return f"(it cannot be read: {error.strerror})"
