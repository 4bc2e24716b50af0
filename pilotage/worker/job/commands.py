"""Runs shell commands, in a job process.

That process adopts orphans and runs one command at a time, so "it has no children" is exactly
"nothing of the attempt is alive".
"""

import errno
import json
import os
import pickle
import resource
import select
import signal
from collections.abc import Callable
from typing import Optional

from pilotage.base import system
from pilotage.pickling import values
from pilotage.rundir.blobs import FULL, BlobStore
from pilotage.wire import messages as m
from pilotage.worker.job import failures
from pilotage.worker.job.failures import Ending
from pilotage.worker.job.pipes import Task

SIGNAL_WAIT = 2.0
"""An allocation's signal may reach a job this long before it reaches the worker."""

_TAIL = 4096
_CANNOT_RUN = (126, 127)
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)


class Shell:
    def __init__(self, kill_pipe: int, started: Callable[[int], None]) -> None:
        """`started` is told each command's process group."""
        self._started = started
        self._environment = dict(os.environb)
        folders = [*filter(os.path.isabs, os.get_exec_path()), "/bin"]
        shells = [os.path.join(folder, "bash") for folder in folders]
        self._bash = next((shell for shell in shells if os.access(shell, os.X_OK)), shells[-1])
        self._signals = system.signal_pipe((signal.SIGCHLD, signal.SIGTERM))
        self._terminated = False
        self._peak = 0
        self._streams: dict[int, int] = {}
        self._actions: list[tuple[int, int, int]] = []
        self._printed: dict[int, bytearray] = {}
        for stream in (1, 2):
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            self._streams[reader] = stream
            self._actions.append((os.POSIX_SPAWN_DUP2, writer, stream))
        self._poll = system.poller(select.POLLIN, self._signals, *self._streams)
        os.set_inheritable(kill_pipe, True)  # It must stay open if this process is killed too.

    def run(self, task: Task, capture: bool, directory: str, outgoing: BlobStore) -> Ending:
        self._printed = {1: bytearray(), 2: bytearray()}
        self._peak = 0
        try:
            payload = json.loads(task.payload.decode())
            command = payload["command"]
            pid = self._spawn(command, payload.get("variables", {}), task, directory)
        except (OSError, ValueError) as error:
            own = not isinstance(error, OSError) or error.errno == errno.E2BIG
            summary = f"cannot start bash with this command: {failures.name_of(error)}"
            return m.FAILED if own else m.NODE_FAULT, b"", m.Detail(cause="exit", summary=summary)
        self._started(pid)
        code = self._wait(pid, capture)
        self._clear_up(pid, code, capture)
        if self._terminated:
            code, self._terminated = code or -signal.SIGTERM, False
        verdict, detail = self._judge(code)
        return (
            self._captured(command, code, verdict, detail, outgoing)
            if capture
            else (verdict, b"", detail)
        )

    def _spawn(self, command: str, variables: dict[str, str], task: Task, directory: str) -> int:
        environment = {**self._environment, b"PWD": os.fsencode(directory)}
        if variables or task.more:
            own = {**variables, **(task.more or {}).get("variables", {})}
            environment.update(zip(map(os.fsencode, own), map(os.fsencode, own.values())))
        environment[b"PILOTAGE_JOB"] = b"%d" % task.job
        environment[b"PILOTAGE_ATTEMPT"] = b"%d" % task.attempt
        return os.posix_spawn(
            self._bash,
            # Without --norc, bash reads ~/.bashrc when it thinks that ssh started it.
            ["bash", "--norc", "-euo", "pipefail", "-c", "--", command],
            environment,
            file_actions=self._actions,
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )

    def _wait(self, pid: int, capture: bool) -> int:
        while True:
            self._relay(None, capture)
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                if ended[0] == pid:
                    self._peak = ended[2].ru_maxrss
                    return os.waitstatus_to_exitcode(ended[1])

    def _clear_up(self, pid: int, code: int, capture: bool) -> None:
        # The shell dies of SIGTERM at once, while its programs may be writing checkpoints. The
        # agent kills them when their grace is over.
        patience = system.clock() + (SIGNAL_WAIT if code in _TERMINATED else 0)
        while system.reap()[1]:
            if not self._terminated and system.clock() >= patience:
                system.kill_below()
            self._relay(20, capture)
        if not system.LINUX:
            system.send([-pid], signal.SIGKILL)
        while self._relay(0, capture):
            pass

    def _relay(self, milliseconds: Optional[int], capture: bool) -> bool:
        """Pass on what the command prints, and say whether anything happened."""
        events = self._poll.poll(milliseconds)
        for descriptor, _ in events:
            data = system.read_ready(descriptor)
            if descriptor == self._signals:
                self._terminated |= signal.SIGTERM in data
                continue
            stream = self._streams[descriptor]
            self._printed[stream] += data
            if not capture:
                del self._printed[stream][:-_TAIL]
            while data:
                data = data[os.write(stream, data) :]
        return bool(events)

    def _judge(self, code: int) -> tuple[str, Optional[m.Detail]]:
        if not code:
            return m.DONE, None
        detail = failures.exited(code)
        tail = detail["traceback"] = self._printed[2][-_TAIL:].decode(errors="replace")
        if code == failures.TEMPFAIL_EXIT:
            return m.TEMPFAIL, detail
        full = any(os.strerror(number) in tail for number in FULL)
        return m.NODE_FAULT if full or code in _CANNOT_RUN else m.FAILED, detail

    def _captured(
        self, command: str, code: int, verdict: str, detail: Optional[m.Detail], store: BlobStore
    ) -> Ending:
        from subprocess import CompletedProcess

        stdout, stderr = (self._printed.pop(number).decode(errors="replace") for number in (1, 2))
        completed = CompletedProcess(command, code, stdout, stderr)
        if len(command) + len(stdout) + len(stderr) < _TAIL:
            return verdict, pickle.dumps(completed, 5), detail
        try:
            result, blobs = values.pack(completed, store)
        except OSError as error:
            return failures.not_pickled(error, "the command's output cannot be stored: ")
        if blobs:
            detail = detail or m.Detail()
            detail["blobs"] = blobs
        return verdict, result, detail

    def peak(self) -> int:
        """The last command's largest process, or 0 if our own size, which Linux adds, hides it."""
        own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return self._peak * system.RUSAGE_UNIT if self._peak > own * 2 else 0

    def close(self) -> None:
        system.kill_and_reap_all()
