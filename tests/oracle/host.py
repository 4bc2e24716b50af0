"""The oracle's hands on one host: `python -m tests.oracle.host [--preload] [MUTATION]`.

It takes pickled calls on its standard input, so that it can stand on another machine. It adopts
every process that its commands leave behind, and so knows when all have ended.
"""

import contextlib
import os
import pickle
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from pilotage.base import system
from tests.oracle import preloaded

LARGE = 2**20 + 1
"""Pilotage knows a file of this size by its time. Its text here ends with one NUL."""


class File(NamedTuple):
    text: str
    time: int


class Files:
    """Paths are absolute, and texts are one line."""

    def write(self, path, text, time=None):
        """Write through a link and in place, so that a reader never finds a file missing."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
            file.write(text)
            file.truncate(LARGE if text.endswith("\0") else None)
        if time:
            os.utime(path, (time, time))

    def replace(self, path, text):
        self.write(f"{path}~", text)
        os.replace(f"{path}~", path)

    def link(self, path, target):
        os.symlink(target, f"{path}~")
        os.replace(f"{path}~", path)

    def touch(self, path):
        os.utime(path)

    def remove(self, path):
        shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)

    def call(self, *command):
        subprocess.run(command, check=True)

    def read(self, folder, pattern):
        return "".join(path.read_text() for path in sorted(Path(folder).glob(pattern)))

    def snapshot(self, folder):
        """The project's files, with those that its run has set aside."""
        found = {}
        for parent, folders, names in os.walk(folder):
            if parent == f"{folder}/run":
                folders[:], names = {"superseded"} & set(folders), []
            for path in (f"{parent}/{name}" for name in names):
                with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                    text, large, _ = file.read(LARGE // 4).partition(b"\0")
                    found[path[len(folder) + 1 :]] = File(
                        (text + large).decode(errors="replace"), os.fstat(file.fileno()).st_mtime_ns
                    )
        return found

    def purge_results(self, folder, empty):
        """Delete or empty the large results that a run has stored."""
        for path in Path(folder, "run/blobs").rglob("*"):
            if path.is_file() and b"x" * 1000 in path.read_bytes():
                path.write_bytes(b"") if empty else path.unlink()


class Host(Files):
    def __init__(self, scratch, preload):
        self._preload = preload
        self._ended = {}
        self._askers = {}  # For each fork, the socket of the program that asked for it.
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(f"{scratch}/forks")
        self._listener.listen()
        if preload:
            preloaded.load(f"{scratch}/forks")
        system.adopt_orphans()
        self._signals = system.signal_pipe([signal.SIGCHLD])

    def path(self):
        return os.environ["PATH"]

    def start(self, command, folder, variables, log):
        with open(os.devnull) as nothing, open(log, "a") as output:
            request = preloaded.Request(command, folder, {**os.environ, **variables})
            return self._fork(request, [nothing.fileno(), output.fileno(), output.fileno()])

    def wait(self, pid, seconds):
        """The exit code, or None if the command is still running after so long."""
        self._attend(lambda: pid in self._ended, seconds)
        return self._ended.get(pid)

    def wait_for_all(self, seconds):
        """The commands that are still running after so long."""
        if self._attend(lambda: not self._reap(), seconds):
            return []
        return [f"{each.pid} {each.name()}" for each in psutil.Process().children(recursive=True)]

    def send(self, pid, number):
        if pid not in self._ended:
            os.kill(pid, number)

    def kill_all(self):
        """All are stopped first, so that none sees another die."""
        while self._reap():
            found = psutil.Process().children(recursive=True)
            for number in (signal.SIGSTOP, signal.SIGKILL):
                system.send([each.pid for each in found], number)
            self._attend(lambda: not self._reap(), 0.05)

    def serve(self):
        calls, answers = open(0, "rb", closefd=False), open(os.dup(1), "wb")  # noqa: SIM115
        self._streams = calls, answers
        os.dup2(2, 1)
        while True:
            self._attend(lambda: select.select([0], [], [], 0)[0], 3600, also=[0])
            try:
                name, arguments = pickle.load(calls)
            except EOFError:
                return self.kill_all()
            try:
                answer = getattr(self, name)(*arguments)
            except Exception as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()

    def _attend(self, condition, seconds, also=()):
        deadline = time.monotonic() + seconds
        while not condition():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            ready, _, _ = select.select([self._listener, self._signals, *also], [], [], left)
            if self._listener in ready:
                asker, _ = self._listener.accept()
                data, streams, _, _ = socket.recv_fds(asker, 2**17, 3)
                if data:
                    pid = self._fork(pickle.loads(data), streams)
                    self._askers[pid] = asker
                    with contextlib.suppress(OSError):
                        asker.send(b"%d" % pid)
                for stream in streams:
                    os.close(stream)
            if self._signals in ready:
                system.read_ready(self._signals)
                self._reap()
        return True

    def _reap(self):
        """Whether any process is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._ended[pid] = os.waitstatus_to_exitcode(status)
            if asker := self._askers.pop(pid, None):
                with asker, contextlib.suppress(OSError):
                    asker.send(b"%d" % status)

    def _fork(self, request, streams):
        if pid := os.fork():
            self._ended.pop(pid, None)
            return pid
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            os.closerange(3, 1024)
            os.chdir(request.folder)
            if not self._preload:
                os.execvpe(request.command[0], request.command, request.environment)
            for name in os.environ.keys() - request.environment.keys():
                del os.environ[name]
            os.environ.update(request.environment.items() - os.environ.items())
            preloaded.become(request.command)
        finally:
            os._exit(127)


class Remote:
    """A `Host` in the process given, whose input and output are pipes."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, name):
        def call(*arguments):
            pickle.dump((name, arguments), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
            if isinstance(answer, Exception):
                raise answer
            return answer

        return call

    def close(self):
        self._process.communicate()


def main(arguments):
    from tests.oracle import mutations

    preload = "--preload" in arguments
    # Not a TemporaryDirectory, which every fork would remove as it exits.
    scratch = tempfile.mkdtemp(prefix="oracle-", dir="/tmp")
    try:
        host = Host(scratch, preload)
        for name in arguments[preload:]:
            mutations.REMOVALS[name].remove()
        sys.dont_write_bytecode = True
        del sys.path[0]
        host.serve()
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    # Under its own name, so that the records that it pickles can be loaded.
    from tests.oracle import host

    host.main(sys.argv[1:])
