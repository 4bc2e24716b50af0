"""What the commands that look at a run show, and where they work."""

import contextlib
import json
import os
import pty
import re

import psutil
import pytest

from pilotage.cli.display import overview
from pilotage.inspection import reasons
from tests.support.waiting import wait_until

RUN = ".pilotage/p"
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def on_a_terminal(runner, *arguments, **variables):
    ours, theirs = pty.openpty()
    variables["TERM"] = "xterm-256color"
    process = runner.popen("pilotage", *arguments, env=variables, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while data := terminal.read(4096):
            shown += data
    assert process.wait() == 0, shown
    return shown


@pytest.mark.slow
def test_failures_that_differ_only_in_particulars_are_one_group(local):
    local.python(
        """
        import pilotage
        def work(n):
            if n % 3:
                raise ValueError(f"{n * 0.37} can't be in row {n}")
            open(f"/absent/{'x' * n}.txt")
        with pilotage.Executor(run="run") as pool:
            jobs = [pool.submit(work, n) for n in range(60)]
            jobs += [pool.shell(f"exit {n}") for n in "23"]
        """,
        check=True,
    )
    said = local.pilotage("why", "run", check=True).stdout
    assert sorted(re.findall(r"(?m)^(\d+) jobs? of \w+ (failed.*?: \w+)", said)) == [
        ("1", "failed: exited"),
        ("1", "failed: exited"),
        ("20", "failed like this: FileNotFoundError"),
        ("40", "failed like this: ValueError"),
    ]
    report = local.pilotage("report", "run", "-o", "-", check=True).stdout
    assert report.count('class="cause"') == 4


def test_a_longer_wait_for_the_same_reason_is_no_news():
    assert reasons.gist(["queued for 9.5 s"]) == reasons.gist(["queued for 12 min"])
    assert reasons.gist(["queued: Priority"]) != reasons.gist(["queued: Resources"])


def test_any_text_runs_without_a_locale_and_an_ascii_one_is_drawn_in_ascii(local):
    local.write("données.csv", "sample\nBé\n")
    local.write("é.in", "1")
    local.write(
        "p.toml",
        """
        [steps."étape"]
        foreach = {csv = "données.csv"}
        run = 'echo "à $item" | tee "$item.txt"'
        inputs = ["é.in"]
        outputs = ["$item.txt"]
        """,
    )
    refused = local.pilotage("run", "p.toml", env=ASCII)
    assert refused.returncode == 65 and "PYTHONUTF8=1" in refused.stderr
    local.pilotage("run", "p.toml", env={"LC_ALL": "C"}, check=True)
    assert (local.folder / "Bé.txt").read_text() == "à Bé\n"
    assert "1 reused" in local.pilotage("run", "p.toml", check=True).stderr
    assert "à Bé\n" in local.pilotage("logs", RUN, "étape", env={"LC_ALL": "C"}, check=True).stdout
    shown = on_a_terminal(local, "watch", RUN, **ASCII)
    assert shown.isascii() and b"#" * 10 in shown


@pytest.mark.slow
def test_no_color_leaves_the_bar_without_colour(local):
    local.write("list", "sleep 1")
    colour = re.compile(rb"\x1b\[[0-9;]*[349][0-9;]+m")
    local.environment.pop("NO_COLOR", None)
    assert colour.search(on_a_terminal(local, "run", "list", "--run", "a"))
    assert not colour.search(on_a_terminal(local, "run", "list", "--run", "b", NO_COLOR="1"))


@pytest.mark.slow
def test_an_output_that_shows_late_is_waited_for(local):
    local.write("p.toml", 'steps.a = {run = "touch ended", outputs = ["late"]}')
    driver = local.popen("pilotage", "run", "p.toml")
    wait_until((local.folder / "ended").exists)
    local.run("sh", "-c", "sleep 0.5; touch late")
    assert driver.wait() == 0


@pytest.mark.slow
def test_another_login_node_can_look_and_cancel_with_and_without_a_dispatcher(slurm):
    def there(*arguments):
        done = slurm.pilotage(*arguments, host="login2", check=True)
        return done.stdout + done.stderr

    def status():
        return json.loads(there("status", RUN, "--json"))

    slurm.write("site.toml", 'provider = "slurm"\n[allocation]\ncores = 1')
    slurm.write("p.toml", "steps.a = {foreach = ['x', 'y', 'z'], run = 'touch up; sleep 999'}")
    driver = slurm.popen("pilotage", "run", "p.toml", "--site", "site.toml")
    wait_until((slurm.folder / "up").exists, explain=slurm.logs)
    wait_until(lambda: status()["jobs"]["running"] == 1)
    holder = status()["dispatcher"]
    assert "2 jobs waiting, 1 running" in there("why", RUN)
    watch = slurm.popen("pilotage", "watch", RUN, host="login2")
    assert watch.stdout.readline().startswith("2 waiting, 1 running")
    assert "Cancelled 1 job." in there("cancel", RUN, "z")
    assert status()["dispatcher"] == holder

    driver.terminate()
    assert (driver.wait(), watch.wait()) == (143, 0)
    wait_until(lambda: status()["dispatcher"] is None)
    assert "has no dispatcher" in there("why", RUN)
    assert "no dispatcher" in there("watch", RUN)
    assert "Cancelled 2 jobs." in there("cancel", RUN, "a")
    assert status()["jobs"]["cancelled"] == 3
    wait_until(lambda: not slurm.squeue())


@pytest.mark.slow
@pytest.mark.htcondor(nodes=1)
def test_logs_follow_a_job_on_a_node_that_shares_no_files(htcondor):
    htcondor.write("p.toml", "steps.a.run = 'echo first; sleep 999'")
    assert "transfer_input_files" in (
        htcondor.pilotage("run", "p.toml", "--site", "htcondor", "--show-script", check=True).stdout
    )
    assert htcondor.queue() == []
    htcondor.write("site.toml", 'provider = "htcondor"')
    htcondor.pilotage("run", "p.toml", "--site", "site.toml", "--detach", check=True)
    logs = htcondor.popen("pilotage", "logs", "-f", RUN)
    assert [logs.stdout.readline() for _ in range(2)] == ["==> job 1 (a) <==\n", "first\n"]
    htcondor.pilotage("cancel", RUN, check=True)
    assert logs.wait() == 0


@pytest.mark.slow
def test_a_job_that_asks_for_another_try_is_named_as_the_reason(local):
    local.write("p.toml", 'steps.a.run = "exit 75"')
    local.popen("pilotage", "run", "p.toml")
    wait_until(lambda: "Job 1 (a) exited 75" in local.pilotage("why", RUN).stdout)


TWO_STEPS = """
    steps.a.run = "touch started; until [ -e go ]; do sleep 0.05; done; echo first"
    steps.b = {after = "a", foreach = "g?", run = "echo second"}
"""


@pytest.mark.slow
def test_a_run_that_was_interrupted_does_not_look_finished(local):
    local.write("p.toml", TWO_STEPS)
    driver = local.popen("pilotage", "run", "p.toml")
    wait_until((local.folder / "started").exists)
    assert (
        'The step "b" has no jobs yet. It comes after a.' in local.pilotage("why", RUN, "b").stdout
    )
    assert "has no jobs yet" in local.pilotage("cancel", RUN, "b").stderr
    driver.terminate()
    wait_until(lambda: not local.processes())
    for command in ("status", "why"):
        said = local.pilotage(command, RUN, check=True).stdout
        assert "Steps that have not started: b." in said
        assert "pilotage resubmit" in said


@pytest.mark.slow
def test_logs_follow_a_step_that_has_not_started(local):
    local.write("p.toml", TWO_STEPS)
    local.pilotage("run", "p.toml", "--detach", check=True)
    wait_until((local.folder / "started").exists)
    logs = local.popen("pilotage", "logs", RUN, "b", "-f")
    wait_until(lambda: logs.poll() is not None or psutil.Process(logs.pid).net_connections())
    local.write("go", "")
    assert logs.communicate() == ("==> job 2 (b: go) <==\nsecond\n", "")


@pytest.mark.slow
def test_a_fault_of_the_site_is_told_once_and_not_after_it_is_mended(local):
    local.write("p.toml", TWO_STEPS.replace("steps.b =", "steps.a.cores = 2\nsteps.b ="))
    local.write("site.toml", "[allocation]\ncores = 1")
    assert local.pilotage("run", "p.toml", "--site", "site.toml").returncode == 78
    local.write("site.toml", '[allocation]\ncores = 2\n[worker]\npython = "absent"')
    assert local.pilotage("resubmit", RUN).returncode == 78
    wait_until(lambda: not local.processes())
    assert local.pilotage("why", RUN).stdout.count("no Python was found") == 1

    local.write("site.toml", "[allocation]\ncores = 2")
    driver = local.popen("pilotage", "resubmit", RUN)
    wait_until((local.folder / "started").exists)
    wait_until(lambda: "1 running" in local.pilotage("why", RUN).stdout)
    assert "No allocation can" not in local.pilotage("why", RUN).stdout
    driver.terminate()
    wait_until(lambda: not local.processes())
    said = local.pilotage("why", RUN).stdout
    assert "no Python was found" not in said
    assert re.search(r"Earlier, at .*: No allocation can run", said)


@pytest.mark.parametrize("width", [60, 80, 200])
def test_the_bars_of_watch_fit_the_terminal(width):
    jobs = {"waiting": 1, "running": 0, "done": 1, "failed": 0, "cancelled": 0}
    step = {"step": "align", "jobs": jobs, "duration": 1.0, "rate": None}
    state = {"jobs": jobs, "steps": [step], "allocations": [], "dispatcher": None}
    row = overview.lines(state, [], width=width)[1]
    assert len(row) <= width
    assert ("━·" in row) == (width > 60)


@pytest.mark.slow
@pytest.mark.parametrize("shared", ["true", "false"])
def test_a_failure_on_a_node_without_the_files_points_to_inputs(local, shared):
    local.write("site.toml", f"[worker]\nshared_filesystem = {shared}")
    local.write("p.toml", 'steps.a.run = "cat absent"')
    said = local.pilotage("run", "p.toml", "--site", "site.toml").stderr
    assert ("only its declared `inputs`" in said) == (shared == "false")
