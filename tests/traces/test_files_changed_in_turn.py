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
