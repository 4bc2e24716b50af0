"""Run a scheduler's commands: each within a time limit, and all cut short on closing."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tenacity

# Longer than SLURM takes to report a controller that it cannot reach (58 s for squeue).
TIME_LIMIT = 75.0
_TRIES = 3


@dataclass(frozen=True)
class Reply:
    # This is None if it was cut short, and may have taken effect. It is 127 if it never started.
    exit: int | None
    stdout: str = ""
    stderr: str = ""

    @property
    def said(self) -> str:
        """Its error message, to quote to the user."""
        return (self.stderr.strip() or self.stdout.strip() or f"exit status {self.exit}")[-2000:]


class Commands:
    """Safe to use from several threads. `run` raises nothing."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.environment = environment
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()

    def run(
        self,
        command: Sequence[str],
        *,
        stdin: str = "",
        cwd: Path | None = None,
        limit: float = TIME_LIMIT,
        retry: Callable[[Reply], bool] | None = None,
    ) -> Reply:
        """Run it, and up to twice more while `retry` holds. Never retry a submission."""
        if retry is None:
            return self._once(command, stdin, cwd, limit)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(retry),
            stop=tenacity.stop_after_attempt(_TRIES)
            | tenacity.stop_after_delay(limit)
            | tenacity.stop_when_event_set(self.closed),
            wait=tenacity.wait_random_exponential(multiplier=0.5),
            sleep=tenacity.sleep_using_event(self.closed),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        return retrying(self._once, command, stdin, cwd, limit)

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            for process in self._running:
                _kill(process)

    def _once(self, command: Sequence[str], stdin: str, cwd: Path | None, limit: float) -> Reply:
        with self._lock:
            if self.closed.is_set():
                return Reply(None, stderr=f"{command[0]} was not run: the provider is closed")
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=cwd,
                    env=self.environment,
                    start_new_session=True,  # Sites wrap commands in scripts: kill those whole.
                )
            except (OSError, ValueError) as error:
                return Reply(127, stderr=f"{command[0]} could not be started: {error}")
            self._running.add(process)
        try:
            out, err = process.communicate(os.fsencode(stdin), timeout=limit)
            if process.returncode >= 0:
                return Reply(process.returncode, _text(out), _text(err))
            why = f"{command[0]} was ended by signal {-process.returncode}"
        except subprocess.TimeoutExpired as late:
            _kill(process)
            out, err = late.stdout or b"", late.stderr or b""
            with contextlib.suppress(subprocess.TimeoutExpired):  # Stuck on a dead file system.
                out, err = process.communicate(timeout=1)
            why = f"{command[0]} gave no answer within {limit:g} s"
        finally:
            with self._lock:
                self._running.discard(process)
        return Reply(None, _text(out), f"{_text(err).rstrip()}\n{why}".lstrip())


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
