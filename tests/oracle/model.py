"""What a fresh run would give, and which jobs had a reason to run. It knows nothing of Pilotage."""

import re
from collections import Counter
from typing import NamedTuple

from tests.oracle.study import Job, matching

_ENDS = "\n\0"


class Fault(Exception):
    """A broken promise. The first word of its text is its kind."""

    @property
    def kind(self):
        return str(self).partition(":")[0]


class Fresh(NamedTuple):
    jobs: dict[str, Job]
    files: dict[str, str]
    results: dict[str, str]
    grounds: dict[str, dict]  # For each job, all that may make it run again by changing.


class Change(NamedTuple):
    """A person's edit of an output."""

    text: str
    job: str
    result: str  # What that job gave at the time.


class Outcome(NamedTuple):
    """What was seen of one run."""

    before: dict
    after: dict
    began: Counter
    failed: Counter
    code: int
    results: dict | None  # What a script got from its futures.
    doubted: list[str]  # The left-over files that its readers took in, before it was started again.


class Model:
    def __init__(self, study):
        self.study = study
        self.changes = {}  # By path.
        self.set_aside = []  # The texts of changes that a job has since replaced.
        self.settled = {}  # The grounds on which each job last ran, if it is known to be done.
        self.executions = Counter()
        self.emptied = set()  # The steps from whose folders a file was ever removed.
        self.last = Fresh({}, {}, {}, {})

    def fresh(self, disk):
        """`disk` supplies only what no model can: random draws, and the times of large files."""
        files = self.study.data | {path: change.text for path, change in self.changes.items()}
        fresh = Fresh({}, files, {}, {})

        def state(patterns):
            return [
                (path, files[path], path in disk and files[path].endswith("\0") and disk[path].time)
                for path in matching(patterns, files)
            ]

        def content(name):
            job = fresh.jobs[name]
            return fresh.results[name], state(job.outputs) or self.executions[name]

        def work(name):
            """A job that only comes after this one may read files that it does not declare."""
            return content(name), fresh.grounds[name]

        def keys(job):
            """A call's key covers the keys of the calls that it depends on."""
            if job.step.link == "value":
                return [fresh.results[name] for name in job.takes]
            earlier = (other for other in fresh.jobs.values() if _needs(job, other))
            return [(other.name, other.recipe, keys(other)) for other in earlier]

        for step in self.study.live:
            for job in self.study.jobs(step, files, fresh.jobs.values()):
                taken = fresh.results.get if step.link == "value" else content
                behind = content if step.link in ("follow", "group") else work
                fresh.grounds[job.name] = {
                    "recipe": job.recipe,
                    "inputs": state(job.inputs),
                    "arguments": [taken(name) for name in job.takes],
                    "behind": {name: behind(name) for name in job.behind},
                    "keys": self.study.has_keys and keys(job),
                }
                fresh.jobs[job.name] = job
                result = fresh.results[job.name] = _result(job, fresh, disk)
                for path in job.writes:
                    files.setdefault(path, result + "\n" + "\0" * ("large" in step.traits))
        return fresh

    def reason(self, job, fresh, before):
        """Whether the job may run."""
        if self.settled.get(job.name) != fresh.grounds[job.name]:
            return True
        if not job.outputs or all(path in before for path in job.writes):
            return False
        readers = _readers(job, fresh) if "temporary" in job.step.traits else []
        return not readers or any(self.reason(each, fresh, before) for each in readers)

    def unsettle(self, before, disk):
        """A run was disturbed, so nobody knows how far it got with the jobs that it had to run."""
        fresh = self.fresh(disk)
        for job in fresh.jobs.values():
            if self.reason(job, fresh, before):
                self.settled.pop(job.name, None)

    def judge_disturbed(self, outcome):
        self.executions += outcome.began
        for name in outcome.began:
            self.settled.pop(name, None)
        self.unsettle(outcome.before, outcome.after)
        self._check_users_files(outcome, lambda name: name not in self.settled)

    def judge(self, outcome, excused=(), target=None):
        """Check a run that nothing disturbed. The jobs in `excused` may run without a reason.

        `target` is the one step or job that was asked for.
        """
        self.executions += outcome.began
        self._check_users_files(outcome, outcome.began.__contains__)
        fresh = self.fresh(outcome.after)
        failed = {
            name
            for name, times in outcome.failed.items()
            if name in fresh.jobs and times == outcome.began[name]
        }
        if outcome.code != bool(failed):
            raise Fault(f"exit: {outcome.code}, and the jobs that failed are {sorted(failed)}")
        blocked = _blocked(fresh, failed) if target is None else _unwanted(fresh, target)
        step = target.step if isinstance(target, Job) else target
        if target and (extra := [n for n in outcome.began if n[0] not in _ancestry(step)]):
            raise Fault(f"wasteful: {extra[0]} ran, which {target.name} does not need")
        done = [job for job in fresh.jobs.values() if job.name not in blocked]
        # Only a pipeline that would succeed is searched for files left over in shared folders.
        shared = {step.name for step in self.study.steps if step.output == "shared"}
        for job in done:
            if not (failed and shared.intersection(_ancestry(job.step.source))):
                self._check_current(job, fresh, outcome)
        self._check_leftovers(fresh, outcome, bool(failed or target))
        if not blocked:
            self._check_temporary(fresh, outcome)
        for name, times in outcome.began.items():
            if name not in excused and not self._is_in_doubt(name, shared, outcome):
                self._check_needed(name, times, fresh, outcome)
        for job in map(fresh.jobs.get, blocked):
            if job.name in outcome.began or self.reason(job, fresh, outcome.before):
                self.settled.pop(job.name, None)
        self.settled |= {job.name: fresh.grounds[job.name] for job in done}
        self.last = fresh

    def _is_in_doubt(self, name, shared, outcome):
        """Whether the job may run again for a left-over file, or for one in a shared folder."""
        doubted = {path.partition("/")[0] for path in outcome.doubted}
        for step in (step for step in self.study.steps if name.startswith(f"{step.name}:")):
            readers = [each for each in self.study.steps if each.source is step]
            for each in [step, *readers * ("temporary" in step.traits)]:
                if each.name in shared and (each.name in self.emptied or self._has_numbers(each)):
                    return True
            return bool((doubted | shared).intersection(_ancestry(step.source)))
        return False

    def _has_numbers(self, step):
        """A chunk's number in a file's name may then be read as a neighbour's value."""
        has_doses = any(dose != "0" for _, _, dose in self.study.rows)
        return step.items == "range" or "index" in step.traits or has_doses

    def _check_needed(self, name, times, fresh, outcome):
        if name not in fresh.jobs:
            raise Fault(f"wasteful: {name} ran, which is no job of the study")
        if not self.reason(fresh.jobs[name], fresh, outcome.before):
            raise Fault(f"wasteful: {name} ran, and nothing that it depends on had changed")
        if times > 1 + outcome.failed[name]:
            raise Fault(f"wasteful: {name} ran {times} times")

    def _check_current(self, job, fresh, outcome):
        own = [] if job.step.output == "shared" else matching(job.outputs, outcome.after)
        for path in sorted({*job.writes, *own}):
            found, expected = _text(outcome.after, path), fresh.files.get(path)
            if found != expected and not (found is None and "temporary" in job.step.traits):
                raise Fault(f"stale: {path} holds {found!r}, and a fresh run gives {expected!r}")
        expected = fresh.results[job.name]
        if outcome.results is not None and (found := outcome.results[job.name]) != expected:
            raise Fault(f"stale: {job.name} gave {found!r}, and a fresh run gives {expected!r}")
        for path, change in self.changes.items():
            # An edited file that its job no longer writes is the person's, and stays.
            if path in job.writes and change.job == job.name and change.result != expected:
                raise Fault(f"stale: {job.name} is outdated, and the edited {path} hid that")

    def _check_temporary(self, fresh, outcome):
        for job in fresh.jobs.values():
            if "temporary" in job.step.traits and _readers(job, fresh):
                for path in outcome.after.keys() & job.writes - self.changes.keys():
                    if job.name in outcome.began:
                        raise Fault(f"kept: {path} is temporary, and its readers are done")

    def _check_users_files(self, outcome, may_have_run):
        for path, text in (self.study.data | self.study.texts()).items():
            if (found := _text(outcome.after, path)) != text:
                raise Fault(f"destructive: the user's {path} holds {found!r}, not {text!r}")
        for path, change in list(self.changes.items()):
            if _text(outcome.after, path) != change.text:
                if not may_have_run(change.job):
                    raise Fault(f"destructive: the edited {path} is gone, and its job did not run")
                self.set_aside.append(self.changes.pop(path).text)
        for text in self.set_aside:
            if not _is_superseded(text, outcome.after):
                raise Fault(f"destructive: a person wrote {text!r} in an output, and it is lost")

    def _check_leftovers(self, fresh, outcome, failing):
        """The files of dropped jobs stay, unless a live glob would pick them up."""
        jobs = fresh.jobs.values()
        left = {path for path in outcome.before if not path.startswith("run/")} - fresh.files.keys()
        left -= set(matching([each for job in jobs for each in job.outputs], left))
        globs = [*self.study.globs(), *(each for job in jobs for each in job.inputs)]
        picked = matching(globs, left)
        for path in sorted(left):
            text = outcome.before[path].text
            temporary = [step.name for step in self.study.steps if "temporary" in step.traits]
            if _text(outcome.after, path) == text or path.partition("/")[0] in temporary:
                continue
            if path not in picked and not failing:
                raise Fault(f"destructive: {path}, which a dropped job left, was moved or changed")
            if not _is_superseded(text, outcome.after):
                raise Fault(f"destructive: {path}, which a dropped job left, is lost")


def _text(disk, path):
    return disk[path].text if path in disk else None


def _is_superseded(text, disk):
    return any(path.startswith("run/") and file.text == text for path, file in disk.items())


def _result(job, fresh, disk):
    drawn = ""
    if "noisy" in job.step.traits:
        found = re.match(r"<(\w+~)", _text(disk, job.writes[0]) or "")
        drawn = found[1] if found else "?~"
    paths = matching(job.reads, fresh.files)
    read = [f" {path}={fresh.files[path].partition('#')[0].rstrip(_ENDS)}" for path in paths]
    taken = [f" {fresh.results[name]}" for name in job.takes]
    return f"<{drawn}{job.label}{''.join(read + taken)}>"


def _needs(job, other):
    return other.name in (*job.behind, *job.takes) or matching(job.inputs, other.writes)


def _readers(job, fresh):
    return [other for other in fresh.jobs.values() if _needs(other, job)]


def dependants(job, fresh):
    return [fresh.jobs[name] for name in _blocked(fresh, {job.name}) - {job.name}]


def _blocked(fresh, failed):
    """The failed jobs, and those that cannot run without them."""
    blocked = set(failed)
    for job in fresh.jobs.values():
        if any(_needs(job, fresh.jobs[name]) for name in blocked):
            blocked.add(job.name)
    return blocked


def _unwanted(fresh, target):
    wanted = []
    for job in reversed(fresh.jobs.values()):
        if target.name in (job.name, job.step.name) or any(_needs(other, job) for other in wanted):
            wanted.append(job)
    return fresh.jobs.keys() - {job.name for job in wanted}


def _ancestry(step):
    return [step.name, *_ancestry(step.source)] if step else []
