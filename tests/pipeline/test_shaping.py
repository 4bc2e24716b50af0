"""From a pipeline's text to its jobs: vars, defaults and the keys of foreach."""

import json
import random

import pytest

from pilotage.base.errors import DataError
from pilotage.pipeline.parse import parse
from pilotage.pipeline.warnings import warnings_about
from pilotage.planner.plan import Plan
from pilotage.planner.request import Request

HEADER = "sample,lane,status,mem"
ROWS = ["A,10,tumour,1GB", "A,2,tumour,2GB", "B,1,normal,3GB"]
LANES = """
[steps.a]
run = "true"
foreach = {csv = "s.csv", name = "$sample.$lane"}
outputs = ["o/$sample.$lane"]
"""
STEP = '[steps.b]\nrun = "true"\n'


@pytest.fixture
def plan(tmp_path):
    def make(text, rows=ROWS, **values):
        (tmp_path / "s.csv").write_text("\n".join([HEADER, *rows]))
        pipeline = parse(str(tmp_path / "p.toml"), text, values)
        made = Plan(pipeline, str(tmp_path / "run"), Request(), None, acts=False)
        made.advance()
        return made.workflow

    return make


def jobs(workflow, step="b"):
    return {node.item.name: node for node in workflow.stages[step].nodes}


def recipe(workflow, step="b"):
    return workflow.stages[step].recipe


@pytest.mark.parametrize(
    ("foreach", "names"),
    [
        ('step = "a"', ["A.10", "A.2", "B.1"]),
        ('step = "a", by = "sample"', ["A", "B"]),
        ('step = "a", by = ["status", "$sample"]', ["normal.B", "tumour.A"]),
        ('step = "a", by = []', [""]),
        ('step = "a", where = {status = "tumour"}', ["A.10", "A.2"]),
        ('step = "a", where = {lane = [1, 2], sample = "A"}', ["A.2"]),
        ('step = "a", where = {lane = 1}, by = "sample", cross = {r = [1, 2]}', ["B.1", "B.2"]),
        ('step = "a", by = "status", cross = {lane = [7]}', ["normal.7", "tumour.7"]),
        ('step = "a", by = "sample", name = "$status-$sample"', ["tumour-A", "normal-B"]),
        ("cross = {lr = [0.10, 1e-3], n = {range = [7, 7]}}", ["0.10.7", "1e-3.7"]),
        ('cross = {sheet = "*.csv"}', ["s.csv"]),
        ('cross = {p = ["x.y", "x"], q = ["z", "y.z"]}', ["x.y.z", "x.y.y.z", "x.z", "x.y.z #2"]),
        ('range = [1, 2], name = "seed$item"', ["seed1", "seed2"]),
        ('values = ["u"], cross = {r = [1]}', ["u.1"]),
        ('csv = "s.csv", header = false, by = "column1"', ["A", "B", "sample"]),
    ],
)
def test_items_are_filtered_then_grouped_then_multiplied_then_named(plan, foreach, names):
    assert list(jobs(plan(f"{LANES}{STEP}foreach = {{{foreach}}}"))) == names


def test_a_group_reads_its_members_outputs_and_keeps_what_they_agree_on(plan):
    text = f'{LANES}{STEP}foreach = {{step = "a", by = "sample"}}\ninputs = "s.csv"'
    group = jobs(plan(text))["A"]
    assert group.inputs == ("o/A.2", "o/A.10", "s.csv")
    assert [member.item.name for member in group.follows] == ["A.2", "A.10"]
    assert group.item.variables["status"] == "tumour"
    assert not group.item.variables.keys() & {"lane", "mem"}


def test_the_order_of_rows_and_other_samples_change_nothing_about_a_job(plan):
    text = f'{LANES}{STEP}foreach = {{step = "a", by = "sample", cross = {{r = [1, 2]}}}}'

    def facts(rows):
        workflow = plan(text, rows)
        job = jobs(workflow)["A.2"]
        return job.key, job.inputs, recipe(workflow).stamp(job.item)

    rows = [*ROWS, "0,1,normal,1GB", "C,1,tumour,1GB"]
    for seed in range(5):
        assert facts(random.Random(seed).sample(rows, len(rows))) == facts(ROWS)


def test_a_step_gets_and_is_judged_by_only_the_vars_that_it_mentions(plan):
    text = '[vars]\nq = 0.10\nother = 1\nm = "1GB"\n[steps.b]\nrun = "echo $q"\nmemory = "$m"'

    def facts(**values):
        workflow = plan(text, **values)
        item = jobs(workflow)[""].item
        given = json.loads(recipe(workflow).payload(item))["variables"]
        return given, recipe(workflow).stamp(item)

    assert facts()[0] == {"q": "0.10"}
    assert facts(other="2", m="2GB") == facts()
    assert facts(q="$(x) *")[0] == {"q": "$(x) *"}
    assert facts(q="3")[1] != facts()[1]


def test_vars_reach_foreach_and_an_items_own_variable_comes_first(plan):
    text = f"""
        [vars]
        sheet = "s.csv"
        kind = "tumour"
        sample = "unused"
        {STEP}
        foreach = {{csv = "$sheet", where = {{status = "$kind"}}}}
        outputs = ["$kind/$sample.$lane"]
    """
    assert [job.outputs for job in jobs(plan(text, kind="normal")).values()] == [("normal/B.1",)]


def test_a_step_replaces_a_default_whole(plan):
    defaults = '[defaults]\nmemory = ["1GB", "4GB"]\nretries = 2\ninit = "x"\nafter = "a"\n'
    steps = plan(f'{defaults}{LANES}{STEP}memory = "8GB"\ninit = ""').pipeline.steps
    a, b = steps["a"], steps["b"]
    assert a.options == {"memory": 2**30, "most_memory": 2**32, "retries": 2}
    assert b.options == {"memory": 2**33, "retries": 2}
    assert (a.init, a.after, b.init, b.after) == ("x", (), "", ("a",))


def test_resources_come_from_each_items_variables(plan):
    workflow = plan(f'{LANES}{STEP}foreach.step = "a"\ncores = "$lane"\nmemory = ["$mem", "8GB"]')
    options = recipe(workflow).options(jobs(workflow)["A.2"].item)
    assert options == {"cores": 2, "memory": 2**31, "most_memory": 2**33}


@pytest.mark.parametrize("written", ["0.25", '"$share"'])
def test_a_step_may_ask_for_a_share_of_a_gpu(plan, written):
    workflow = plan(f"[vars]\nshare = 0.25\n{STEP}gpus = {written}")
    assert recipe(workflow).options(jobs(workflow)[""].item) == {"gpus": 0.25}


@pytest.mark.parametrize(
    "foreach", ['"*.none"', '{step = "a", where = {lane = 9}}', '{cross = {m = "*.none"}}']
)
def test_only_an_optional_step_may_have_no_items(plan, foreach):
    text = f"{LANES}{STEP}foreach = {foreach}\n"
    assert jobs(plan(text + "optional = true")) == {}
    with pytest.raises(DataError, match=r"steps\.b\.foreach: .*Correct it"):
        plan(text)


def test_steps_keep_the_order_of_the_file_where_they_can(plan):
    text = f'{STEP}foreach.step = "a"\n{LANES}[steps.c]\nrun = "true"'
    assert list(plan(text).stages) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("lines", "key", "fix"),
    [
        ('foreach = {step = "a", by = "smple"}', "foreach: by", 'Did you mean "sample"'),
        ('foreach = {step = "a", by = "sample,lane"}', "foreach: by", '["patient", "status"]'),
        ('foreach = {step = "a", group_by = "x"}', "foreach", 'Did you mean "by"'),
        ('foreach = {step = "a", optional = true}', "foreach", "a line of its own"),
        ('foreach = {step = "a", where = {status = "tumor"}}', "foreach", "is normal, tumour"),
        ('foreach = {step = "a", where = "lane == 1"}', "foreach: where", '{status = "tumour"}'),
        ('foreach = {step = "a", where = {lane = {not = 1}}}', "foreach: where", "values of lane"),
        ("foreach = {cross = {r = [1]}, where = {r = 1}}", "foreach: where", "step that follows"),
        ('foreach = {step = "a", cross = {r = "chr1"}}', "foreach: cross", 'write ["chr1"]'),
        ('foreach = {step = "a", cross = {lane = [1]}}', "foreach: cross", "Rename it"),
        ("foreach = {cross = {inputs = [1]}}", "foreach: cross", "Rename it"),
        ("foreach = {cross = {r = [1, 1]}}", "foreach: cross", "Remove one"),
        (
            "foreach.cross = {p = {range = [1, 2000]}, q = {range = [1, 2000]}}",
            "foreach",
            "several",
        ),
        ('foreach = {step = "a", name = "$sample"}', "foreach: name", "a variable that differs"),
        ('foreach = {step = "a", name = "{sample}"}', "foreach: name", '"$sample.$lane"'),
        ('foreach = {step = "a", by = "sample", name = "$lane"}', "foreach: name", "agree"),
        ('foreach = {step = ["a"]}', "foreach: step", "text in quotes"),
        ('foreach = {csv = "s.csv", header = "no"}', "foreach: header", "true or false"),
        ('foreach = {by = "sample"}', "foreach", '{step = "trim"}'),
        ('foreach = {step = "a", by = "sample"}\noutputs = "$lane"', "outputs", "within a group"),
        ('foreach.step = "a"\nmemory = "$mme"', "memory", 'Did you mean "mem"'),
        ('foreach.step = "a"\nmemory = "${mem:-1GB}"', "memory", "can use only $name"),
        ('foreach.step = "a"\ncores = "$status"', "cores", "'tumour' for \"A.10\""),
        ('memory = ["8GB", "1GB"]', "memory", '["4GB", "32GB"]'),
        ('container = "$imgae"', "container", "is not set"),
        ('by = "sample"', "by", "inside foreach"),
        ("temporary = true", "temporary", "declares no outputs"),
        ('finally = "true"', "finally", "top of the file"),
    ],
)
def test_a_mistake_in_a_step_names_the_file_the_key_and_the_fix(plan, lines, key, fix):
    with pytest.raises(DataError) as caught:
        plan(LANES + STEP + lines)
    assert f"/p.toml: steps.b.{key}: " in str(caught.value)
    assert fix in str(caught.value)


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ("[vars]\nx = [1]", "vars.x: must be one text or number. To try several values, use"),
        ("[vars]\nPATH = 1", "vars.PATH: it would replace the shell's own $PATH"),
        ("[vars]\noutputs = 1", 'vars.outputs: it would replace "${outputs[@]}"'),
        ('[vars]\nfinally = "x"', "vars.finally: move this line to the top"),
        ("[config]\nx = 1", 'Did you mean "vars"'),
        ("[defaults]\nmem = 1", 'defaults.mem: unknown key. Did you mean "memory"'),
        ("retries = 1", "under [defaults]"),
        ('finally = ["x"]', "finally: must be text"),
        ('[steps.c]\nforeach = {step = "b",\n  by = "x"}', "must stay on one line"),
    ],
)
def test_a_mistake_above_the_steps_is_named_too(plan, top, said):
    with pytest.raises(DataError, match=r"/p\.toml") as caught:
        plan(f"{top}\n{STEP}")
    assert said in str(caught.value)


def test_setting_an_unknown_name_is_refused(plan):
    with pytest.raises(DataError, match=r'--set mapq: .*p\.toml .* Did you mean "min_mapq"'):
        plan(f"[vars]\nmin_mapq = 1\n{STEP}", mapq="3")


@pytest.mark.parametrize(
    ("shaping", "row", "said"),
    [
        ('where = {status = "tumour"}', "C,1,Tumour,1", ['both "Tumour" and "tumour"']),
        ('where = {status = ["tumour", "nromal"]}', "", ['no item has status = "nromal"']),
        ('by = "sample"', "a,3,tumour,1", ['both "A" and "a"']),
        ('by = "status"', "C,1,,1", ["an empty status"]),
        ('by = "sample", where = {status = "tumour"}', "", []),
    ],
)
def test_a_value_that_looks_like_a_slip_gets_a_warning(plan, shaping, row, said):
    notes = plan(f'{LANES}{STEP}foreach = {{step = "a", {shaping}}}', [*ROWS, row]).expander.notes
    assert all(part in note for part, note in zip(said, notes, strict=True))


@pytest.mark.parametrize(("value", "said"), [("$d/x", ["$d"]), ("~/x", ["~"]), ("$1 ~", [])])
def test_a_value_that_looks_as_if_it_were_expanded_gets_a_warning(value, said):
    warnings = warnings_about(parse("/p.toml", f'[vars]\nd = 1\nref = "{value}"\n{STEP}'))
    assert all(f"vars.ref: {p} stays text" in w for p, w in zip(said, warnings, strict=True))
