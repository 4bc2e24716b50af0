"""Runs shell commands, in a job process.

That process adopts orphans and runs one command at a time, so "it has no children" is exactly
"nothing of the attempt is alive".
"""

import errno
import json
import os
import resource
import select
import signal
from collections.abc import Callable, Sequence
from typing import Any, Optional

from pilotage.base import proc, system
from pilotage.rundir.blobs import FULL, BlobStore
from pilotage.wire import messages as m
from pilotage.worker.job import capture, container, failures, leftovers, memory, prelude
from pilotage.worker.job.failed_line import FailedLine
from pilotage.worker.job.failures import Ending
from pilotage.worker.job.pipes import Task

SIGNAL_WAIT = 2.0
"""An allocation's signal may reach a job this long before it reaches the worker."""

_TAIL = 4096
_CANNOT_RUN = (126, 127)
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)
_AFTER_FAILURE = 0.5  # Seconds for a `2> >(tee log)` to pass on the error, before it is killed.
_NOT_STORED = "the command's output cannot be stored: "
_LOOK = 1.0  # Seconds between two looks at what a command left running.
_STOP_GRACE = 5.0  # Seconds between SIGTERM and SIGKILL for an idle server.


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
        self._usage: Optional[resource.struct_rusage] = None
        self._streams: dict[int, int] = {}
        self._actions: list[tuple[int, int, int]] = []
        self._errors = b""  # The end of what the command wrote to stderr.
        self._complained = False  # Whether it wrote there since the shell ended.
        self._capture: Optional[capture.Capture] = None
        self._capture_failure: Optional[Ending] = None
        self._line = FailedLine()
        for stream in (1, 2):
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            self._streams[reader] = stream
            self._actions.append((os.POSIX_SPAWN_DUP2, writer, stream))
        self._poll = system.poller(select.POLLIN, self._signals, self._line.reader, *self._streams)
        os.set_inheritable(kill_pipe, True)  # It must stay open if this process is killed too.

    def run(self, task: Task, captured: bool, directory: str, outgoing: BlobStore) -> Ending:
        self._errors, self._usage, self._capture_failure = b"", None, None
        self._capture = kept = capture.Capture(outgoing) if captured else None
        try:
            payload = json.loads(task.payload.decode())
            command = payload["command"]
            pid = self._spawn(payload, task, directory)
        except container.NoEngine as error:
            return m.NODE_FAULT, b"", m.Detail(cause="exit", summary=str(error))
        except (OSError, ValueError) as error:
            own = not isinstance(error, OSError) or error.errno == errno.E2BIG
            summary = f"cannot start bash with this command: {failures.name_of(error)}"
            if isinstance(error, UnicodeEncodeError):
                summary += ". Set PYTHONUTF8=1, and run it again."
            return m.FAILED if own else m.NODE_FAULT, b"", m.Detail(cause="exit", summary=summary)
        self._started(pid)
        code, detail = self._wait(pid), None
        if not code:
            detail = self._wait_for_leftovers(directory, (task.more or {}).get("declared", ()))
        self._kill_leftovers(pid, code)
        if self._terminated:
            code, self._terminated = code or -signal.SIGTERM, False
        if code:
            detail = failures.exited(code, self._line.describe(command, code))
        verdict = self._judge(detail)
        if kept is None:
            return verdict, b"", detail
        try:
            return self._capture_failure or _with_output(kept, command, verdict, detail)
        finally:
            kept.close()

    def _spawn(self, payload: dict[str, Any], task: Task, directory: str) -> int:
        more, environment = task.more or {}, {**self._environment, b"PWD": os.fsencode(directory)}
        variables = payload.get("variables", {})
        if variables or more:
            own = {**more.get("named", {}), **variables, **task.variables()}
            environment.update(zip(map(os.fsencode, own), map(os.fsencode, own.values())))
        environment[b"PILOTAGE_JOB"] = b"%d" % task.job
        environment[b"PILOTAGE_ATTEMPT"] = b"%d" % task.attempt
        arrays, init = more.get("arrays", {}), payload.get("init", "")
        text = self._line.prepare(payload["command"], prelude.READER if arrays or init else "")
        # Without --norc, bash reads ~/.bashrc when it thinks that ssh started it.
        program, words = self._bash, ["bash", "--norc", "-euo", "pipefail", "-c", "--", text]
        if image := payload.get("container"):
            texts = [text, init, *variables.values(), *more.get("named", {}).values()]
            files = (os.path.join(directory, path) for paths in arrays.values() for path in paths)
            texts += map(os.path.realpath, files)
            words[:0] = container.enter(image, directory, texts, environment)
            program = words[0]
        if not (arrays or init):
            return _start(program, words, environment, self._actions)
        import tempfile

        with tempfile.TemporaryFile() as file:
            file.write(prelude.text(arrays, init).encode())
            file.seek(0)
            actions = [*self._actions, (os.POSIX_SPAWN_DUP2, file.fileno(), 0)]
            return _start(program, words, environment, actions)

    def _wait(self, pid: int) -> int:
        while True:
            self._relay(None)
            ended, status, usage = os.wait4(pid, os.WNOHANG)
            if ended:
                self._usage = usage
                return os.waitstatus_to_exitcode(status)
            # Orphans that end while the shell runs are the command's own business.
            while (orphan := system.dead_child()) and orphan != pid:
                os.waitpid(orphan, 0)

    def _wait_for_leftovers(self, directory: str, outputs: Sequence[str]) -> Optional[m.Detail]:
        """Wait for what a successful shell left running. Return a failure, if that is one."""
        ended, watch, self._complained = system.clock(), None, False
        due = ended + _LOOK
        while not self._terminated:
            codes, alive = system.reap()
            now = system.clock()
            if any(codes.values()):
                self._relay(0)
            for code in codes.values():
                if leftovers.failure(code, now - ended, self._complained):
                    detail = failures.exited(code)
                    detail["summary"] = f"a background process failed: {detail['summary']}"
                    return detail
            if not alive:
                break
            if now >= due and (tree := proc.Table().below(os.getpid())):
                due, used = now + _LOOK, leftovers.usage(tree)
                if watch is None:
                    watch = leftovers.Watch(now, used, leftovers.asleep_until(tree))
                    _say(f"waiting for what the command left running: {leftovers.names(tree)}")
                action = watch.look(now, used)
                # One that waits for a core or for a disk is not idle, however little it has done.
                if action != leftovers.WAIT and not any(each.state in "RD" for each in tree):
                    return self._stop_leftovers(tree, action, directory, outputs)
            self._relay(100)
        return None

    def _stop_leftovers(
        self, tree: list[proc.Process], action: str, directory: str, outputs: Sequence[str]
    ) -> Optional[m.Detail]:
        names = leftovers.names(tree)
        if action == leftovers.GIVE_UP:
            problem = f"still writing a little after {leftovers.SLOW:g} s"
        else:
            lost = leftovers.unfinished(tree, directory, outputs)
            problem = lost and f"idle for {leftovers.IDLE:g} s with {lost}"
        advice = "End the command with `wait` to let it finish, or `kill` it there."
        _say(f"stopping {names}: {problem or f'idle for {leftovers.IDLE:g} s'}. {advice}")
        system.send((each.pid for each in tree), signal.SIGTERM)
        deadline = system.clock() + _STOP_GRACE
        while system.reap()[1] and system.clock() < deadline:
            self._relay(20)
        summary = f"it left {names} running, {problem}. {advice}"
        return m.Detail(cause="exit", summary=summary, exit=1) if problem else None

    def _kill_leftovers(self, pid: int, code: int) -> None:
        # The shell dies of SIGTERM at once, while its programs may be writing checkpoints. The
        # agent kills them when their grace is over.
        grace = SIGNAL_WAIT if code in _TERMINATED else _AFTER_FAILURE if code else 0
        deadline = system.clock() + grace
        while system.reap()[1]:
            if not self._terminated and system.clock() >= deadline:
                system.kill_below()
            self._relay(20)
        if not system.LINUX:
            system.send([-pid], signal.SIGKILL)
        while self._relay(0):
            pass

    def _relay(self, milliseconds: Optional[int]) -> bool:
        """Pass on what the command prints, and say whether anything happened."""
        events = self._poll.poll(milliseconds)
        for descriptor, _ in events:
            if descriptor == self._line.reader:
                self._line.read()
                continue
            data = system.read_ready(descriptor)
            if descriptor == self._signals:
                self._terminated |= signal.SIGTERM in data
                continue
            stream = self._streams[descriptor]
            if stream == 2:
                self._errors, self._complained = (self._errors + data)[-_TAIL:], True
            if self._capture is not None:
                self._keep(self._capture, stream, data)
            while data:
                data = data[os.write(stream, data) :]
        return bool(events)

    def _keep(self, kept: capture.Capture, stream: int, data: bytes) -> None:
        try:
            kept.add(stream, data)
            return
        except OSError as error:
            self._capture_failure = failures.not_pickled(error, _NOT_STORED)
        except capture.TooMuchOutput:
            summary = f"it printed over {capture.LIMIT >> 30} GiB: redirect its output to a file"
            self._capture_failure = m.FAILED, b"", m.Detail(cause="outputs", summary=summary)
        self._capture = None
        system.kill_below()

    def _judge(self, failure: Optional[m.Detail]) -> str:
        if failure is None:
            return m.DONE
        tail = failure["traceback"] = self._errors.decode(errors="replace")
        if failure["exit"] == failures.TEMPFAIL_EXIT:
            return m.TEMPFAIL
        if prelude.INIT_FAILED in tail:  # Like a failed setup: another node may have the module.
            said = tail[tail.rindex(prelude.INIT_FAILED) :].removeprefix("pilotage: ")
            failure["summary"] = failures.one_line(said)
            return m.NODE_FAULT
        full = any(os.strerror(number) in tail for number in FULL)
        return m.NODE_FAULT if full or failure["exit"] in _CANNOT_RUN else m.FAILED

    def peak(self) -> int:
        """The last command's largest process, or 0 if our own size, which Linux adds, hides it."""
        usage, own = self._usage, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if usage is None or usage.ru_maxrss <= own * 2:
            return 0
        return min(usage.ru_maxrss * system.RUSAGE_UNIT, memory.touched(usage.ru_minflt))

    def close(self) -> None:
        system.kill_and_reap_all()


def _start(program: str, words: list[str], environment: Any, actions: Any) -> int:
    defaults = signal.SIGPIPE, signal.SIGXFSZ
    return os.posix_spawn(
        program, words, environment, file_actions=actions, setpgroup=0, setsigdef=defaults
    )


def _with_output(
    kept: capture.Capture, command: str, verdict: str, detail: Optional[m.Detail]
) -> Ending:
    try:
        result, blobs = kept.result(command, detail["exit"] if detail else 0)
    except OSError as error:
        return failures.not_pickled(error, _NOT_STORED)
    if blobs:
        detail = detail or m.Detail()
        detail["blobs"] = blobs
    return verdict, result, detail


def _say(text: str) -> None:
    """Write a line in the job's log."""
    os.write(2, f"[pilotage: {text}]\n".encode(errors="replace"))
