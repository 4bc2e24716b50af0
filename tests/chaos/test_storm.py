import pytest

from tests.chaos import storm


def weather(cluster, scheduler, kinds):
    report = storm.run(cluster, scheduler, jobs=800, seed=1)
    assert report.passed, f"{report.findings.figures()}\n{report}\n{cluster.logs()}"
    assert len(report.injected) == kinds
    assert report.executions > 800, "no attempt was cut off"


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.slurm(nodes=4)
def test_a_short_storm_on_slurm_breaks_no_promise(slurm):
    weather(slurm, "slurm", kinds=14)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_short_storm_on_htcondor_breaks_no_promise(htcondor):
    weather(htcondor, "htcondor", kinds=8)


def test_a_seed_fixes_the_order_of_the_faults():
    plans = [storm.plan("slurm", 22_400, seed) for seed in (1, 1, 2)]
    assert plans[0] == plans[1] != plans[2]
