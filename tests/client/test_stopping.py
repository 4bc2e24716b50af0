"""Stopping a running job, and the options that give jobs a process of their own."""

import pytest

from tests.client.test_children import play, ran


def test_a_stopped_job_cleans_up_keeps_its_process_and_stays_stopped(local):
    source = """
        def trial():
            try:
                pilotage.report(0.5)
                time.sleep(600)
            except Exception:
                note("swallowed")
            finally:
                note("finally")

        def load():
            note("setup")

        with pilotage.Executor("site.toml", run="run", setup=load) as pool:
            job, queued = pool.submit(trial), pool.submit(note, "queued")
            if not (HERE / "resumed").exists():
                queued.stop()
                while job.progress is None:
                    time.sleep(0.02)
                print(job.cancel())
                job.stop()
            print([each.exception().cause for each in (job, queued)], job.progress)
            pool.submit(note, "next").result()
        """
    assert play(local, source) == ["False", "['stopped', 'stopped'] 0.5"]
    local.write("resumed", "")
    assert play(local, source) == ["['stopped', 'stopped'] 0.5"]
    assert ran(local) == ["finally", "next", "setup"]


def test_a_stopped_command_gets_sigterm(local):
    source = """
        with pilotage.Executor("site.toml") as pool:
            job = pool.shell("trap 'echo trapped > ran; exit 0' TERM; sleep 600 & touch up; wait")
            wait_for("up")
            job.stop()
            print(job.exception().cause, pool.shell("echo next").result().stdout.strip())
        """
    assert play(local, source) == ["stopped next"]
    assert ran(local) == ["trapped"]


@pytest.mark.slow
def test_a_job_that_ignores_the_stop_is_killed(local):
    source = """
        def stubborn():
            while True:
                try:
                    note("up")
                    time.sleep(600)
                except BaseException:
                    pass

        with pilotage.Executor("site.toml") as pool:
            job = pool.submit(stubborn)
            wait_for("ran")
            job.stop()
            print(job.exception().cause, pool.submit(abs, -1).result())
        """
    assert play(local, source) == ["stopped 1"]


@pytest.mark.parametrize("site", ["", "[worker]\nshared_filesystem = false"])
def test_setup_and_env_apply_to_some_jobs_and_a_setup_serves_every_size(local, site):
    source = """
        def load():
            note("load")
            return "model"

        def look():
            here = pilotage.context()
            return here.setup, here.cores, os.environ["OMP_NUM_THREADS"], os.environ.get("MODE")

        with pilotage.Executor("site.toml", run="run") as pool:
            for cores in (1, 2, 1):
                print(*pool.options(setup=load, cores=cores).submit(look).result())
            mode = (HERE / "mode").read_text()
            print(*pool.options(env={"MODE": mode}).submit(look).result())
            print(pool.options(env={"MODE": mode}).shell("printenv MODE").result().stdout.strip())
            print(*pool.submit(look).result())
        """
    for mode in ("fast", "exact"):
        local.write("mode", mode)
        assert play(local, source, 2, site) == [
            *("model 1 1 None", "model 2 2 None", "model 1 1 None"),
            *(f"None 1 1 {mode}", mode, "None 1 1 None"),
        ]
    assert ran(local) == ["load"]
