import json
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.unprivileged import CHECKOUT
from tests.support.waiting import wait_until

RUN = ".pilotage/p"
CHAIN = """
    [steps.a]
    foreach = ["x", "y*"]
    run = 'echo "a $item" >> ran; cat source > "$item.a"'
    inputs = ["source"]
    outputs = ["$item.a"]

    [steps.b]
    foreach = {step = "a"}
    run = 'echo "b $item" >> ran; cat "$item.a" > "$item.b"'
    outputs = ["$item.b"]

    [steps.c]
    after = ["b"]
    run = 'echo c >> ran; cat ./*.b > all'
    outputs = ["all"]
"""
EVERYTHING = ["a x", "a y*", "b x", "b y*", "c"]
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(autouse=True)
def site(local):
    local.environment["PILOTAGE_SITE"] = str(
        local.write("site.toml", 'provider = "local"\n[allocation]\ncores = 2\n')
    )


def ran(local):
    """The jobs that ran since the last call."""
    path = local.folder / "ran"
    lines = path.read_text().splitlines() if path.exists() else []
    path.write_text("")
    return sorted(lines)


def status(local, run=RUN):
    return json.loads(local.pilotage("status", run, "--json", check=True).stdout)


def appears(local, name):
    wait_until((local.folder / name).exists, explain=local.logs)


def test_running_again_runs_only_what_changed_and_what_follows_it(local):
    local.write("p.toml", CHAIN)
    local.write("source", "1\n")
    local.pilotage("run", "p.toml", check=True)
    assert ran(local) == EVERYTHING

    assert "0 ran, 5 reused" in local.pilotage("run", "p.toml", check=True).stderr
    assert ran(local) == []

    (local.folder / "y*.a").unlink()
    local.pilotage("run", "p.toml", check=True)
    assert ran(local) == ["a y*"]  # It gives the same bytes again.

    local.write("source", "22\n")
    local.pilotage("resubmit", local.folder / RUN, cwd="/", check=True)
    assert ran(local) == EVERYTHING
    assert (local.folder / "all").read_text() == "22\n22\n"


@pytest.mark.slow
def test_editing_one_line_of_a_list_runs_that_line_and_forgets_its_failure(local):
    local.write("p.txt", "echo 1 >> ran\necho 1 >> ran\nfalse | true\n")
    assert local.pilotage("run", "p.txt").returncode == 1
    assert ran(local) == ["1", "1"]
    local.write("p.txt", "echo 2 >> ran\necho 1 >> ran\necho 1 >> ran\n")
    local.pilotage("run", "p.txt", check=True)
    assert ran(local) == ["2"]
    assert status(local)["jobs"]["failed"] == 0


@pytest.mark.slow
def test_failures_are_grouped_explained_and_run_again_only_when_asked(local):
    local.write(
        "p.toml",
        r"""
        [steps.a]
        foreach = {range = [1, 12]}
        run = '''echo a >> ran; echo "out $item"; printf '[/b]\e]0;x\a\n' >&2; test -e fixed'''
        [steps.b]
        after = "a"
        run = "echo b >> ran"
        """,
    )
    failed = local.pilotage("run", "p.toml")
    assert failed.returncode == 1
    for text in (failed.stderr, local.pilotage("why", RUN).stdout):
        assert "12 jobs of a failed" in text
        assert text.count(r"| [/b]\x1b]0;x\x07") == 1
    assert "Attempt 1, on " in local.pilotage("why", RUN, "a:3").stdout
    logs = local.pilotage("logs", RUN, "3")
    assert (logs.stdout, logs.stderr) == ("out 3\n", "[/b]\x1b]0;x\x07\n")
    assert ran(local) == ["a"] * 12

    local.write("fixed", "")
    assert local.pilotage("resubmit", RUN).returncode == 1
    assert ran(local) == []
    local.pilotage("resubmit", RUN, "--failed", check=True)
    assert ran(local) == ["a"] * 12 + ["b"]


def test_a_dry_run_and_a_bad_pipeline_create_nothing(local):
    local.write("p.toml", CHAIN)
    refused = local.pilotage("run", "p.toml")
    assert refused.returncode == 65
    assert 'p.toml: steps.a.inputs: "source" matches nothing' in refused.stderr
    local.write("source", "")
    assert (
        "a: 2 of 2 would run; new"
        in local.pilotage("run", "p.toml", "--dry-run", check=True).stdout
    )
    assert sorted(path.name for path in local.folder.iterdir()) == ["p.toml", "site.toml", "source"]


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_an_interrupted_run_ends_with_the_command_that_resumes_it(local, number):
    local.write("p.txt", f"touch started; {UNTIL_GO}; echo ended >> ran")
    driver = local.popen("pilotage", "run", "p.txt", "--run=-it's $(a) 5%")
    appears(local, "started")
    driver.send_signal(number)
    last = driver.communicate()[1].splitlines()[-1]
    assert driver.returncode == 128 + number
    assert shlex.split(last) == ["pilotage", "resubmit", str(local.folder / "-it's $(a) 5%")]
    wait_until(lambda: not local.processes())
    local.write("go", "")
    local.run("bash", "-c", last, check=True)
    assert ran(local) == ["ended"]


@pytest.mark.slow
@pytest.mark.parametrize("other", ["b/p.txt", pytest.param("a/p.sh", marks=pytest.mark.slow)])
def test_a_pipeline_cannot_take_over_the_run_of_another(local, other):
    local.write("a/p.txt", "echo 1 >> ../ran")
    local.write(other, "echo 1 >> ../ran")
    local.pilotage("run", "a/p.txt", check=True)
    refused = local.pilotage("run", other)
    assert (refused.returncode, ran(local)) == (65, ["1"])
    assert "a run of its own with --run" in refused.stderr


@pytest.mark.slow
def test_a_project_that_has_moved_keeps_its_finished_jobs(local):
    local.write("old/p.toml", CHAIN)
    local.write("old/source", "")
    local.pilotage("run", "p.toml", cwd=local.folder / "old", check=True)
    new = (local.folder / "old").rename(local.folder / "new")
    assert "0 ran, 5 reused" in local.pilotage("resubmit", RUN, cwd=new, check=True).stderr
    assert "0 ran, 5 reused" in local.pilotage("run", "p.toml", cwd=new, check=True).stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", [f"resubmit {RUN}", f"cancel {RUN}", "run p.txt --detach"])
def test_a_run_that_cannot_be_written_is_no_tempfail(local, command):
    local.write("p.txt", "true")
    local.pilotage("run", "p.txt", check=True)
    read_only = ["unshare", "-rm", "sh", "-ec", f'mount --bind -o ro {RUN} {RUN}; "$@"', "-"]
    if local.run(*read_only, "true").returncode:
        pytest.skip("needs mount namespaces")
    refused = local.run(*read_only, "pilotage", *command.split())
    assert refused.returncode == 65
    assert refused.stderr.endswith("a directory that you own and can write to.\n")
    assert "Nothing is lost" not in refused.stderr


@pytest.mark.slow
def test_a_later_glob_that_matches_nothing_stops_only_its_step(local):
    local.write(
        "p.toml",
        """
        steps.a = {run = "true"}
        steps.b = {run = "echo b >> ran", after = "a", foreach = "*.fq"}
        steps.c = {run = "echo c >> ran", after = "a"}
        """,
    )
    done = local.pilotage("run", "p.toml")
    assert (done.returncode, ran(local)) == (65, ["c"])
    assert 'steps.b.foreach: "*.fq" matches nothing' in done.stderr


@pytest.mark.slow
def test_eight_racing_drivers_run_each_job_once(local):
    local.write("p.toml", CHAIN)
    local.write("source", "")
    for _ in range(2):
        drivers = [local.popen("pilotage", "run", "p.toml") for _ in range(8)]
        said = [driver.communicate()[1] for driver in drivers]
        assert [driver.returncode for driver in drivers] == [0] * 8, said
        assert ran(local) == EVERYTHING
        local.write("source", "edited")


@pytest.mark.slow
def test_eight_racing_drivers_give_a_failed_job_one_more_attempt(local):
    # `late` is submitted as each driver hears of `gate`, which is after all eight have begun.
    local.write(
        "p.toml",
        f"""
        steps.early.run = "{UNTIL_GO}; echo early >> ran; exit 1"
        steps.gate.run = "{UNTIL_GO}; test -e fixed"
        steps.late = {{after = "gate", run = "echo late >> ran; exit 1"}}
        """,
    )
    local.write("go", "")
    assert local.pilotage("run", "p.toml").returncode == 1
    assert ran(local) == ["early"]
    (local.folder / "go").rename(local.folder / "fixed")
    drivers = [local.popen("pilotage", "run", "p.toml") for _ in range(8)]
    for driver in drivers:
        assert "done" in driver.stderr.readline()
    drivers[0].send_signal(signal.SIGSTOP)
    local.write("go", "")
    assert [driver.wait() for driver in drivers[1:]] == [1] * 7
    drivers[0].send_signal(signal.SIGCONT)
    assert drivers[0].wait() == 1
    assert ran(local) == ["early", "late"]


@pytest.mark.slow
def test_an_edit_stops_the_stale_job_that_fills_the_node(local):
    text = """
        steps.a = {run = "echo %s > value"}
        steps.b = {after = "a", cores = 2, run = "touch started; grep new value || sleep 999"}
    """
    local.write("p.toml", text % "old")
    driver = local.popen("pilotage", "run", "p.toml")
    appears(local, "started")
    driver.kill()
    local.write("p.toml", text % "new")
    local.pilotage("run", "p.toml", check=True, timeout=60)
    assert {state: n for state, n in status(local)["jobs"].items() if n} == {"done": 2}


@pytest.mark.slow
def test_a_run_from_before_an_edit_submits_nothing_over_the_new_version(local):
    text = f"""
        steps.a.run = "touch started; {UNTIL_GO}"
        steps.b = {{after = "a", run = "echo %s >> ran"}}
    """
    local.write("p.toml", text % "old")
    old = local.popen("pilotage", "run", "p.toml")
    appears(local, "started")
    local.write("p.toml", text % "new")
    new = local.popen("pilotage", "run", "p.toml")
    assert "A later `run` has taken over" in old.communicate()[1]
    assert "of 2 done" in new.stderr.readline()
    local.write("go", "")
    assert (old.returncode, new.wait(), ran(local)) == (75, 0, ["new"])


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["the terminal", "the planner", "the dispatcher"])
def test_later_steps_run_once_each_after_the_death_of(local, victim):
    local.write(
        "p.toml",
        f"""
        finally = 'echo "ended $PILOTAGE_STATUS" >> ran'
        steps.a = {{run = "touch started; {UNTIL_GO}; echo a >> ran; touch 1.part 2.part"}}
        steps.b = {{after = "a", foreach = "*.part", run = "echo $stem >> ran"}}
        """,
    )
    watcher = local.popen("pilotage", "run", "p.toml")
    appears(local, "started")
    if victim == "the terminal":
        watcher.send_signal(signal.SIGHUP)
    else:
        module = {"the planner": "pilotage.planner", "the dispatcher": "pilotage.dispatch"}[victim]
        next(each for each in local.processes() if module in each.cmdline()).kill()
    local.write("go", "")
    assert watcher.wait() == (-signal.SIGHUP if victim == "the terminal" else 0)
    wait_until(lambda: not local.processes(), explain=local.logs)
    assert ran(local) == ["1", "2", "a", "ended 0"]


@pytest.mark.slow
def test_a_detached_run_can_be_followed_cancelled_and_stopped(local):
    local.write(
        "p.toml",
        f"""
        steps.a = {{run = "echo first; {UNTIL_GO}; echo second"}}
        steps.b = {{run = "touch started; sleep 999"}}
        """,
    )
    local.pilotage("run", "p.toml", "--detach", check=True)
    appears(local, "started")
    assert set(status(local)["dispatcher"]) == {"host", "pid", "epoch"}
    logs, watch = (
        local.popen("pilotage", "logs", RUN, "1", "-f"),
        local.popen("pilotage", "watch", RUN),
    )
    assert logs.stdout.readline() == "first\n"
    local.write("go", "")
    assert logs.stdout.read() == "second\n"
    assert "Cancelled 1 job." in local.pilotage("cancel", RUN, "b", check=True).stderr
    assert "1 done, 0 failed, 1 cancelled" in watch.communicate()[0]
    wait_until(lambda: not local.processes())
    local.pilotage("dispatch", RUN, "--stop", check=True)
    assert status(local)["dispatcher"] is None


@pytest.mark.slow
@pytest.mark.parametrize("orphaned", [False, True])
def test_cancelling_a_whole_run_leaves_nothing_running(local, orphaned):
    local.write("p.txt", "touch started; sleep 999\n" * 5)
    driver = local.popen("pilotage", "run", "p.txt")
    appears(local, "started")
    if orphaned:
        pid = status(local)["dispatcher"]["pid"]
        driver.kill()
        next(process for process in local.processes() if process.pid == pid).kill()
    assert "Cancelled 5 jobs." in local.pilotage("cancel", RUN, check=True).stderr
    wait_until(lambda: not local.processes(), explain=local.logs)
    assert status(local)["jobs"]["cancelled"] == 5
    assert orphaned or driver.wait() == 1


@pytest.mark.slow
def test_a_worker_added_by_hand_runs_the_jobs(local):
    local.write("none.toml", 'provider = "local"\n[worker]\ninit = "sleep 999"\n')
    local.write("p.txt", "echo 1 >> ran")
    local.pilotage("dispatch", RUN, "--site", "none.toml", check=True)
    worker = local.popen("pilotage", "worker", RUN)
    local.pilotage("run", "p.txt", "--site", "none.toml", check=True)
    assert ran(local) == ["1"]
    local.pilotage("dispatch", RUN, "--stop", check=True)
    assert worker.wait(60) == 0


@pytest.mark.slow
def test_resubmit_finishes_a_scripts_jobs_and_says_to_run_it_again(local):
    script = """
        import pilotage
        with pilotage.Executor(run="r") as pool:
            pool.shell("test -e fixed; echo 1 >> ran").exception()
    """
    local.python(script, check=True)
    assert local.pilotage("resubmit", "r").returncode == 1
    local.write("fixed", "")
    assert "Run it again" in local.pilotage("resubmit", "r", "--failed", check=True).stderr
    assert ran(local) == ["1"]


@pytest.mark.slow
def test_a_closed_pipe_brings_no_traceback(local):
    local.write("p.txt", "seq 200000")
    local.pilotage("run", "p.txt", check=True)
    done = local.run("bash", "-c", f"pilotage logs {RUN} 1 | head -1")
    assert (done.stdout, done.stderr) == ("1\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["status", "watch", "why", "logs", "cancel", "resubmit", "worker"]
)
def test_a_directory_that_is_no_run_is_named(local, command):
    done = local.pilotage(command, "nowhere")
    assert done.returncode == 65
    assert "nowhere is not a Pilotage run" in done.stderr


@pytest.mark.slow
def test_the_demo_runs_without_the_bioinformatics_tools(local):
    tools = local.folder / "bin"
    tools.mkdir()
    subprocess.run(f"ln -s $(which bash env awk sort) {tools}", shell=True, check=True)
    done = local.run(sys.executable, CHECKOUT / "examples/demo.py", env={"PATH": tools}, check=True)
    assert "It lacks: bowtie2" in done.stdout
    assert "primes 1229\nlargest 9973\n" in done.stdout


@pytest.mark.slow
def test_a_job_that_fits_no_site_is_reported_before_anything_runs(local):
    text = """
        steps.a.run = "echo a >> ran"
        steps.b = {after = "a", run = "echo b >> ran", cores = %d}
    """
    local.write("p.toml", text % 64)
    refused = local.pilotage("run", "p.toml")
    assert (refused.returncode, ran(local)) == (78, [])
    assert "p.toml: steps.b: No allocation can run this job" in refused.stderr
    local.write("p.toml", text % 1)
    local.pilotage("run", "p.toml", check=True)
    local.write("p.toml", text % 64)  # It is done, so its size no longer matters.
    assert "0 ran, 2 reused" in local.pilotage("run", "p.toml", check=True).stderr


@pytest.mark.slow
def test_a_dry_run_counts_the_temporary_files_that_would_be_made_again(local):
    text = """
        steps.a = {foreach = [1, 2], run = "echo > $item.a", outputs = "$item.a", temporary = true}
        steps.b = {run = "cat 1.a 2.a > %s", inputs = ["1.a", "2.a"]}
    """
    local.write("p.toml", text % "old")
    local.pilotage("run", "p.toml", check=True)
    local.write("p.toml", text % "new")
    said = local.pilotage("run", "p.toml", "--dry-run", check=True).stdout
    assert "a: 2 of 2 would run; a job that has to run reads its temporary files" in said
    assert "b: 1 of 1 would run; its command changed" in said
