import fnmatch
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.base.errors import DataError
from pilotage.patterns import syntax
from pilotage.pipeline import variables
from pilotage.pipeline.parse import parse
from pilotage.pipeline.plan import Planner
from pilotage.planner.frontier import Frontier, built_on


@pytest.fixture
def plan(tmp_path):
    """The jobs of the step "a" by name, as a new driver sees them once `names` are written."""

    def jobs(text, *names):
        for name in names:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            with open(tmp_path / name, "a") as file:
                file.write("more")
        pipeline = parse(str(tmp_path / "p.toml"), "[steps.a]\n" + text)
        planner = Planner(pipeline, str(tmp_path / "run"))
        planner.check()
        step = pipeline.steps["a"]
        return {item.name: planner.job(step, item, "") for item in planner.open(step)}

    return jobs


def test_files_come_in_natural_order_with_their_variables(plan):
    jobs = plan('run = "x"\nforeach = "in/*.fq"', "in/c10.fq", "in/c2.fq", "in/.hidden.fq")
    assert [json.loads(job.payload)["variables"] for job in jobs.values()] == [
        {"item": "in/c2.fq", "name": "c2.fq", "stem": "c2", "index": "1"},
        {"item": "in/c10.fq", "name": "c10.fq", "stem": "c10", "index": "2"},
    ]


def test_the_pipelines_own_outputs_change_neither_items_nor_stamps(plan):
    text = """
        run = "x"
        foreach = "*.txt"
        inputs = ["*.txt", "."]
        outputs = ["$stem.out.txt", "$stem.part-*.txt"]
        [steps.b]
        run = "x"
        after = ["a"]
        outputs = ["report.txt", "plots"]
    """
    before = plan(text, "x.txt", "y.txt")
    made = ["x.out.txt", "y.part-1.txt", "report.txt", "plots/1.png", "run/ledger"]
    assert plan(text, *made) == before
    assert plan(text, "y.txt")["x.txt"] != before["x.txt"]


def test_an_output_glob_that_covers_the_input_hides_no_item_and_no_edit(plan):
    text = 'run = "x"\nforeach = "*.fq"\ninputs = "$item"\noutputs = "$stem*"'
    before = plan(text, "a.fq", "ab.fq")
    after = plan(text, "ab.fq")
    assert after["a.fq"] == before["a.fq"]
    assert after["ab.fq"] != before["ab.fq"]


@pytest.mark.parametrize(("command", "same"), [("x $item", True), ("x $index", False)])
def test_a_new_item_changes_the_others_only_if_they_use_their_index(plan, command, same):
    text = f'run = "{command}"\nforeach = "*.fq"'
    before = plan(text, "b.fq")["b.fq"].extra
    assert (plan(text, "a.fq")["b.fq"].extra == before) is same


def test_a_file_name_in_no_encoding_is_an_item(plan):
    [name] = plan('run = "x"\nforeach = "*.fq"\ninputs = "$item"', os.fsdecode(b"\xff.fq"))
    assert name.isprintable()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('run = "x"\nforeach = "*.fq"', r'foreach: "\*.fq" matches nothing'),
        ('run = "x"\ninputs = "gone"', 'inputs: "gone" matches nothing'),
        ('run = "x"\nforeach = [1]\noutputs = "$stme"', 'Did you mean "stem"'),
        ('run = "x $smple"\nforeach = {csv = "s.csv"}', 'no column "smple". Did you mean "sample"'),
        ('run = "x $HOME"\nforeach = {csv = "s.csv"}', r"Write \$home for the column"),
    ],
)
def test_what_is_missing_is_found_before_any_job(plan, tmp_path, text, said):
    (tmp_path / "s.csv").write_text("sample,HOME\n1,2\n")
    with pytest.raises(DataError, match=said):
        plan(text)


@pytest.mark.parametrize(
    "command",
    [
        "for f in *; do echo $f; done",
        "awk '{print $col}'",
        "echo ${opt:-} \\$no # $note",
        "echo \"$(awk '{print $col}')\"",
        "source env.sh; echo $tool",
        "echo $SLURM_JOB_ID",
    ],
)
def test_a_variable_that_may_be_set_is_not_taken_for_a_missing_column(command):
    assert variables.surely_unset(command, ["sample"]) == []


@given(st.text("a*?[]!$ -", min_size=1))
def test_a_value_in_a_pattern_stands_for_itself(value):
    pattern = variables.expand("${item}.$$", {"item": value})
    assert syntax.literal(pattern) == value + ".$"
    assert fnmatch.fnmatchcase(value + ".$", pattern)


CHAIN = parse(
    "/p.toml",
    """
    steps.a = {run = "x", foreach = [1, 2]}
    steps.b = {run = "x", foreach = {step = "a"}}
    steps.c = {run = "x", after = "b"}
    """,
)


def test_a_follower_starts_item_by_item_and_after_waits_for_all():
    frontier, planner = Frontier(CHAIN), Planner(CHAIN, "/run")

    def released():
        while frontier.openable:
            step = frontier.openable.popleft()
            frontier.open(step, planner.open(step))
        ready = [(each.step.name, each.item.name, len(each.after)) for each in frontier.ready]
        frontier.ready.clear()
        return ready

    assert released() == [("a", "1", 0), ("a", "2", 0)]
    frontier.finish("a", "2", 2, 1)
    assert released() == [("b", "2", 1)]
    frontier.finish("b", "2", 3, 1)
    frontier.finish("a", "1", 1, 1)
    assert released() == [("b", "1", 1)]
    frontier.finish("b", "1", 4, 1)
    assert released() == [("c", "", 1)]


def test_only_what_builds_on_an_unfinished_job_is_stale():
    assert built_on(CHAIN, {("a", "1")}) == {("b", "1"), ("c", None)}
