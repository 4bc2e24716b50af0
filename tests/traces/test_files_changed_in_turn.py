"""Steps that change one file in turn, run as a user would."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def run(local):
    site = local.write("site.toml", 'provider = "local"\n[allocation]\ncores = 2\n')
    local.environment["PILOTAGE_SITE"] = str(site)

    def run(text, result):
        """The steps that ran, and the words of the result."""
        local.write("p.toml", text)
        log = local.write("ran", "")
        local.pilotage("run", "p.toml", check=True)
        return ["".join(path.read_text().split()) for path in (log, local.folder / result)]

    return run


def test_three_steps_add_to_one_file(run):
    text = """
        steps.a = {run = "echo a >> ran; echo 1 > f", outputs = ["f"]}
        steps.b = {run = "echo b >> ran; echo 2 >> f", inputs = ["f"], outputs = ["f"]}
        steps.c = {run = "echo c >> ran; echo %s >> f", after = "b", outputs = ["f"]}
    """
    assert run(text % 3, "f") == ["abc", "123"]
    assert run(text % 4, "f") == ["abc", "124"]


def test_a_step_adds_to_a_file_in_an_earlier_steps_folder(run):
    text = """
        steps.a = {run = "echo a >> ran; mkdir -p w; echo 1 > w/log", outputs = ["w"]}
        [steps.b]
        after = "a"
        run = "echo b >> ran; echo %s >> w/own; cat w/own >> w/log"
        outputs = ["w/log", "w/own"]
    """
    assert run(text % 2, "w/log") == ["ab", "12"]
    assert run(text % 3, "w/log") == ["ab", "13"]
    assert run(text % 3, "w/log") == ["", "13"]


MANY = """
    steps.a = {run = "mkdir -p w; for n in {1..COUNT}; do echo 1 > w/$n; done", outputs = ["w"]}
    steps.c = {run = "cat w/* | sort | uniq -c > all", inputs = ["w/*"], outputs = ["all"]}
    [steps.b]
    after = "a"
    foreach = {range = [1, COUNT]}
    run = "cat add/$item >> w/$item"
    inputs = ["add/$item"]
    outputs = ["w/$item"]
"""


@pytest.mark.parametrize("count", [3, 300])
def test_many_jobs_each_add_to_a_file_in_an_earlier_steps_folder(local, run, count):
    text = MANY.replace("COUNT", str(count))
    for number in range(1, count + 1):
        local.write(f"add/{number}", "x\n")
    assert run(text, "all")[1] == f"{count}1{count}x"
    local.write("add/2", "y\n")
    assert run(text, "all")[1] == f"{count}1{count - 1}x1y"


def test_two_steps_add_to_different_files_of_one_job(run):
    text = """
        steps.a = {run = "echo 1 | tee f > g", outputs = ["f", "g"]}
        steps.b = {run = "echo 2 >> f", after = "a", outputs = ["f"]}
        steps.c = {run = "echo %s >> g", after = "a", outputs = ["g"]}
        steps.d = {run = "cat f g > all", inputs = ["f", "g"], outputs = ["all"]}
    """
    assert run(text % 3, "all")[1] == "1213"
    assert run(text % 4, "all")[1] == "1214"


@pytest.mark.parametrize("items", ['{step = "a"}', '["x", "y"], after = "a"'])
def test_each_job_adds_to_its_own_file_in_a_shared_folder(run, items):
    text = """
        steps.a = {foreach = ["x", "y"], run = "mkdir -p w; echo 1 > w/$item", outputs = ["w/"]}
        steps.b = {foreach = ITEMS, run = "echo %s >> w/$item", outputs = ["w/$item"]}
        steps.c = {run = "cat w/* > all", inputs = ["w/*"], outputs = ["all"]}
    """
    text = text.replace("ITEMS", items)
    assert run(text % 2, "all")[1] == "1212"
    assert run(text % 3, "all")[1] == "1313"


@pytest.mark.parametrize("output", ["w", "w/f"])
@pytest.mark.parametrize("end", ["exit 1", "kill -9 $PPID $$"])
def test_a_second_attempt_does_not_add_to_what_the_first_added(run, output, end):
    text = f"""
        steps.a = {{run = "mkdir -p w; echo 1 > w/f", outputs = ["{output}"]}}
        [steps.b]
        after = "a"
        run = "echo 2 >> w/f; [ -e tried ] || {{ touch tried; {end}; }}"
        outputs = ["w/f"]
        retries = 1
    """
    assert run(text, "w/f")[1] == "12"
