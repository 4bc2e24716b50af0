"""Count what really ran, from the jobs' own records and not from Pilotage's.

Every execution of a job appends its start, signs of life and its end to one file. The test hosts
share a kernel, so the order of the lines is the order of the events.

`Executions(runner)` copies this file into the runner's folder. There a Python job calls
`executions.execute(name)`, and a command list or a step runs `Executions.command(name)`.
"""

import errno
import fcntl
import hashlib
import os
import sys
import time
from collections import Counter, defaultdict

_FOLDER = None  # The copy names its folder, since Pilotage may send it on to a node.
_RECORDS = "executions.records"
_BEAT = 0.2


def execute(name, gate=None, seconds=0.0, body=None):
    """Be the job `name`, which is one word: call `body`, wait, and return the name.

    It waits for `seconds`, and until the file `gate` exists.
    """
    records = os.open(os.path.join(_FOLDER, _RECORDS), os.O_WRONLY | os.O_APPEND)
    token = os.urandom(8).hex()

    def note(event, *words):
        os.write(
            records, " ".join(map(str, [event, token, time.monotonic(), *words])).encode() + b"\n"
        )

    try:
        # An execution that is killed writes no end, but the kernel drops its lock at that instant.
        byte = int.from_bytes(hashlib.sha256(str(name).encode()).digest()[:7], "big")
        try:
            fcntl.lockf(records, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            company = "alone"
        except OSError as error:
            company = "accompanied" if error.errno in (errno.EAGAIN, errno.EACCES) else "unknown"
        note("start", name, os.uname().nodename, os.getpid(), company)
        if body:
            body()
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _BEAT))
            note("alive")
        while gate and not os.path.exists(os.path.join(_FOLDER, gate)):
            time.sleep(_BEAT)
            note("alive")
        note("end")
    finally:
        os.close(records)
    return name


class Execution:
    """`start` and `last` are the monotonic times of its first and latest records."""

    def __init__(self, line, start, name, node, pid, company):
        self.name, self.node, self.pid = name, node, int(pid)
        self.start = self.last = start
        self.first_line = self.last_line = line
        self.accompanied = company == "accompanied"
        self.ended = False

    def __repr__(self):
        ending = "ended" if self.ended else "last seen"
        where = f"{self.name} on {self.node}, pid {self.pid}"
        return f"<{where}: started {self.start:.2f}, {ending} {self.last:.2f}>"


class Executions:
    def __init__(self, runner):
        self._runner = runner
        with open(__file__) as source:
            text = source.read().replace("= None", f"= {str(runner.folder)!r}", 1)
        self._program = runner.write("executions.py", text)
        self.path = runner.write(_RECORDS, "")

    def command(self, name, gate=""):
        """The shell command that is the job `name`, which may be a variable such as `$item`."""
        return f"{self._runner.interpreter} -S {self._program} {name} {gate}".rstrip()

    def open(self, gate="gate"):
        """Let the jobs that wait for `gate` end."""
        self._runner.write(gate, "")

    def all(self, name=None):
        """Every execution so far, or those of one job, in the order that they started."""
        found = {}
        *lines, _unfinished = self.path.read_text().split("\n")
        for number, line in enumerate(lines):
            event, token, moment, *words = line.split()
            if event == "start":
                found[token] = Execution(number, float(moment), *words)
            execution = found[token]
            execution.last, execution.last_line = float(moment), number
            execution.ended = event == "end"
        return [each for each in found.values() if name is None or each.name == str(name)]

    def starts(self):
        return Counter(each.name for each in self.all())

    def ends(self):
        return Counter(each.name for each in self.all() if each.ended)

    def overlaps(self):
        """The pairs of executions of one job that existed at the same moment."""
        earlier, pairs = defaultdict(list), []
        for each in self.all():
            before = earlier[each.name]
            met = [other for other in before if other.last_line > each.first_line]
            if each.accompanied and not met:
                met = before[-1:] or [each]
            pairs += [(other, each) for other in met]
            before.append(each)
        return pairs

    def assert_ran_once(self, names):
        """These jobs and no others started once, and ended."""
        once = Counter(map(str, names))
        assert self.starts() == once, self.all()
        assert self.ends() == once, self.all()

    def assert_finished_without_overlap(self, names):
        """These jobs and no others ran to their end, never two attempts at a time."""
        assert not self.overlaps(), self.overlaps()
        assert set(self.starts()) == set(self.ends()) == set(map(str, names)), self.all()


if __name__ == "__main__":
    execute(*sys.argv[1:])
