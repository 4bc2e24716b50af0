"""The agent's job processes: starts jobs in them, watches their limits, and ends them."""

import errno
import importlib
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Optional

from pilotage.base import proc, system
from pilotage.base.errors import limit_reached
from pilotage.base.loop import Loop
from pilotage.wire import messages as m
from pilotage.worker.agent import endings
from pilotage.worker.agent.leases import Leases
from pilotage.worker.agent.process import Feed, Process
from pilotage.worker.agent.process_config import ProcessConfigBuilder
from pilotage.worker.agent.relay import Relay
from pilotage.worker.agent.resources import Cgroup
from pilotage.worker.agent.slots import LENT, Job, Outcome, Slot
from pilotage.worker.guard_link import MAX_PROCESSES
from pilotage.worker.job import failures, pipes
from pilotage.worker.job.commands import SIGNAL_WAIT

_SLOW = 0.02  # A job that lasts this long is announced, and those behind it are taken back.
_MEASURE_INTERVAL = 0.1  # The shortest time between two readings of the process table.
_OUTPUT = 0.5
_CLEANUP = 30.0  # Seconds for a process that is no longer needed to exit.
_NEVER = float("inf")


class JobProcesses:
    def __init__(
        self,
        leases: Leases,
        configs: ProcessConfigBuilder,
        loop: Loop,
        cgroup: Cgroup,
        relay: Relay,
        finish: Callable[[Job, Outcome], None],
    ) -> None:
        self.processes: dict[int, Process] = {}
        self._leases = leases
        self._configs = configs
        self._loop = loop
        self._cgroup = cgroup
        self._relay = relay
        self._parents: dict[Job, Process] = {}  # The running jobs that have submitted jobs.
        self._finish = finish
        self._idle: list[Process] = []
        self._on_last_job: list[Process] = []  # They need more jobs soon.
        self._cells = list(range(MAX_PROCESSES))
        self._waiting: dict[Job, tuple[float, Outcome]] = {}  # See `endings.wait_for_signal`.
        self._ending = ""  # The verdict of every job, once the allocation is ending.
        self._unrelated: set[tuple[int, int]] = set()
        self._oom_kills, self._oom_at = cgroup.oom_kills(), -_NEVER
        self.due = self._measure_due = self._output_due = 0.0
        self._slept = 0.0

    # --- Starting

    def start(self, now: float) -> None:
        while taken := self._leases.start(now):
            slot, jobs = taken
            first = jobs[0]
            theirs = first.context.python
            if not first.spec.shell and theirs and _minor(theirs) != _minor(system.PYTHON):
                self._refuse(slot, jobs, endings.incompatible(theirs, system.PYTHON))
                continue
            try:
                process = self._process_for(first, slot, now)
            except OSError as error:
                summary = (
                    f"the node cannot start a process: {limit_reached(error) or error.strerror}"
                )
                detail = m.Detail(cause="exit", summary=summary)
                self._refuse(slot, jobs, Outcome(m.TEMPFAIL, detail=detail))
                continue
            process.slot, process.since = slot, now
            self._order(process, slot, jobs, now)
        while self._on_last_job:
            process = self._on_last_job.pop()
            usable = process.code is None and not (process.killed or process.stopping)
            usable = usable and not (process.jobs and process.jobs[0] in self._parents)
            if usable and process.slot and len(process.jobs) == 1:
                jobs = self._leases.follow(process.jobs[0], process.slot, now)
                self._order(process, process.slot, jobs, now)

    def _order(self, process: Process, slot: Slot, jobs: list[Job], now: float) -> None:
        if jobs:
            rows = list(map(self._configs.row, jobs))
            resized = None
            if process.cores != len(slot.cores):
                process.cores = len(slot.cores)
                resized = process.cores, self._configs.for_slot(jobs[0], slot)
            process.order(jobs, rows, self._leases.deadline.at, self._configs.cpus(slot), resized)
            if process.orders.unsent:
                self._flush(process, process.orders)
            self.due = min(self.due, now + _SLOW)

    def _refuse(self, slot: Slot, jobs: list[Job], outcome: Outcome) -> None:
        self._leases.slots.release(slot)
        for job in jobs:
            self._finish(job, outcome)

    def _process_for(self, job: Job, slot: Slot, now: float) -> Process:
        kind = self._configs.kind(job, slot)
        for process in reversed(self._idle):
            if process.kind == kind:
                self._idle.remove(process)
                if not 0 < job.memory < process.config.inherited[0]:
                    return process
                # The job is not charged for that memory, but the node must not run out of it.
                process.retire(now + _CLEANUP)
                break
        surplus = len(self._idle) - self._leases.hello.cores
        for index, process in enumerate(self._idle.copy()):
            if index < surplus or set(process.kind[0]) & set(slot.gpus):  # It holds GPU memory.
                self._idle.remove(process)
                process.retire(now + _CLEANUP)
        if not self._cells:
            raise OSError(errno.ENOMEM, f"{MAX_PROCESSES:,} jobs are running or waiting on it")
        process = Process(kind, self._configs.build(job, slot, self._cells[-1]))
        process.first_began = now
        self._cells.pop()
        self.processes[process.pid] = process
        self._loop.watch(process.ends.wakeup, partial(self._on_wakeup, process))
        for stream in (process.ends.stdout, process.ends.stderr):
            self._loop.watch(stream, partial(self._on_output, process))
        return process

    def _flush(self, process: Process, feed: Feed) -> None:
        if process.code is None:
            feed.flush()
            if feed.unsent:
                ready = partial(self._flush, process, feed)
                self._loop.watch(feed.descriptor, ready, reading=False, writing=True)
            else:
                self._loop.unwatch(feed.descriptor)

    # --- Jobs that submit jobs

    def pass_on_child_ends(self) -> None:
        ends, self._leases.child_ends = self._leases.child_ends, []
        for job, rows in ends:
            self._relay.to_job(job, rows, partial(self._send_news, job))

    def _send_news(self, job: Job, news: Any) -> None:
        if (process := self._parents.get(job)) and process.code is None:
            process.news.add(news)
            self._flush(process, process.news)

    def _on_request(self, process: Process, kind: str, content: Any) -> None:
        job = process.jobs[0]
        if job not in self._parents:
            self._parents[job] = process
            self._leases.announce(job)
            self._leases.give_back(process.take_back())  # They must not wait behind it.
            # Many processes will now be started, which is quicker once this is loaded.
            importlib.import_module("pilotage.worker.job.children.family")
        if kind == pipes.AWAIT and process.slot is not None:
            self._leases.slots.release(process.slot)
            process.slot = LENT
        self._relay.from_job(job, kind, content)

    # --- Listening

    def _on_wakeup(self, process: Process) -> None:
        if process.code is None:
            system.read_ready(process.ends.wakeup, 512)
            self._read_reports(process)

    def _on_output(self, process: Process) -> None:
        # A process with unread output starts no other job until we release it. So unless a report
        # has just made us release it, the output is the first job's.
        if process.code is None and process.has_output() and not self._read_reports(process):
            ownerless = process.read_output()
            if ownerless and process.retired:
                system.log(f"while cleaning up: {ownerless.decode(errors='replace').rstrip()}")

    def _read_reports(self, process: Process) -> bool:
        """Take in its reports, and say whether one of them came with output."""
        reports = process.reports()
        if not reports:
            return False
        now, jobs, printed = system.clock(), process.jobs, False
        job, total, count = None, 0, 0
        for report in reports:
            if len(report) < 7:
                self._on_notice(process, report, now)
                continue
            if len(jobs) == 1 and (process.killed or (self._ending and not process.config.shell)):
                process.kill()  # It may run again elsewhere, so its whole tree must go first.
                break
            if report[6]:
                printed = True
                process.read_output()
                process.release()
            job, outcome = jobs[0], Outcome._make(report[:6])
            total, count = total + outcome.duration, count + 1
            # Most jobs are short and plain. Only the first can have been watched or have printed.
            if (
                count == 1
                or job.children
                or report[6]
                or outcome.detail
                or outcome.peak
                or self._ending
            ):
                self._end(process, outcome, now)
            else:
                self._finish(jobs.popleft(), outcome)
        if job is not None:
            process.since = now
            self._leases.slots.observe(job.spec.step, total / count)
            self._release_if_idle(process)
            if len(jobs) == 1:
                self._on_last_job.append(process)
        return printed

    def _on_notice(self, process: Process, report: tuple[Any, ...], now: float) -> None:
        if report[0] == pipes.PREPARED:
            process.preparing, process.since, process.first_began = False, now, now
        elif not process.jobs or process.jobs[0].key[0] != report[1]:
            return
        elif report[0] != pipes.PROGRESS:
            self._on_request(process, report[0], report[2])
        else:
            self._leases.announce(process.jobs[0])
            self._leases.progress(process.jobs[0], report[2])

    def _end(self, process: Process, outcome: Outcome, now: float, crashed: bool = False) -> None:
        job = process.jobs.popleft()
        self._parents.pop(job, None)
        last_words = process.last_words() if crashed else ""
        for output in process.take_output(last=True):
            self._leases.output(job, output)
        kill_verdict = (self._ending, None) if self._ending else process.kill_verdict
        if not kill_verdict and endings.passed_memory(job.memory, outcome, process.peak):
            kill_verdict = endings.over_memory(job.memory)
        if process.peak > outcome.peak:
            outcome = outcome._replace(peak=process.peak)
        if last_words and outcome.detail:
            outcome.detail["traceback"] = last_words
        wait = 0.0
        if outcome.verdict == m.UNSTARTED:
            pass
        elif kill_verdict:
            outcome = endings.killed(outcome, *kill_verdict, last_words)
            if job.gently:
                outcome = outcome._replace(result=job.progress)
        else:
            traps = process.traps or (job.spec.shell and b"trap " in job.payload)
            # A parent's time was mostly its children's, and its own parent is waiting in turn.
            own = outcome._replace(duration=0) if job.children else outcome
            wait = endings.wait_for_signal(own, traps, crashed)
        if endings.failed(outcome) and self._last_oom_kill(now) >= process.since:
            outcome, wait = endings.beside_oom_kill(outcome), 0.0
        process.peak, process.traps, process.kill_verdict = 0, False, None
        if process.stopping and not self._ending:
            process.stopping, process.kill_at = False, _NEVER
        if wait:
            self._waiting[job] = now + wait, outcome
            self.due = min(self.due, now + wait)
        else:
            self._finish(job, outcome)

    def _release_if_idle(self, process: Process) -> None:
        # The slot of a killed process is free only when all that it started is gone.
        if process.jobs or process.slot is None or process.killed or process.code is not None:
            return
        self._leases.slots.release(process.slot)
        process.slot = None
        process.config.jobs[process.config.cell] = 0
        self._idle.append(process)

    def _last_oom_kill(self, now: float) -> float:
        """When a kill for memory was last noticed. The kernel only counts them."""
        kills = self._cgroup.oom_kills()
        if kills > self._oom_kills:
            self._oom_kills, self._oom_at = kills, now
        return self._oom_at

    # --- Ending

    def reap(self, now: float) -> None:
        for pid, code in system.reap()[0].items():
            process = self.processes.get(pid)
            if process is None or process.code is not None:
                continue
            process.code = code
            self._loop.unwatch(*(end for end in process.ends if end != process.ends.claims))
            self._take_back(process)
            if process in self._idle:
                self._idle.remove(process)
            # What it started may be writing a checkpoint, on the signal that ended the process.
            if not (self._ending and process.jobs) or process.killed:
                terminated = code == -signal.SIGTERM and bool(process.jobs)
                process.kill_at = now + SIGNAL_WAIT * terminated
        self.due = now

    def _finish_dead(self, dead: list[Process], now: float) -> None:
        living = [pid for pid, process in self.processes.items() if process.code is None]
        if all(process.killed for process in dead):
            if not system.kill_below(living):
                return
        elif any(not p.ended for p in proc.Table().below(os.getpid(), living)):
            return
        for process in dead:
            process.kill()
            process.read_output()
            if process.jobs:
                detail = failures.exited(process.code or 0)
                verdict = m.TEMPFAIL if process.code == failures.TEMPFAIL_EXIT else m.FAILED
                if process.preparing:
                    summary = f"the setup function's process {detail['summary']}"
                    verdict = m.NODE_FAULT
                    detail.update({"cause": "setup", "summary": summary})
                lasted = int((now - process.since) * 1e6)
                outcome = Outcome(verdict, time.time_ns() // 1000 - lasted, lasted, 0, b"", detail)
                self._end(process, outcome, now, crashed=True)
            if process.slot is not None:
                self._leases.slots.release(process.slot)
            process.close()
            self._cells.append(process.config.cell)
            del self.processes[process.pid]

    def _take_back(self, process: Process) -> None:
        """Take back all of a process's jobs but the one that is running."""
        self._leases.give_back(process.take_back())
        self._read_reports(process)
        self._release_if_idle(process)

    def _kill_job(self, process: Process, verdict: str, detail: Optional[m.Detail]) -> None:
        job = process.jobs[0]
        self._take_back(process)
        if process.jobs and process.jobs[0] is job:
            process.kill_verdict = process.kill_verdict or (verdict, detail)
            if detail is None and job.gently:
                process.stop(system.clock())
            elif detail is None:
                process.kill()
            else:
                process.kill_with_stack(system.clock())

    def withdraw_jobs(self) -> None:
        """Take back or kill the jobs that the leases have withdrawn. Announce those that go on."""
        jobs, self._leases.disturbed = set(self._leases.disturbed), []
        for process in self.processes.values():
            if jobs.isdisjoint(process.jobs):
                continue
            self._take_back(process)
            if process.jobs and process.jobs[0].kill_verdict:
                self._kill_job(process, process.jobs[0].kill_verdict, None)
            elif process.jobs:
                self._leases.announce(process.jobs[0])
        for job in jobs.intersection(self._waiting):
            outcome = self._waiting[job][1]
            if not job.kill_verdict:
                self._leases.announce(job)
                continue
            del self._waiting[job]
            if outcome.verdict != m.DONE:
                outcome = Outcome(job.kill_verdict, *outcome[1:4])
            self._finish(job, outcome)

    def terminate(self, verdict: str, grace: float, now: float, signalled: bool) -> None:
        """The allocation is ending. With `signalled`, jobs may have heard of it before we did."""
        first = not self._ending
        self._ending = self._ending or (verdict if signalled else "")
        for process in self.processes.values():
            self._take_back(process)
        for job, (_, outcome) in self._waiting.items():
            self._finish(job, Outcome(verdict, *outcome[1:4]) if signalled else outcome)
        self._waiting.clear()
        self._ending = self._ending or verdict
        busy = [process for process in self.processes.values() if process.jobs]
        for process in busy:
            process.kill_at = now + grace if first else min(process.kill_at, now + grace)
        if first and busy:
            living = [process.pid for process in busy if process.code is None]
            table = proc.Table()
            below = [each.pid for pid in living for each in table.below(pid)]
            system.send([*living, *below], signal.SIGTERM)
        self.due = now

    def retire(self, kill_at: float) -> None:
        """Let the idle processes clean up and exit."""
        while self._idle:
            self._idle.pop().retire(kill_at)
            self.due = min(self.due, kill_at)

    # --- Watching

    def tick(self, now: float) -> None:
        """Act on the time. Call again by `due`."""
        if now < self.due:
            return
        slept, self._slept = self._leases.deadline.slept - self._slept, self._leases.deadline.slept
        for job in [job for job, (due, _) in self._waiting.items() if due <= now]:
            self._finish(job, self._waiting.pop(job)[1])
        self.due = now + _MEASURE_INTERVAL if self._leases.live else _NEVER
        for process in self.processes.values():
            if slept:  # A suspension is not the job's time.
                process.since = min(now, process.since + slept)
            if process.kill_at <= now:
                process.kill()
            if process.jobs and process.code is None and not process.killed:
                self._watch(process, now)
            self.due = min(self.due, process.kill_at)
        if dead := [process for process in self.processes.values() if process.code is not None]:
            self._finish_dead(dead, now)
            self.due = min(self.due, now + _SLOW)
        if now >= self._measure_due:
            self._measure(now)
        if now >= self._output_due:
            self._output_due = now + _OUTPUT
            for process in self.processes.values():
                for output in process.take_output(last=False):
                    self._leases.output(process.jobs[0], output)
        self.due = min([self.due, *(due for due, _ in self._waiting.values())])

    def _watch(self, process: Process, now: float) -> None:
        if not process.jobs[0].announced or len(process.jobs) > 1:
            self._read_reports(process)
            if process.jobs and now >= process.since + _SLOW:
                step = process.jobs[0].spec.step
                self._leases.slots.observe(step, (now - process.since) * 1e6)
                self._take_back(process)
                if process.jobs:
                    self._leases.announce(process.jobs[0])
            elif process.jobs:
                self.due = min(self.due, process.since + _SLOW)
        limit = process.jobs[0].time if process.jobs and not process.preparing else 0
        if limit and not self._ending:
            if now >= process.since + limit:
                self._kill_job(process, *endings.over_time(limit))
            else:
                self.due = min(self.due, process.since + limit)

    def _measure(self, now: float) -> None:
        """Measure the memory of the longer jobs, in at most 2% of the agent's time."""
        watched = [
            process
            for process in self.processes.values()
            if process.jobs
            and process.jobs[0].announced
            and not (process.killed or process.jobs[0].waits)
            and process.code is None
        ]
        if not watched:
            return
        self._last_oom_kill(now)  # Or a later job would be taken to have run beside it.
        table = proc.Table(self._unrelated)
        self._unrelated = table.unrelated()
        roots = {root.pid: root for root in table.children.get(os.getpid(), ())}
        for process in watched:
            tree, limit = _own_tree(process, table), process.jobs[0].memory
            if not process.config.shell and process.pid in roots:
                tree.append(roots[process.pid])
            inherited = process.config.inherited[0]
            used = sum(map(proc.own_memory, tree)) - inherited
            if 0 < limit < used and len(tree) > 1:
                used = sum(proc.own_memory(each, divided=True) for each in tree) - inherited
            process.peak = max(process.peak, used)
            process.traps = any(each.traps for each in tree)
            if 0 < limit < used and not self._ending:
                self._kill_job(process, *endings.over_memory(limit))
        self._measure_due = now + min(
            2.0, max(_MEASURE_INTERVAL * 0.9, 50 * (system.clock() - now))
        )


def _own_tree(process: Process, table: proc.Table) -> list[proc.Process]:
    """The descendants of a job process, without those that earlier calls left running."""
    children = table.children.get(process.pid, ())
    began = process.since - _SLOW  # The kernel's start times are coarse.
    earlier = [each.pid for each in children if process.first_began <= each.started < began]
    return table.below(process.pid, () if process.config.shell else earlier)


def _minor(version: str) -> list[str]:
    return version.split(".")[:2]
