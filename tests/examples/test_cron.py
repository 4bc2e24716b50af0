import pytest

from tests.support.examples import copy_example
from tests.support.waiting import wait_until


@pytest.mark.slow
def test_the_cron_line_finishes_a_run_once_a_node_is_free(slurm):
    copy_example(slurm, "cron", into="survey")
    survey = slurm.folder / "survey"
    *_, line = (survey / "crontab").read_text().splitlines()
    tick = ("sh", "-c", line.split(maxsplit=5)[5])
    other = slurm.occupy()

    start = ("run", "pipeline.toml", "--site", "site.toml", "--run", "run")
    assert slurm.pilotage(*start, cwd=survey).returncode == 75, slurm.logs()
    assert slurm.run(*tick).returncode == 75, slurm.logs()
    assert not list(survey.glob("*.square"))

    slurm.admin("scancel", other)
    wait_until(lambda: not slurm.admin("squeue", "-h"), every=0.2)
    overlapping = [slurm.popen(*tick) for _ in range(2)]
    assert [each.wait(90) for each in overlapping] == [0, 0], slurm.logs()
    assert (survey / "total.txt").read_text() == "2870\n"

    asked = slurm.squeue(ended=True)
    slurm.run(*tick, check=True)
    assert (survey / "cron.log").read_text().endswith("21 jobs done: 0 ran, 21 reused.\n")
    assert slurm.squeue(ended=True) == asked
