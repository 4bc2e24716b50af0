"""A holder that stands still for longer than the hold period, and then wakes."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.faults.trial import is_alive

pytestmark = pytest.mark.slow

USELESS_LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
enum { GETLK = 5, SETLK, SETLKW, OFD_GETLK = 36, OFD_SETLKW = 38 };
int flock(int fd, int operation) { errno = ENOLCK; return ANSWER; }
#define WRAP(name) int name(int fd, int what, void *argument) { \\
    if ((what >= GETLK && what <= SETLKW) || (what >= OFD_GETLK && what <= OFD_SETLKW)) \\
        return flock(fd, 0); \\
    return ((int (*)(int, int, void *)) dlsym(RTLD_NEXT, #name))(fd, what, argument); }
WRAP(fcntl) WRAP(fcntl64)
"""


def freeze_and_wake(trial, clients):
    """The first two jobs end while it is frozen, so it wakes to results and to free cores."""
    frozen, epoch = trial.dispatcher(), trial.holder().epoch
    frozen.suspend()
    trial.jobs.open("first")
    successor = trial.taken_over(epoch)
    running = trial.started(4)[2:]

    frozen.resume()
    trial.wait(lambda: not is_alive(frozen.pid))
    trial.outlast(running, 2)

    assert trial.holder().pid == successor.pid
    assert len(trial.jobs.all()) == 4
    trial.jobs.open()
    for client in clients:
        client.finish(0)
    trial.jobs.assert_ran_once(range(6))
    trial.assert_done_once(6)


def six_jobs(trial):
    return trial.listed([trial.jobs.command(n, "first" if n < 2 else "gate") for n in range(6)])


def test_a_holder_that_wakes_after_a_takeover_grants_nothing_and_harms_nothing(trial, slurm):
    clients = [trial.start(six_jobs(trial))]
    running = trial.started(2)
    clients.append(trial.start(trial.resubmit(), host="login2"))
    trial.outlast(running, 3)

    freeze_and_wake(trial, clients)

    assert len(slurm.squeue(ended=True)) == 1
    trial.assert_queue_is_empty()


def test_a_holder_that_wakes_after_the_run_is_over_leaves_it_as_it_is(here):
    script = here.start(here.sweep(4))
    here.started(2)
    frozen = here.dispatcher()
    frozen.suspend()
    here.jobs.open()
    script.finish(0)

    frozen.resume()
    here.wait(lambda: "lapsed" in Path(here.layout.log).read_text())

    here.start(here.sweep(4)).finish(0)
    here.jobs.assert_ran_once(range(4))
    here.assert_done_once(4)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("answer", [-1, 0], ids=["fail", "exclude nobody"])
def test_races_and_takeovers_are_safe_where_file_locks(here, answer):
    library = str(here.folder / "locks.so")
    build = ["cc", "-shared", "-fPIC", f"-DANSWER={answer}", "-o", library, "-xc", "-", "-ldl"]
    subprocess.run(build, input=USELESS_LOCKS, text=True, check=True)
    command = six_jobs(here)
    clients = [here.start(command, env={"LD_PRELOAD": library}) for _ in range(3)]
    here.started(2)
    assert library in Path(f"/proc/{here.holder().pid}/maps").read_text()

    freeze_and_wake(here, clients)
