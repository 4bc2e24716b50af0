"""Files of a script's earlier starts, which a glob or a folder of this start takes in."""

import os
import textwrap

import pytest

pytestmark = pytest.mark.slow

HEAD = """
import os, sys, time
from pathlib import Path
import pilotage

def write(name):
    with open("ran", "a") as file:
        print(name, file=file)
    Path(f"out/{name}.txt").write_text(name + Path("raw", name).read_text())

def listed():
    return " ".join(sorted(os.listdir("out")))

names = sys.argv[1:] or sorted(os.listdir("raw"))
pool = pilotage.Executor(run="run", max_workers=2)
"""
GATHER = """
    for name in names:
        pool.options(inputs=[f"raw/{name}"], outputs=[OUTPUT]).submit(write, name)
    print(pool.options(inputs=INPUTS).submit(listed).result())
"""


class Study:
    def __init__(self, runner):
        self.runner, self.folder = runner, runner.folder
        for name in "abc":
            runner.write(f"raw/{name}", "")

    def run(self, body, *arguments, code=0, head=HEAD):
        self.runner.write("ran", "")
        done = self.runner.python(head + textwrap.dedent(body), *arguments)
        assert done.returncode == code, done.stderr
        self.said, self.ran = done.stderr, sorted((self.folder / "ran").read_text().split())
        return done.stdout.strip()

    def remove(self, path):
        (self.folder / path).unlink()


@pytest.fixture
def study(local):
    return Study(local)


def gather(output='f"out/{name}.txt"', inputs='["out/*.txt"]'):
    return GATHER.replace("OUTPUT", output).replace("INPUTS", inputs)


@pytest.mark.parametrize("inputs", ['["out/*.txt"]', '["out"]'])
@pytest.mark.parametrize("output", ['f"out/{name}.txt"', 'f"out/{name}.*"', '"out/"'])
def test_a_removed_calls_file_is_not_read_with_exit_0(study, output, inputs):
    (study.folder / "out").mkdir()
    body = gather(output, inputs)
    study.run(body)
    study.remove("raw/b")

    for _ in range(2):
        study.run(body, code=65)
        assert "pilotage: out/b.txt: " in study.said
    study.remove("out/b.txt")
    assert study.run(body) == "a.txt c.txt"


def test_a_file_that_was_touched_only_gets_a_warning(study):
    study.run(gather())
    study.remove("raw/b")
    (study.folder / "out/b.txt").touch()

    assert study.run(gather()) == "a.txt b.txt c.txt"
    assert "out/b.txt: written by calls that are no longer made" in study.said


def test_a_call_can_also_be_removed_by_the_scripts_arguments(study):
    study.run(gather(), "a", "b", "c")
    study.run(gather(), "a", "c", code=65)


def test_a_refusal_loses_nothing_that_the_script_has_yet_to_write(study):
    body = (
        gather()
        + """
    import atexit
    unclosed = open("report", "w")
    unclosed.write("text")
    """
    )
    early = "import atexit\natexit.register(print, 'at exit')\n"
    study.run(body)
    study.remove("raw/b")

    assert study.run(body, code=65, head=early + HEAD).endswith("at exit")
    assert (study.folder / "report").read_text() == "text"


def test_files_that_are_listed_by_name_raise_no_doubt(study):
    body = gather(inputs='[f"out/{name}.txt" for name in names]')
    study.run(body)
    study.remove("raw/b")
    study.run(body)

    assert "b.txt" not in study.said


@pytest.mark.parametrize(
    "chosen",
    [
        'names = [n for n in names if not os.path.exists(f"out/{n}.txt")]',
        'def todo(n): return not Path(f"out/{n}.txt").is_file()\n'
        "    names = [n for n in names if todo(n)]",
        'have = os.listdir("out")\n    names = [n for n in names if f"{n}.txt" not in have]',
        'names = names * (not os.listdir("out"))',
    ],
)
def test_a_script_that_reads_its_earlier_work_on_purpose_only_gets_a_warning(study, chosen):
    (study.folder / "out").mkdir()
    body = f"    {chosen}" + gather()
    study.run(body)
    study.runner.write("raw/d", "")
    study.run(body)

    assert "out/a.txt, out/b.txt, out/c.txt: written by calls that are no longer" in study.said


def test_a_job_that_tests_for_files_does_not_excuse_its_script(study):
    head = HEAD.replace("def listed():", "def listed():\n    os.path.exists('out')")
    study.run(gather(), head=head)
    study.remove("raw/b")
    study.run(gather(), head=head, code=65)


def test_what_a_killed_and_removed_call_left_is_not_read_with_exit_0(study):
    head = HEAD.replace(
        "\ndef listed", "    if name == 'b':\n        os.kill(os.getpid(), 9)\n\ndef listed"
    )
    study.run(gather(), head=head, code=1)
    study.remove("raw/b")
    study.run(gather(), head=head, code=65)

    assert "pilotage: out/b.txt: " in study.said


def test_in_a_shared_folder_one_changed_input_repeats_one_call(study):
    (study.folder / "out").mkdir()
    head = HEAD.replace("\ndef listed", "    time.sleep(0.3)\n\ndef listed")
    study.run(gather('"out/"'), head=head)
    study.runner.write("raw/b", "changed")
    study.run(gather('"out/"'), head=head)

    assert study.ran == ["b"]


def test_undoing_an_edit_writes_a_shared_folder_again(study):
    (study.folder / "out").mkdir()
    for head in (HEAD, HEAD.replace("(name + ", "('edited' + "), HEAD):
        study.run(gather('"out/"'), head=head)

    assert [(study.folder / f"out/{name}.txt").read_text() for name in "abc"] == list("abc")


@pytest.mark.parametrize("output", ['f"out/{name}.txt"', '"out/"'])
@pytest.mark.parametrize("inputs", ['["out/*.txt"]', '["out"]'])
def test_a_loop_that_adds_to_what_it_reads_resumes(study, inputs, output):
    study.runner.write("out/0.txt", "")
    body = f"""
    for name in names:
        print(pool.options(inputs={inputs}).submit(listed).result())
        pool.options(outputs=[{output}]).submit(write, name).result()
    """
    first = study.run(body)
    assert first.splitlines() == ["0.txt", "0.txt a.txt", "0.txt a.txt b.txt"]
    assert study.run(body) == first
    study.runner.write("raw/d", "")
    assert study.run(body) == first + "\n0.txt a.txt b.txt c.txt"


def test_a_loop_that_has_to_start_over_does_not_take_in_its_later_files_with_exit_0(study):
    study.runner.write("out/0.txt", "")
    body = """
    for name in names:
        print(pool.options(inputs=["out/*.txt"]).submit(listed).result())
        pool.options(outputs=[f"out/{name}.txt"]).submit(write, name).result()
    """
    first = study.run(body)
    study.runner.write("out/0.txt", "changed")

    for _ in range(2):
        study.run(body, code=65)
        assert "out/a.txt, out/b.txt, out/c.txt: " in study.said
    for name in "abc":
        os.unlink(study.folder / f"out/{name}.txt")
    assert study.run(body) == first


def test_calls_that_all_read_the_folder_that_they_write_into_are_never_refused(study):
    body = """
    jobs = [pool.options(inputs=["out"], outputs=[f"out/{n}.txt"]).submit(write, n) for n in names]
    [job.result() for job in jobs]
    """
    study.runner.write("out/0.txt", "")
    for text in ("", "", "changed", "changed"):
        study.runner.write("out/0.txt", text)
        study.run(body)


def test_more_rounds_by_another_argument_do_not_take_in_the_later_files_with_exit_0(study):
    study.runner.write("out/0.txt", "")
    body = """
    for name in names:
        print(seen := pool.options(inputs=["out/*.txt"]).submit(listed).result())
        pool.options(outputs=[f"out/{name}.txt"], version=seen).submit(write, name).result()
    """
    study.run(body, "a")
    assert study.run(body, "b") == "0.txt a.txt"  # That is other work, which builds on the first.
    study.run(body, "a", "b", "c", code=65)


def test_a_script_may_add_other_files_with_other_arguments(study):
    study.run(gather(), "a")

    assert study.run(gather(), "b") == "a.txt b.txt"


@pytest.mark.parametrize(
    ("test", "code"), [("if not os.path.exists('out'): os.mkdir('out')", 65), ("os.stat('.')", 0)]
)
def test_a_removed_calls_file_in_a_shared_folder_is_named_whatever_is_tested(study, test, code):
    (study.folder / "out").mkdir()
    body = f"    {test}" + gather('"out/"')
    study.run(body)
    study.remove("raw/b")
    study.run(body, code=code)

    assert "pilotage: out/b.txt: perhaps left over" in study.said


def test_an_edited_function_may_copy_the_same_files_into_a_shared_folder(study):
    (study.folder / "out").mkdir()
    copy = """
import shutil
def write(name):
    print(VERSION)
    shutil.copy2(f"raw/{name}", f"out/{name}.txt")
"""
    for version in "12":
        study.run(gather('"out/"'), head=HEAD + copy.replace("VERSION", version))
        assert "left over" not in study.said


def test_a_retry_beside_other_calls_in_a_shared_folder_raises_no_doubt(study):
    (study.folder / "out").mkdir()
    body = """
    def work(n):
        if n == 2 and pilotage.context().attempt == 1:
            Path("waiting").touch()
            while not os.listdir("out"):
                time.sleep(0.01)
            raise OSError
        while not os.path.exists("waiting"):
            time.sleep(0.01)
        Path(f"out/{n * 50}.txt").touch()
    for n in (1, 2):
        pool.options(outputs=["out/"], retries=1).submit(work, n)
    print(pool.options(inputs=["out/*.txt"]).submit(listed).result())
    """
    assert study.run(body) == "100.txt 50.txt"
    assert "left over" not in study.said


@pytest.mark.parametrize("ending", ["pool.detach()", "with pool: sys.exit(3)"])
def test_a_script_that_leaves_early_is_not_refused(study, ending):
    body = """
    for name in names:
        pool.options(outputs=[f"out/{name}.txt"]).submit(write, name)
    pool.options(inputs=["out/*.txt"]).submit(listed).result()
    """
    study.run(body)
    study.remove("raw/b")
    waits = "    pool.submit(time.sleep, 1)\n"
    study.run(f"{body.rstrip()}\n{waits}    {ending}", code=3 * ("exit" in ending))

    assert "b.txt" not in study.said
