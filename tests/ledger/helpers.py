import os
import signal
import subprocess
import time
from pathlib import Path

from pilotage.ledger.records import Changes, Definition, JobRow, Outcome
from pilotage.wire.messages import Spec, WorkerHello

AWKWARD = "a run %41 ?mode=ro #'\"$(x) é"


def key(job):
    return (job * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128).to_bytes(16)


def jobs(ids, state="waiting", step="step", extra=None, detail=None, payload=b"payload"):
    """The changes that add these jobs, with an outcome if they are finished."""
    changes = Changes(specs=[Spec(step, "context", step, cores=2)])
    for job in ids:
        changes.definitions.append(Definition(job, key(job), payload, extra))
        changes.jobs[job] = JobRow(job, step, state, 1, 1, None, None)
        changes.counts[step, state] += 1
        if state in ("done", "failed", "cancelled"):
            outcome = job, 1, "w", state, job * 10**6, 2 * 10**6, job, detail, b"result %d" % job
            changes.outcomes.append(Outcome(*outcome))
    return changes


def hello(worker, allocation):
    return WorkerHello(
        1, worker, 1, allocation, "n1", 4, 0, 0, 9.0, None, "3.9", True, "tls", "a", [], []
    )


def ledgers(layout):
    """The epochs whose folders hold a ledger."""
    return sorted(int(path.parent.name) for path in Path(layout.hold).glob("*/ledger.sqlite"))


def until(condition):
    while not (value := condition()):
        time.sleep(0.01)
    return value


class DispatcherProcess(subprocess.Popen):
    def tell(self, command):
        print(command, file=self.stdin, flush=True)

    def hear(self):
        return self.stdout.readline().strip()

    def ask(self, command):
        self.tell(command)
        return self.hear()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def wake(self):
        self.send_signal(signal.SIGCONT)

    def crash(self):
        self.kill()
        self.wait()
