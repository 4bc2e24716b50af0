"""Runs attempts of shell commands in this process, with the real recorder and ledger tables."""

import contextlib
import json
import os
import sqlite3
import subprocess
import time
from importlib import resources

import pytest

from pilotage.dispatch.tracing.recorder import Recorder
from pilotage.ledger.records import Changes, JobRow, Outcome
from pilotage.ledger.traces import Traces
from pilotage.traces import judge
from pilotage.traces.attempt import Attempt
from pilotage.traces.outputs import CLOCK_TICK
from pilotage.traces.states import Survey
from pilotage.traces.trace import Basis
from pilotage.wire import messages as m
from pilotage.worker.job import outputs


class Tables:
    """As much of a ledger as the recorder needs for jobs without dependencies."""

    writing = contextlib.nullcontext

    def __init__(self):
        self.db = sqlite3.connect(":memory:")
        self.db.executescript((resources.files("pilotage.ledger") / "schema.sql").read_text())
        self.traces = Traces(self.db)

    def fact(self, name):
        return None

    def ids(self, keys):
        return {}


class Project:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / ".pilotage" / "run"
        self.tables, self.attempts, self.notes, self.epoch = Tables(), {}, [], 0
        self.restart()

    def restart(self):
        self.epoch += 1
        self.recorder = Recorder(self.tables, self.epoch, temporary=False, clock=time.time_ns)

    def shell(self, command):
        """What a person does between attempts, at a time that can be told from theirs."""
        time.sleep(2 * CLOCK_TICK / 1e9)
        subprocess.run(["bash", "-ec", command], cwd=self.folder, check=True)
        time.sleep(2 * CLOCK_TICK / 1e9)

    def run(self, command, *, job=1, killed=False, lost=False, checkpoints=False, **extra):
        """One attempt, and its verdict. A killed one reports no files. A lost one never starts."""
        attempt = self.attempts[job] = self.attempts.get(job, 0) + 1
        spec = m.Spec("", "", "step", shell=True, checkpoints=checkpoints)
        self.extra = {"stamp": "command:1", **extra}
        extra = dict(self.extra)
        self.recorder.lease(job, attempt, spec, extra, True)
        files = Attempt(str(self.folder), str(self.root), job, attempt, _sent(extra))

        def start():
            ended = subprocess.run(["bash", "-ec", command], capture_output=True, text=True)
            if ended.returncode:
                return m.FAILED, b"", m.Detail(traceback=ended.stderr)
            return m.DONE, b"", None

        payload = json.dumps({"command": command}).encode()
        verdict, detail = m.INTERRUPTED, None
        if killed:
            files.begin(local=True)
            start()
        elif not lost:
            verdict, _, detail = outputs.run(files, extra, start, payload)
        outcome = Outcome(job, attempt, "worker", verdict, detail=_sent(detail))
        self.notes += self.recorder.record(Changes(outcomes=[outcome]))
        return verdict

    def drop(self, job):
        self.tables.db.execute(
            "INSERT INTO jobs (id, spec, state, fence, attempt, changed) "
            "VALUES (?, '', 'dropped', 0, 0, 0)",
            (job,),
        )
        self.recorder.record(Changes(jobs={job: JobRow(job, "", m.DROPPED, 0, 0, None, None)}))

    def trace(self, job=1):
        return self.tables.traces.of([job])[job]

    def reason(self):
        """Why the last job would run again."""
        question = judge.Question(self.extra, Basis(), self.trace())
        return judge.judge(question, Survey(str(self.folder), str(self.root))).reason

    def files(self):
        return _texts(self.folder)

    def set_aside(self):
        return sorted(_texts(self.root / "superseded").values())


def _sent(value):
    return json.loads(json.dumps(value))


def _texts(top):
    found = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".pilotage"]
        for path in (os.path.join(folder, name) for name in names):
            with open(path) as file:
                found[os.path.relpath(path, top)] = file.read().strip()
    return found


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outputs, "_PAUSES", ())
    return Project(tmp_path.resolve())
