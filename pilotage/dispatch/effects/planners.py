"""Starts and stops the planner's process, and runs a pipeline's `finally`."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from pilotage.base.loop import Loop
from pilotage.dispatch.core import events
from pilotage.dispatch.core.instructions import RunFinal, StartPlanner, StopPlanner
from pilotage.rundir.layout import Layout

_FINAL_TIME = 600.0  # Until then the dispatcher stays for it, though its allocations go.
_TAIL = 2000


class Planners:
    def __init__(
        self,
        layout: Layout,
        loop: Loop,
        fact: Callable[[str], str | None],
        handle: Callable[[events.Event], None],
    ) -> None:
        self._layout, self._loop, self._fact, self._handle = layout, loop, fact, handle
        self._log = layout.host_log("planner")
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, effect: StartPlanner | StopPlanner | RunFinal) -> None:
        if isinstance(effect, RunFinal):
            work = partial(self._run_final, self._record(), effect.exit_code)
            self._loop.in_thread(
                work, lambda said: self._handle(events.FinalRan(effect.number, said))
            )
            return
        self.close()
        if isinstance(effect, StopPlanner):
            with contextlib.suppress(OSError), open(self._log, "ab") as log:
                log.write(os.fsencode(effect.ending.text + "\n"))
            return
        record = self._record() | {"client": effect.name, "first": effect.first}
        try:
            with open(self._log, "ab") as log:
                # -P keeps a user's own `random.py` from hiding the standard library's.
                command = [sys.executable, "-P", "-m", "pilotage.planner", self._layout.root]
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=log, stderr=log
                )
            work = partial(self._feed_and_wait, self._process, record)
        except OSError as error:
            work = partial(str, f"It cannot be started: {error.strerror}.")
        self._loop.in_thread(
            work, lambda said: self._handle(events.PlannerExited(effect.name, said))
        )

    def _record(self) -> dict[str, Any]:
        record: dict[str, Any] = json.loads(self._fact("plan") or "{}")
        return record | {"pipeline": self._fact("pipeline") if record["has_pipeline"] else ""}

    def _feed_and_wait(self, process: "subprocess.Popen[bytes]", record: dict[str, Any]) -> str:
        assert process.stdin is not None
        with contextlib.suppress(OSError), process.stdin as pipe:
            pipe.write(json.dumps(record).encode() + b"\n")
            pipe.flush()
            process.wait()  # The pipe stays open, and closes if this process is killed.
        process.wait()
        return f"The end of {self._log}:\n{self._tail()}"

    def _tail(self) -> str:
        with contextlib.suppress(OSError), open(self._log, "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL))
            return log.read().decode(errors="replace")
        return ""

    def _run_final(self, record: dict[str, Any], exit_code: int) -> str:
        """Returns what went wrong, or ""."""
        asked = json.loads(record["request"])
        environment = asked["environment"] | asked["vars"] | {"PILOTAGE_STATUS": str(exit_code)}
        try:
            with open(self._log, "ab") as log:
                code = subprocess.run(
                    ["bash", "--norc", "-euo", "pipefail", "-c", "--", record["final"]],
                    cwd=os.path.dirname(json.loads(record["pipeline"])["path"]),
                    env=environment | {"PILOTAGE_RUN": self._layout.root},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    timeout=_FINAL_TIME,
                ).returncode
        except subprocess.TimeoutExpired:
            return f"The pipeline's `finally` was stopped after {_FINAL_TIME / 60:.0f} minutes."
        except OSError as error:
            return f"The pipeline's `finally` cannot be started: {error}"
        return (
            f"The pipeline's `finally` exited with status {code}. See {self._log}." if code else ""
        )

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process = None
