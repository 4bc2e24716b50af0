import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.base.errors import DataError
from pilotage.pipeline import model
from pilotage.pipeline.parse import parse
from pilotage.pipeline.warnings import warnings_about

STEP = '[steps.a]\nrun = "true"\n'


def test_steps_come_after_their_dependencies_with_typed_options():
    steps = parse(
        "/p.toml",
        '[steps.b]\nrun = "b"\nafter = "a"\nmemory = "1.5G"\ntime = "1h30m"\ncores = 2\n' + STEP,
    ).steps
    assert list(steps) == ["a", "b"]
    assert steps["b"].options == {"memory": 3 << 29, "time": 5400, "cores": 2}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('"*.fq"', model.Glob("*.fq")),
        ('["x", 2, true]', model.Values(("x", "2", "true"))),
        ("[3.10, 1e-5]", model.Values(("3.10", "1e-5"))),
        ("{range = [-1, 3]}", model.Range(-1, 3)),
        ('{csv = "s.csv"}', model.Sheet("s.csv")),
        ('{step = "z"}', model.Follow("z")),
    ],
)
def test_every_form_of_foreach_is_read(written, meant):
    text = f'{STEP}foreach = {written}\n[steps.z]\nrun = "z"\nforeach = [1]'
    assert parse("/p.toml", text).steps["a"].foreach == meant


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (STEP + 'after = ["a"]', "steps.a.after: a cycle: a waits for a"),
        (STEP + 'after = "algn"\n[steps.align]\nrun = "x"', 'no step "algn". Did you mean "align"'),
        (STEP + "ouputs = []", 'steps.a.ouputs: unknown key. Did you mean "outputs"'),
        (STEP + "threads = 2", 'Did you mean "cores"'),
        (STEP + "cores = 0", "steps.a.cores: must be a whole number"),
        (STEP + "time = 90", "steps.a.time"),
        (STEP + "foreach = []", "the list is empty"),
        (STEP + "foreach = {range = [3, 1]}", "Write [1, 3]"),
        (STEP + "foreach = {range = [1, 9000000000000]}", "more than 1,000,000 items"),
        (STEP + 'foreach = {cvs = "s"}', '{csv = "samples.csv"}'),
        (STEP + 'outputs = "${item%.gz}"', "can use only $name"),
        (STEP + '[steps.b]\nrun = "x"\nforeach = {step = "a"}', 'Use after = ["a"]'),
        (STEP + "x = " + "[" * 5000, "too deeply"),
        ('[step.a]\nrun = "x"', '"step" is not a key'),
        ("[steps.a]\ncores = 1", "has no command"),
        ("[steps.a]\nrun = echo", "line 2"),
        ("".join(f'[steps.s{n}]\nrun = "x"\n' for n in range(1001)), "more than 1,000 steps"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_mistake_is_named_with_its_file_place_and_fix(text, said):
    with pytest.raises(DataError, match=r"^/p\.toml") as caught:
        parse("/p.toml", text)
    assert said in str(caught.value)


def test_a_command_list_skips_comments_and_joins_continued_lines():
    text = "#!/bin/sh\n\n  echo a # b  \necho c \\\n  d\necho e\\\\\necho f\\ \n"
    [step] = parse("/jobs.txt", text).steps.values()
    assert step.foreach.lines == ("echo a # b", "echo c \\\n  d", "echo e\\\\", "echo f\\ ")


def test_placeholders_and_globs_that_stay_text_get_a_warning():
    [listed] = warnings_about(parse("/p.toml", STEP + 'foreach = ["*.fq"]'))
    [braced] = warnings_about(parse("/p.toml", STEP + 'outputs = ["{stem}.bam"]'))
    assert "is not expanded" in listed and "Write ${stem}" in braced
    assert not list(warnings_about(parse("/p.toml", STEP + 'outputs = ["${stem}.bam"]')))


@pytest.mark.parametrize(("glob", "warnings"), [("samples.csv", 1), ("*.csv", 0)])
def test_a_sheet_given_as_a_glob_gets_a_warning(glob, warnings):
    said = list(warnings_about(parse("/p.toml", f'steps.a = {{run = "true", foreach = "{glob}"}}')))
    assert ['{csv = "samples.csv"}' in warning for warning in said] == [True] * warnings


def test_a_python_script_is_not_run_line_by_line():
    with pytest.raises(DataError, match="Run it with python"):
        parse("/s.py", "import pilotage\n")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("cd data\nls", ["no effect"]),
        ("N=4\nls", ["no effect"]),
        ("cat\xa0x", ["no-break space"]),
        ("cd data && ls\nN=4 ./simulate\nexport A=1; ./b", []),
    ],
)
def test_a_doubtful_command_gets_a_warning(text, said):
    warnings = warnings_about(parse("/list", text))
    assert all(part in warning for part, warning in zip(said, warnings, strict=True))


@pytest.mark.parametrize("text", ['finally = "a\xa0b"\n' + STEP, STEP + 'init = "a\xa0b"'])
def test_a_no_break_space_in_any_command_gets_a_warning(text):
    [warning] = warnings_about(parse("/p.toml", text))
    assert "no-break space" in warning


@pytest.mark.parametrize(("key", "ours"), [("cpus", "cores"), ("walltime", "time")])
def test_another_tools_word_leads_to_ours(key, ours):
    with pytest.raises(DataError, match=f'Did you mean "{ours}"'):
        parse("/p.toml", f"{STEP}{key} = 2")


def test_a_pipeline_under_another_name_is_not_run_line_by_line():
    with pytest.raises(DataError, match="Rename the file"):
        parse("/p.toml.txt", STEP)


values = st.recursive(
    (st.text("ab$*{", max_size=4) | st.integers() | st.booleans()).map(json.dumps),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.builds("{{{} = {}}}".format, st.sampled_from(["range", "csv", "step"]), inner)
    ),
    max_leaves=4,
)
keys = st.sampled_from(["after", "foreach", "inputs", "cores", "memory", "time", "reentrant"])


@given(st.text() | st.builds(lambda k, v: f"{STEP}{k} = {v}", keys, values), st.booleans())
def test_any_text_is_a_pipeline_or_a_data_error(text, is_toml):
    with contextlib.suppress(DataError):
        assert parse("/p.toml" if is_toml else "/p.txt", text).steps
