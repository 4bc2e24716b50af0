"""One study on disk, the hosts that run it, and the model that judges each run."""

import copy
import itertools
import json
import re
import signal
import time
from collections import Counter
from pathlib import Path

from tests.oracle.model import Fault, Model, Outcome

_KIT = Path(__file__).parent / "kit"
_DOUBT = re.compile(
    r"(?:^|pilotage: )([^:\n]+): ([^:\n]*)Remove (?:it, or|what should go,) `touch`", re.MULTILINE
)


class World:
    def __init__(self, machine, root, study):
        self.machine, self.files, self.root, self.study = machine, machine.files, root, study
        self.model = Model(study)
        self.story = []
        self.count = itertools.count(1).__next__
        self.folder = f"{root}/project"
        self._originals = {}  # What the folders that the project was copied from must still hold.
        self._written = {}
        self._events = Counter()
        self._endings = []  # What `finally` noted during the latest run.
        self.excused = set()  # The jobs that may run without a reason that the model knows.
        self._undone = None  # The study as it was before the latest edits during a run.
        self.files.write(f"{root}/control/job.sh", (_KIT / "job.sh").read_text())
        self.files.write(self.path("site.toml"), machine.site)
        for path, text in study.data.items():
            self.files.write(self.path(path), text)
        self.save()

    def path(self, name):
        return f"{self.folder}/{name}"

    def snapshot(self):
        found = self.files.snapshot(self.folder)
        return {path: found[path] for path in found.keys() - {"site.toml"}}

    def save(self):
        """Write the study's changed texts as an editor does, by renaming a new file."""
        for name, text in self.study.texts().items():
            if self._written.get(name) != text:
                self._written[name] = text
                self.files.replace(self.path(name), text)

    def undo(self):
        """Go back to the code and the inputs with which the disturbed run began."""
        study, old, self._undone = self.study, self._undone, None
        if old:
            study.quality, study.tool = old.quality, old.tool
            for step, earlier in zip(study.steps, old.steps, strict=True):
                step.version, step.remark = earlier.version, earlier.remark
            for path in study.data.keys() & old.data.keys():
                if study.data[path] != old.data[path]:
                    study.data[path] = old.data[path]
                    self.files.write(self.path(path), old.data[path])
            self.save()
        return bool(old)

    def relocate(self, command):
        old, self.folder = self.folder, f"{self.root}/project-{self.count()}"
        self.files.call(*command, old, self.folder)
        self._originals[old] = self._own_files(old)

    def _own_files(self, folder):
        """Inputs may be links to a store that the copies share."""
        found = self.files.snapshot(folder)
        return {
            path: found[path] for path in found if not path.startswith(("raw/", "docs/", "ref"))
        }

    def run(self, command=None, broken="-", once=False, target=None):
        """Run the study to its end, judge it, and return the names of the jobs that ran."""
        before = self.snapshot()
        self._order(broken=broken, once=f"failed-{self.count()}" if once else "-")
        outcome = self._finish(self._start(command), before)
        self.model.judge(outcome, self.excused, target)
        if self.study.has_final and self._endings != [f"ended {outcome.code}"]:
            raise Fault(f"finally: it noted {self._endings}, after exit {outcome.code}")
        return outcome.began.keys()

    def run_refused(self):
        """Run a study that must be refused before it does anything."""
        before = self.snapshot()
        self._order()
        outcome = self._finish(self._start(), before)
        if outcome.code != 65 or outcome.began or outcome.after != before:
            raise Fault(f"unrefused: exit {outcome.code}, after {sorted(outcome.began)} ran")

    def run_disturbed(self, step, at, edit, ending):
        """Hold the jobs of `step` early or late in their work, call `edit`, and end the run."""
        before, self._undone = self.snapshot(), None
        self._order(step, at)
        pid = self._start()
        if not self._holds_a_job(pid):
            self.story.append("    no job was held")
            self.model.judge(self._finish(pid, before), self.excused)
            return edit()
        self._order(at="passing")
        self.model.unsettle(before, self.snapshot())
        self._undone = copy.deepcopy(self.study)
        edit()
        self.story.append(f"    {ending}")
        if ending == "kill -9 everything":
            self.machine.kill_all()
        elif ending == "Ctrl-C":
            self.machine.login.send(pid, signal.SIGINT)
            self.machine.login.wait(pid, self.machine.patience)
        elif ending.startswith("kill -9 the command"):
            self.machine.login.send(pid, signal.SIGKILL)
            self.machine.login.wait(pid, self.machine.patience)
        if overlapping := ending.endswith("run again at once"):
            pid = self._start()
            self.machine.login.wait(pid, self.machine.moment)
        self._order()
        outcome = self._finish(pid, before)
        self.model.judge_disturbed(outcome)
        if self.study.leaves_jobs_behind:
            jobs = self.model.fresh(outcome.after).jobs.keys() | self.model.executions.keys()
            self.excused |= jobs - self.model.settled.keys()
        if overlapping:
            self.model.judge(outcome._replace(before=outcome.after, began=Counter()))

    def _order(self, step="-", at="never", broken="-", once="-"):
        self._orders = step, at, broken, once
        # Of one length, so that a job never reads a mixture of two.
        self.files.write(f"{self.root}/control/orders", f"{f'{step} {at} {broken} {once}':80}\n")

    def _start(self, command=None):
        self.files.write(f"{self.root}/control/results", "null")
        # No step mentions UNRELATED.
        variables = {"UNRELATED": str(self.count()), "LC_ALL": "C.UTF-8"}
        variables["PATH"] = f"{_KIT}:{self.machine.login.path()}"
        variables |= {"PYTHONDONTWRITEBYTECODE": "1", **self.study.variables()}
        self._command = command
        self._log = f"said-{self.count()}"
        log = f"{self.root}/control/{self._log}"
        return self.machine.start(command or self.study.command, self.folder, variables, log)

    def _new_events(self):
        return Counter(self.files.read(f"{self.root}/control", "log.*").splitlines()) - self._events

    def _holds_a_job(self, pid):
        deadline = time.monotonic() + self.machine.patience
        while self.machine.login.wait(pid, self.machine.moment / 10) is None:
            if held := [line for line in self._new_events() if line.startswith("held")]:
                self.story.append(f"    {held[0]}")
                return True
            if time.monotonic() > deadline:
                raise Fault("hung: the run neither ends nor starts a job")
        return False

    def _finish(self, pid, before, doubted=()):
        code = self.machine.login.wait(pid, self.machine.patience)
        if code is None:
            raise Fault("hung: the run does not end")
        if left := self.machine.wait_for_all():
            raise Fault(f"hung: the run has ended, and left {left}")
        if code == 65 and (doubt := _DOUBT.search(self.said())):
            paths = doubt[1].partition(" and ")[0].split(", ")
            were_read = "it may be half written" not in doubt[2]
            self._check_doubt(paths, were_read)
            return self._resolve(paths, before, [*doubted, *paths * were_read])
        events = self._new_events()
        self._events += events
        self._endings = [line for line in events.elements() if line.startswith("ended")]
        began, failed = (
            Counter(line.split()[1] for line in events.elements() if line.startswith(kind))
            for kind in ("began", "failed")
        )
        self.story.append(f"    exit {code}; ran {' '.join(sorted(began.elements())) or 'nothing'}")
        if "Traceback" in self.said() and code != 130:  # Python shows where Ctrl-C found a script.
            raise Fault("traceback: the command printed one")
        for folder, files in self._originals.items():
            if self._own_files(folder) != files:
                raise Fault("destructive: a run changed the folder that its project came from")
        results = json.loads(self.files.read(f"{self.root}/control", "results") or "null")
        return Outcome(before, self.snapshot(), began, failed, code, results, list(doubted))

    def _check_doubt(self, paths, were_read):
        """A file that a fresh run writes is no leftover, unless a failure has kept its job back."""
        written = {path for job in self.model.fresh({}).jobs.values() for path in job.writes}
        if were_read and self._orders[2] == "-" and (needed := written.intersection(paths)):
            raise Fault(f"refused: {min(needed)} is said to be left over, and a job writes it")

    def _resolve(self, paths, before, doubted):
        """Do as the run asks about files that a fresh run may not have, and start it again."""
        self.story.append(f"    exit 65, in doubt about {' '.join(paths)}")
        for path in paths:
            if path in self.study.data or path in self.model.changes:
                self.files.touch(self.path(path))
            else:
                self.files.remove(self.path(path))
                before.pop(path, None)
                self.model.emptied.add(path.partition("/")[0])
        self._events += Counter({e: n for e, n in self._new_events().items() if "ended" in e})
        self._order(broken=self._orders[2], once=self._orders[3])
        return self._finish(self._start(self._command), before, doubted)

    def said(self):
        """What the latest command printed."""
        return self.files.read(f"{self.root}/control", self._log)
