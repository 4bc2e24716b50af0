import pytest

import pilotage

pytestmark = pytest.mark.slow


def test_on_slurm_a_job_checkpoints_before_the_end_and_its_replacement_is_ready(trial):
    trial.site(allocation={"cores": 1, "walltime": "1m", "max": 2})
    trial.runner.write(
        "pipeline.toml",
        """
        [steps.long]
        checkpoints = true
        run = '''
        if [ -e checkpoint ]; then cp checkpoint result; exit; fi
        trap 'squeue -h -o %T > queue; sleep 1; mv queue checkpoint; exit 0' TERM
        sleep 600 & wait
        '''
        """,
    )
    trial.start(["pilotage", "run", "pipeline.toml", "--site", "site.toml", "--run", "run"]).finish(
        timeout=150
    )
    # At the signal, SLURM was not yet ending the first allocation, and already had the second.
    assert (trial.folder / "result").read_text().split() == ["RUNNING", "RUNNING"]
    cut, done = trial.recorded("attempts")
    assert (cut["verdict"], done["verdict"]) == ("walltime", "done")
    trial.assert_queue_is_empty()


@pytest.mark.parametrize("known_from", ["time", "its step"])
def test_a_job_does_not_start_where_too_little_time_is_left(here, known_from):
    here.site(allocation={"cores": 1, "walltime": "14s"})
    with pilotage.Executor("site.toml", run="run") as pool:
        pool.shell("sleep 7").result()
        if known_from == "time":
            pool.options(time="10s").submit(int).result()
        else:
            pool.shell("sleep 0").result()
    *_, first, second = attempts = here.recorded("attempts")
    assert (second["attempt"], second["verdict"]) == (1, "done"), attempts
    assert first["allocation"] != second["allocation"]


def test_only_a_job_that_checkpoints_may_outlive_three_allocations(here):
    here.site(allocation={"cores": 2, "walltime": "5s"})
    with pilotage.Executor("site.toml", run="run") as pool:
        endless = pool.shell(here.jobs.command("endless", "gate"))
        saving = pool.options(checkpoints=True).shell(
            'if ((PILOTAGE_ATTEMPT < 5)); then sleep 600; fi; echo "$PILOTAGE_ATTEMPT"'
        )
        with pytest.raises(pilotage.SiteError, match=r"outlived 3 .*allocation\.walltime"):
            endless.result()
        assert int(saving.result().stdout) >= 5
    assert here.jobs.starts()["endless"] >= 3
    with pilotage.open("run") as run:
        assert run.job(endless.id).state == "waiting"
