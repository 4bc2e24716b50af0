import os
import re
import signal

import pytest

from pilotage.rundir import holder
from pilotage.rundir.layout import Layout
from tests.support.examples import copy_example


@pytest.mark.slow
def test_the_sweep_loads_once_in_each_process_and_resumes_after_a_kill(slurm):
    copy_example(slurm, "sweep")
    slurm.write("site.toml", 'provider = "slurm"\n[allocation]\ncores = 2')
    command, site = (slurm.interpreter, "sweep.py"), {"PILOTAGE_SITE": "site.toml"}

    first = slurm.popen(*command, env=site)
    assert first.stdout.readline() == "2,800 of 22,400\n", slurm.logs()
    first.kill()
    os.kill(holder.read(Layout(str(slurm.folder / "runs/sweep"))).pid, signal.SIGKILL)
    second = slurm.run(*command, env=site, check=True)

    assert second.stdout.endswith("22,400 of 22,400\nbest fit: frequency 2.5, damping 0.3\n")
    reused = re.findall(r"reused ([\d,]+) finished", second.stderr)[-1]
    assert 2800 <= int(reused.replace(",", "")) < 22_400
    logs = slurm.pilotage("logs", "runs/sweep", check=True).stdout
    loads = re.findall(r"process (\d+) loads", logs)
    assert 1 <= len(loads) == len(set(loads)) <= 4, loads  # Two cores, and two scripts.
    assert len(slurm.squeue(ended=True)) == 1
    assert slurm.squeue() == []
