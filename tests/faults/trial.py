"""One run under test: its site, its jobs, and the commands that work on it."""

import itertools
import json
import shutil
import textwrap
import time

import psutil

from pilotage.rundir import holder
from pilotage.rundir.layout import Layout
from tests.support.executions import Executions
from tests.support.waiting import wait_until

# Short, yet a loaded machine keeps it: the hold period is a third, and a heartbeat a tenth.
LEASE = 15

_SWEEP = """
import sys, pilotage, executions

with pilotage.Executor("site.toml", run="run") as pool:
    names = range(int(sys.argv[1]))
    futures = [pool.submit(executions.execute, name, "gate") for name in names]
    assert [future.result() for future in futures] == list(names)
"""
# A reader may call the dispatcher, so it runs on the hosts of the test.
_QUERY = """
import json, sys
from pilotage.ledger import directory, reader

with reader.Reader(directory.find(sys.argv[1]).layout) as run:
    print(json.dumps(list(run.items(sys.argv[2]))))
"""


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Command:
    def __init__(self, trial, process, log):
        self._trial, self.process, self._log = trial, process, log

    @property
    def output(self):
        return self._log.read_text()

    def finish(self, code=0, timeout=90):
        """Wait for it to exit with `code`, and return what it printed."""
        self._trial.wait(lambda: self.process.poll() is not None, timeout)
        assert self.process.returncode == code, self._trial.story()
        return self.output


class Trial:
    def __init__(self, runner, site, run="run"):
        self.runner, self.folder, self.run = runner, runner.folder, run
        self.jobs = Executions(runner)
        self.layout = Layout(str(self.folder / run))
        self._defaults = site
        self._numbers = itertools.count(1)
        self.site()

    def site(self, name="site.toml", **tables):
        """Write the site file, with these tables' keys over the defaults."""
        lines = [f'provider = "{self._defaults["provider"]}"']
        for table in {**self._defaults, **tables}.keys() - {"provider"}:
            keys = self._defaults.get(table, {}) | tables.get(table, {})
            lines += [f"[{table}]", *(f"{key} = {json.dumps(keys[key])}" for key in keys)]
        self.runner.write(name, "\n".join(lines))

    def sweep(self, count):
        """The script whose jobs, named from 0, wait for the gate."""
        return [*self.runner.script(_SWEEP, "sweep.py"), count]

    def listed(self, commands):
        """`pilotage run` of these commands, or of so many jobs that wait for the gate."""
        if isinstance(commands, int):
            commands = [self.jobs.command(name, "gate") for name in range(commands)]
        self.runner.write("jobs.txt", "\n".join(commands))
        return ["pilotage", "run", "jobs.txt", "--site", "site.toml", "--run", self.run]

    def resubmit(self):
        return ["pilotage", "resubmit", self.run]

    def start(self, command, **options):
        log = self.folder / f"command-{next(self._numbers)}.log"
        with log.open("w") as output:
            process = self.runner.popen(*command, stdout=output, stderr=output, **options)
        return Command(self, process, log)

    def replace(self, program, script):
        """Put a bash script ahead of a program on the path. `$real` is the program."""
        head = f"#!/bin/bash\nreal={shutil.which(program)}\ncd {self.folder}\n"
        path = self.runner.write(f"bin/{program}", head + textwrap.dedent(script))
        path.chmod(0o755)
        self.runner.environment["PATH"] = f"{path.parent}:{self.runner.environment['PATH']}"

    def story(self):
        executions = "\n".join(map(repr, self.jobs.all()))
        return f"It is now {time.monotonic():.2f}.\n{executions}\n{self.runner.logs()}"

    def wait(self, condition, timeout=60, every=0.1):
        return wait_until(condition, timeout, every=every, explain=self.story)

    def wait_for_file(self, name):
        self.wait((self.folder / name).exists)

    def started(self, count, timeout=60):
        """Wait until there have been this many executions, and return them."""
        self.wait(lambda: len(self.jobs.all()) >= count, timeout)
        return self.jobs.all()

    def outlast(self, executions, seconds):
        """Wait until each of these has shown itself alive this long from now."""
        until, lines = time.monotonic() + seconds, {each.first_line for each in executions}
        time.sleep(seconds)
        self.wait(lambda: all(e.last > until for e in self.jobs.all() if e.first_line in lines), 15)

    def holder(self):
        return holder.read(self.layout)

    def dispatcher(self):
        return psutil.Process(self.holder().pid)

    def taken_over(self, epoch):
        """Wait for a holder after this epoch to open its port, and return it."""
        return self.wait(lambda: (now := self.holder()).epoch > epoch and now.port and now)

    def worker_of(self, execution):
        """The guard and the agent above a running job."""
        parents = psutil.Process(execution.pid).parents()
        *_, agent, guard = (p for p in parents if any("worker.zip" in w for w in p.cmdline()[:2]))
        return guard, agent

    def worker_logs(self):
        logs = sorted(self.folder.glob(f"{self.run}/allocations/*/*.log"))
        return "".join(log.read_text() for log in logs)

    def recorded(self, query):
        done = self.runner.run(self.runner.interpreter, "-c", _QUERY, self.run, query, check=True)
        return json.loads(done.stdout)

    def assert_queue_is_empty(self):
        assert self.runner.squeue() == [], self.story()

    def assert_done_once(self, count):
        """The ledger has one success for each of the jobs, and blames none of them."""
        attempts = self.recorded("attempts")
        done = [attempt["job"] for attempt in attempts if attempt["verdict"] == "done"]
        assert len(done) == len(set(done)) == count, attempts
        assert not [attempt for attempt in attempts if attempt["verdict"] == "failed"], attempts
