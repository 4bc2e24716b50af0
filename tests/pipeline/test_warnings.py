import pytest

from pilotage.pipeline.parse import parse
from pilotage.pipeline.warnings import warnings_about


@pytest.mark.parametrize(
    "line",
    [
        "wait",
        "wait $!  # for both",
        "set -e",
        "source env.sh",
        "module purge",
        "for x in 1 2; do",
        "#DISBATCH BARRIER",
        "#DISBATCH PREFIX cd inner ;",
        "#SBATCH --mem=4G",
        "#$ -cwd",
    ],
)
def test_a_line_that_makes_sense_only_in_order_gets_a_warning(line):
    [warning] = warnings_about(parse("/list", f"./first\n{line}\n./second\n"))
    assert f"`{line}`" in warning


@pytest.mark.parametrize(
    "line", ["a & b & wait", "waiter x", "source env.sh && b", "for x in 1; do b; done", "# wait"]
)
def test_a_line_that_stands_alone_gets_none(line):
    assert not list(warnings_about(parse("/list", f"./first\n{line}\n")))


def test_loading_a_module_is_warned_about_once():
    assert len(list(warnings_about(parse("/list", "module load bwa\nbwa\n")))) == 1
