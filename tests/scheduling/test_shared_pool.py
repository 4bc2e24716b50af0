import signal
import subprocess

import pytest

pytestmark = pytest.mark.slow

# Each job is named by what its own script's `setup` returned.
SCRIPT = """
import sys, pilotage, executions

owner, count = sys.argv[1], int(sys.argv[2])

def job(number, gate):
    return executions.execute(f"{pilotage.context().setup}-{number}", gate)

with pilotage.Executor(run="run", setup=lambda: owner) as pool:
    futures = [pool.submit(job, n, f"{owner}-{n}") for n in range(count)]
    print("accepted" if futures[-1].id else "", flush=True)
    ending = input()
    if ending == "cancel":
        pool.shutdown(cancel_futures=True)
    elif ending == "raise":
        raise KeyboardInterrupt
    else:
        assert [future.result() for future in futures] == [f"{owner}-{n}" for n in range(count)]
"""


def attach(trial, owner, count, host="submit"):
    command = trial.runner.script(SCRIPT, f"{owner}.py")
    script = trial.start([*command, owner, count], stdin=subprocess.PIPE, host=host)
    trial.wait(lambda: "accepted" in script.output)
    return script


def tell(script, ending):
    print(ending, file=script.process.stdin, flush=True)


def release(trial, *names):
    for name in names:
        trial.jobs.open(name)


@pytest.fixture
def pool(trial):
    """Four cores, under a dispatcher whose terminal has hung up."""
    trial.site(allocation={"cores": 4, "min": 1})
    terminal = "pilotage dispatch run --site site.toml && kill -HUP 0"
    assert trial.runner.run("bash", "-c", terminal).returncode == -signal.SIGHUP
    return trial


def test_scripts_with_their_own_setups_share_the_cores_evenly(pool):
    early = attach(pool, "early", 20)
    pool.started(4)
    late = attach(pool, "late", 20, host="login2")
    release(pool, *(f"early-{n}" for n in range(4)))
    assert {each.name for each in pool.started(8)[4:]} == {"early-4", "early-5", "late-0", "late-1"}

    names = [f"{owner}-{n}" for owner in ("early", "late") for n in range(20)]
    release(pool, *names)
    for script in (early, late):
        tell(script, "wait")
        script.finish()
    pool.jobs.assert_ran_once(names)
    assert [each.state for each in pool.runner.squeue(ended=True)] == ["RUNNING"]
    pool.runner.pilotage("dispatch", "run", "--stop", check=True)
    pool.assert_queue_is_empty()


def test_a_script_that_cancels_or_is_interrupted_leaves_the_others_alone(pool):
    steady = attach(pool, "steady", 2)
    pool.started(2)

    quitter = attach(pool, "quitter", 50)
    pool.started(4)
    tell(quitter, "cancel")
    pool.wait(lambda: '"cancelled": 48' in pool.runner.pilotage("status", "run", "--json").stdout)
    release(pool, "quitter-0", "quitter-1")
    quitter.finish()

    interrupted = attach(pool, "interrupted", 50)
    pool.started(6)
    tell(interrupted, "raise")
    assert interrupted.process.wait(60) != 0

    release(pool, "steady-0", "steady-1")
    tell(steady, "wait")
    steady.finish()
    owners = ("steady", "quitter", "interrupted")
    assert pool.jobs.starts() == {f"{owner}-{n}": 1 for owner in owners for n in range(2)}
    assert [each.state for each in pool.runner.squeue(ended=True)] == ["RUNNING"]
    assert pool.holder().epoch == 1
