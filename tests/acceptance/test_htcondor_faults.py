"""What goes wrong on a real pool, and what the user then sees."""

import json
import os
import signal

import pytest

from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.htcondor(nodes=1)]

SITE = 'provider = "htcondor"\n[allocation]\npoll = "2s"\n'
RUN = ("run", "pipeline.toml", "--site", "site.toml", "--run", "run")

# It writes down its starts on the node, and holds a lock there, so that an overlap fails it.
GATED = """
    [steps.gated]
    run = '''
    exec 9> /var/trial/lock && flock -n 9
    echo "$PILOTAGE_ATTEMPT" >> /var/trial/starts
    until [ -e /var/trial/go ]; do sleep 0.1; done
    echo "$PILOTAGE_ATTEMPT" > result
    '''
    outputs = ["result"]
"""


class Trial:
    """A pipeline of one job, which runs until the test lets it go."""

    def __init__(self, pool):
        self.pool = pool
        self.said = pool.folder / "command.log"
        self.shelf = pool.on_node("n1", "/var/trial")
        self.shelf.mkdir()
        self.shelf.chmod(0o777)
        pool.write("pipeline.toml", GATED)

    def start(self, site=SITE):
        self.pool.write("site.toml", site)
        with open(self.said, "a") as said:
            self.process = self.pool.popen("pilotage", *RUN, stderr=said)

    def until(self, condition):
        return wait_until(condition, every=0.3, explain=self.pool.logs)

    def starts(self):
        path = self.shelf / "starts"
        return path.read_text().split() if path.exists() else []

    def go(self):
        (self.shelf / "go").touch()

    def finish(self):
        self.go()
        self.process.communicate(timeout=90)
        assert self.process.returncode == 0, self.pool.logs()
        assert (self.pool.folder / "result").read_text().split() == self.starts()[-1:]
        self.until(lambda: not self.pool.queue())

    def why(self):
        return " ".join(self.pool.pilotage("why", "run").stdout.split())

    def kill(self):
        """kill -9 the command and its dispatcher."""
        status = json.loads(self.pool.pilotage("status", "run", "--json", check=True).stdout)
        self.process.kill()
        os.kill(status["dispatcher"]["pid"], signal.SIGKILL)


@pytest.fixture
def trial(htcondor):
    return Trial(htcondor)


@pytest.mark.parametrize("use", ["commands", "bindings"])
def test_a_bad_description_is_a_site_error_that_names_its_key(htcondor, trial, use):
    htcondor.write("site.toml", f'{SITE}[htcondor]\nuse = "{use}"\nrequirements = "Memory >"')
    done = htcondor.pilotage(*RUN)
    assert done.returncode == 78, done.stderr
    assert "Parse error" in done.stderr
    assert "htcondor.requirements" in done.stderr


def test_a_hold_that_cannot_pass_is_a_site_error_and_is_not_left_held(htcondor, trial):
    htcondor.write("site.toml", SITE + '[htcondor.submit]\ntransfer_input_files = "/absent/file"')
    done = htcondor.pilotage(*RUN)
    assert done.returncode == 78, done.stderr
    assert "/absent/file" in done.stderr
    assert [ad for ad in htcondor.queue() if ad["JobStatus"] != 3] == []


@pytest.mark.parametrize("use", ["commands", "bindings"])
def test_a_hold_that_passes_is_released(htcondor, trial, use):
    # The first start fails, because the node cannot run this wrapper yet.
    wrapper = trial.shelf / "wrapper"
    wrapper.write_text("#!/absent/interpreter\n")
    wrapper.chmod(0o755)
    htcondor.configure("USER_JOB_WRAPPER = /var/trial/wrapper", "n1")
    trial.start(f'{SITE}[htcondor]\nuse = "{use}"')
    trial.until(lambda: any(ad.get("NumHolds") for ad in htcondor.queue()))
    wrapper.write_text('#!/bin/sh\nexec "$@"\n')
    trial.finish()
    assert [ad["ClusterId"] for ad in htcondor.queue(ended=True)] == [1]


def test_a_submit_limit_is_waited_out(htcondor, trial):
    htcondor.configure("MAX_JOBS_PER_OWNER = 1")
    other = "executable = /bin/true\nhold = true\nqueue\n"
    htcondor.run("condor_submit", "-", input=other, check=True)
    trial.start()
    trial.until(lambda: "MAX_JOBS_PER_OWNER" in trial.why())
    htcondor.run("condor_rm", "1", check=True)
    trial.finish()


def test_a_request_that_nothing_matches_says_so_and_runs_once_something_does(htcondor, trial):
    trial.start(SITE + '[htcondor]\nrequirements = "TARGET.HasCheese =?= true"')
    trial.until(lambda: "No machines matched" in trial.why())
    assert "HasCheese" in trial.why()
    htcondor.configure("HasCheese = true\nSTARTD_ATTRS = HasCheese", "n1")
    trial.finish()


@pytest.mark.parametrize("command", ["condor_vacate_job", "condor_hold", "condor_rm"])
def test_a_job_whose_allocation_is_taken_away_runs_again_and_does_not_fail(
    htcondor, trial, command
):
    trial.start()
    trial.until(trial.starts)
    htcondor.run(command, "1", check=True)
    trial.until(lambda: len(trial.starts()) == 2)
    trial.finish()
    assert trial.starts() == ["1", "2"]


def test_a_job_runs_on_through_a_restart_of_the_schedd(htcondor, trial):
    trial.start()
    trial.until(trial.starts)
    htcondor.fault("stop-schedd")
    trial.until(lambda: "does not answer" in trial.said.read_text())
    htcondor.fault("start-schedd")
    trial.finish()
    assert trial.starts() == ["1"]


def test_a_worker_finds_the_successor_of_a_killed_dispatcher(htcondor, trial):
    trial.start()
    trial.until(trial.starts)
    trial.kill()
    trial.start()
    trial.finish()
    assert trial.starts() == ["1"]
    assert len(htcondor.queue(ended=True)) == 1


def test_an_orphans_results_come_back_through_output_transfer(htcondor, trial):
    site = SITE + 'idle = "1s"\n[worker]\nlease = "15s"'
    trial.start(site)
    trial.until(trial.starts)
    trial.kill()
    trial.go()
    trial.until(lambda: not htcondor.queue())
    assert list(htcondor.folder.glob("run/allocations/1/spool/*"))

    trial.start(site)
    trial.finish()
    assert trial.starts() == ["1"]


def test_a_job_that_is_held_for_memory_every_time_ends_in_a_site_error(htcondor, trial):
    policy = """
        PREEMPT = time() - JobStart > 4
        WANT_SUSPEND = False
        WANT_HOLD = True
        WANT_HOLD_SUBCODE = 102
        WANT_HOLD_REASON = "memory usage exceeded request_memory"
        MAXJOBRETIREMENTTIME = 0
    """
    htcondor.configure(policy, "n1")
    trial.start()

    trial.process.communicate(timeout=150)

    assert trial.process.returncode == 78, htcondor.logs()
    said = " ".join(trial.said.read_text().split())
    assert "allocation.memory" in said and "exceeded request_memory" in said
    trial.until(lambda: not htcondor.queue())


def test_a_job_that_outgrows_its_disk_ends_in_a_site_error_that_says_so(htcondor, trial):
    htcondor.configure("use POLICY : HOLD_IF_DISK_EXCEEDED", "n1")
    htcondor.write("pipeline.toml", '[steps.big]\nrun = "head -c 40M /dev/zero >big; sleep 99"')
    trial.start(SITE + 'disk = "10MB"')

    trial.process.communicate(timeout=150)

    assert trial.process.returncode == 78, htcondor.logs()
    said = " ".join(trial.said.read_text().split())
    assert "raise allocation.disk" in said and "disk usage exceeded" in said
