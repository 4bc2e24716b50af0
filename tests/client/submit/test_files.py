"""A script's edges follow its files."""

import pytest

import pilotage

WAIT = "until [ -e go ]; do sleep 0.01; done"


@pytest.mark.parametrize("read", ["out/*.txt", "out", "out/1.txt"])
def test_a_command_waits_for_the_commands_that_write_its_inputs(local, read):
    with pilotage.Executor(run="run", max_workers=3) as pool:
        for n in range(2):
            pool.options(outputs=f"out/{n}.txt").shell(f"{WAIT}; echo {n} > out/{n}.txt")
        reader = pool.options(inputs=read).shell("cat out/1.txt")
        pool.shell("touch go")  # It gets the third core only because the reader waits.
        assert reader.result().stdout == "1\n"


def test_calls_that_read_one_folder_and_write_into_it_run_side_by_side(local):
    local.write("data/reference", "")
    with pilotage.Executor(run="run", max_workers=2) as pool:
        jobs = [
            pool.options(inputs="data", outputs=f"data/{n}.txt").shell(f"{first}; > data/{n}.txt")
            for n, first in enumerate((WAIT, "touch go"))
        ]
        assert [job.result(60).returncode for job in jobs] == [0, 0]
