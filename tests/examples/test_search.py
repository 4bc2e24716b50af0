import re

import pytest

from tests.support.examples import copy_example


@pytest.mark.slow
@pytest.mark.slurm(nodes=1)
def test_trials_share_a_gpu_and_pruned_ones_stop_early_in_processes_that_live_on(slurm):
    pytest.importorskip("optuna")
    copy_example(slurm, "search")

    done = slurm.run(slurm.interpreter, "search.py", env={"PILOTAGE_SITE": "site.toml"}, check=True)

    assert done.stdout.endswith("best rate: 0.0049\n")
    pruned = dict(re.findall(r"job (\d+) is pruned at ([\d.]+)", done.stdout))
    logs = slurm.pilotage("logs", "runs/search", check=True).stdout
    ends = re.findall(r"process (\d+) on GPU (\S+) ended its trial at ([\d.]+)", logs)
    assert len(ends) == 16
    assert len({gpu for _, gpu, _ in ends}) == 1
    assert len({process for process, _, _ in ends}) == 4
    # A trial that ran on would take nearly three seconds more.
    delays = sorted(float(ends[int(job) - 1][2]) - float(at) for job, at in pruned.items())
    print("seconds from pruning to the end of a trial:", delays)
    assert len(delays) >= 4
    assert 0 < delays[len(delays) // 2] < 1
