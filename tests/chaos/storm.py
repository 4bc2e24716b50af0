"""Runs the script round by round, strikes in each round, and has the outcome checked."""

import itertools
import random
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from tests.chaos import checker, faults
from tests.chaos.scene import HTCondorScene, SlurmScene

SCHEDULERS = {"slurm": (SlurmScene, faults.SLURM), "htcondor": (HTCondorScene, faults.HTCONDOR)}
_JOBS_PER_CYCLE = 7000  # In one cycle every kind of fault strikes.
_TEMPFAIL = 75


class Report(NamedTuple):
    findings: checker.Findings
    injected: Counter
    executions: int
    exits: list  # Of the last script, and of each `resubmit`.
    stall: str  # Why the storm could not go on to its end.

    @property
    def passed(self):
        return not (any(self.findings) or any(self.exits) or self.stall)


def plan(scheduler, jobs, seed):
    """For each round, the faults that strike together."""
    chance, sides, rounds = random.Random(seed), SCHEDULERS[scheduler][1], []
    for _ in range(max(1, jobs // _JOBS_PER_CYCLE)):
        submitting, cluster = (chance.sample(side, len(side)) for side in sides)
        rounds += zip(itertools.cycle(submitting), cluster)
    return rounds


def run(cluster, scheduler, jobs, seed, say=print):
    rounds, injected, stall = plan(scheduler, jobs, seed), Counter(), ""
    scene = SCHEDULERS[scheduler][0](cluster, jobs, len(rounds), seed)
    scene.start_script()
    try:
        for number, together in enumerate(rounds):
            _await_jobs(scene, jobs * number // len(rounds), say)
            say(f"Round {number + 1} of {len(rounds)}: {' and '.join(map(_name, together))}")
            with ThreadPoolExecutor() as threads:
                chances = (random.Random(f"{seed} {number} {_name(fault)}") for fault in together)
                injected.update(threads.map(_strike, itertools.repeat(scene), together, chances))
            scene.open(f"gate-{number}")
        _await_end(scene, say)
    except AssertionError:
        stall = traceback.format_exc()
    answers = checker.read_answers(scene.answers)
    findings = checker.check(range(jobs), scene.executions, answers, scene.allocations())
    exits = [command.returncode for command in (scene.script, *scene.resubmits)]
    return Report(findings, injected, len(scene.executions.all()), exits, stall)


def _name(fault):
    return fault.__name__.replace("_", " ")


def _strike(scene, fault, chance):
    def struck():
        try:
            return fault(scene, chance)
        except psutil.NoSuchProcess:
            return False

    time.sleep(chance.uniform(0, 1))
    scene.wait(struck, every=0.5)
    return _name(fault)


def _script_has_ended(scene, say):
    """Like its user, run it again after a tempfail."""
    if scene.script.poll() == _TEMPFAIL:
        say("The script ended with a tempfail, and is run again")
        scene.start_script()
    return scene.script.poll() is not None


def _await_jobs(scene, first, say):
    def begun():
        assert not _script_has_ended(scene, say), scene.cluster.logs()
        return any(int(each.name) >= first for each in scene.running())

    scene.wait(begun, every=0.5)


def _await_end(scene, say):
    scene.wait(lambda: _script_has_ended(scene, say))
    scene.wait(lambda: all(command.poll() is not None for command in scene.resubmits))
    scene.wait(lambda: not scene.dispatcher())
