"""The keys and flags whose effect shows only in a real run."""

import os

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

RUN = ".pilotage/p"
CHAIN = """
    finally = 'echo "$PILOTAGE_STATUS" >> ends'

    [vars]
    word = "plain"

    [steps.first]
    foreach = ["x", "y"]
    run = 'echo "first:$item" >> ran; echo "$item" > "$item.1"'
    outputs = ["$item.1"]
    TEMPORARY

    [steps.second]
    foreach = {step = "first"}
    run = 'echo "second:$item" >> ran; test ! -e broken; echo "$(< "$item.1") $word" > "$item.2"'
    inputs = ["$item.1"]
    outputs = ["$item.2"]
"""
ALL = ["first:x", "first:y", "second:x", "second:y"]


SHARED = """
    [steps.draw]
    foreach = {range = [1, COUNT]}
    run = 'echo draw >> ran; WRITE > "$item.raw"'
    outputs = ["$item.raw"]
    temporary = true

    [steps.left]
    run = 'echo left >> ran; cat *.raw | cksum > left'
    inputs = ["*.raw"]
    outputs = ["left"]

    [steps.right]
    run = 'echo right >> ran; cat *.raw | cksum > right'
    READS
    outputs = ["right"]
"""


def write_chain(local, temporary=False):
    local.write("p.toml", CHAIN.replace("TEMPORARY", "temporary = true" * temporary))


def ran(local, *arguments, code=0):
    """The jobs that one command runs, by their own account."""
    record = local.write("ran", "")
    done = local.pilotage(*arguments)
    assert done.returncode == code, done.stderr
    return sorted(record.read_text().splitlines())


def read(local, name):
    return (local.folder / name).read_text()


def test_a_temporary_file_goes_after_its_reader_and_returns_only_for_a_reader(local):
    write_chain(local, temporary=True)
    broken = local.write("broken", "")
    assert ran(local, "run", "p.toml", code=1) == ALL
    assert read(local, "x.1") == "x\n"

    broken.unlink()
    assert ran(local, "run", "p.toml") == ["second:x", "second:y"]
    assert not list(local.folder.glob("*.1"))
    assert ran(local, "run", "p.toml") == []

    (local.folder / "y.2").unlink()
    assert "first: 1 of 2 would run" in local.pilotage("run", "p.toml", "--dry-run").stdout
    assert ran(local, "run", "p.toml") == ["first:y", "second:y"]
    assert read(local, "y.2") == "y plain\n"
    assert not list(local.folder.glob("*.1"))


def test_a_temporary_file_goes_again_after_it_was_remade_for_another_temporary_file(local):
    step = """
        [steps.s{1}]
        run = "echo s{1} >> ran; cp {0} {1}"
        inputs = ["{0}"]
        outputs = ["{1}"]
        temporary = {2}
    """
    steps = [("in", "a", "true"), ("a", "b", "true"), ("b", "c", "false")]
    local.write("p.toml", "".join(step.format(*each) for each in steps))
    local.write("in", "text")
    for _ in range(2):
        assert ran(local, "run", "p.toml") == ["sa", "sb", "sc"]
        assert [path.name for path in local.folder.glob("?")] == ["c"]
        (local.folder / "c").unlink()


def test_resubmit_remembers_set_and_finally_hears_of_each_end(local):
    write_chain(local)
    text = "$(touch no) 'a' = \"b\" *"
    broken = local.write("broken", "")
    assert ran(local, "run", "p.toml", "--set", f"word={text}", code=1) == ALL
    broken.unlink()
    assert ran(local, "resubmit", RUN, "--failed") == ["second:x", "second:y"]
    assert read(local, "x.2") == f"x {text}\n"

    assert ran(local, "run", "p.toml") == ["second:x", "second:y"]
    assert read(local, "x.2") == "x plain\n"
    wait_until(lambda: read(local, "ends") == "1\n0\n0\n")


def test_targets_run_what_they_need_and_again_forces_one_job(local):
    write_chain(local)
    assert ran(local, "run", "p.toml", "second:y") == ["first:y", "second:y"]
    assert ran(local, "run", "p.toml") == ["first:x", "second:x"]
    # It writes the same bytes, so its reader is spared.
    assert ran(local, "run", "p.toml", "--again", "first:x") == ["first:x"]
    assert ran(local, "resubmit", RUN) == []

    wrong = local.pilotage("run", "p.toml", "second:z")
    assert wrong.returncode == 65
    assert 'p.toml: the step "second" has no job "z". Choose from: x, y.' in wrong.stderr


def test_accept_takes_the_outputs_that_exist_and_runs_the_rest(local):
    write_chain(local)
    local.write("x.1", "from before\n")
    assert ran(local, "run", "p.toml", "--accept", "first") == ["first:y", "second:x", "second:y"]
    assert read(local, "x.2") == "from before plain\n"
    assert ran(local, "run", "p.toml") == []


def test_a_script_reaches_a_node_that_shares_no_files_without_being_declared(local):
    local.write("site.toml", "[worker]\nshared_filesystem = false")
    local.write("say.sh", "echo said").chmod(0o755)
    local.write(
        "p.toml", 'steps.a.run = "./say.sh"\nsteps.b = {run = "./say.sh > o", outputs = "o"}'
    )
    local.pilotage("run", "p.toml", "--site", "site.toml", check=True)
    assert read(local, "o") == "said\n"


def test_a_glob_fills_the_array_on_a_node_that_shares_no_files(local):
    local.write("site.toml", "[worker]\nshared_filesystem = false")
    for name in ("in/10", "in/9", "z"):
        local.write(name, name)
    step = """run = 'echo "${inputs[@]}" > o'\ninputs = ["z", "in/*"]\noutputs = "o" """
    local.write("p.toml", f"[steps.a]\n{step}")
    local.pilotage("run", "p.toml", "--site", "site.toml", check=True)
    assert read(local, "o") == "z in/9 in/10\n"


def test_the_arrays_hold_more_files_than_a_command_line_could(local):
    names = [f"in/{'long ' * 45}'\"$*\n{number}" for number in range(12_000)]
    (local.folder / "in").mkdir()
    for name in names:
        (local.folder / name).touch()
    local.write(
        "p.toml",
        r"""
        [steps.list]
        run = 'printf "%s\0" "${inputs[@]}" > "${outputs[0]}"; echo "${#outputs[@]}" > count'
        inputs = ["p.toml", "in/*"]
        outputs = ["out/the list", "count"]
        """,
    )
    local.pilotage("run", "p.toml", check=True)
    assert read(local, "out/the list").split("\0") == ["p.toml", *names, ""]
    assert read(local, "count") == "2\n"


@pytest.mark.parametrize(
    ("count", "reads"),
    [(1, 'inputs = ["*.raw"]'), (40, 'inputs = ["*.raw"]'), (3, 'after = ["draw"]')],
)
@pytest.mark.parametrize("source", ["zero", "urandom"])
def test_all_readers_of_a_remade_file_have_seen_the_same_bytes(local, source, count, reads):
    text = SHARED.replace("WRITE", f"head -c {2_000_000 // count} /dev/{source}")
    local.write("p.toml", text.replace("COUNT", str(count)).replace("READS", reads))
    draws = ["draw"] * count
    assert ran(local, "run", "p.toml") == [*draws, "left", "right"]

    (local.folder / "left").unlink()
    assert ran(local, "run", "p.toml") == [*draws, "left"] + ["right"] * (source == "urandom")
    assert read(local, "left") == read(local, "right")
    assert not list(local.folder.glob("*.raw"))
    assert ran(local, "run", "p.toml") == []


def test_accepting_a_job_does_not_make_an_edit_of_its_output_the_jobs_own(local):
    write_chain(local)
    ran(local, "run", "p.toml")
    made = (local.folder / "x.2").stat()
    os.utime(local.write("x.2", "mended"), ns=(made.st_atime_ns, made.st_mtime_ns))
    assert ran(local, "run", "p.toml", "--accept", "second") == []
    assert ran(local, "run", "p.toml", "--again", "second:x") == ["second:x"]
    saved = (local.folder / RUN / "superseded").rglob("x.2")
    assert [each.read_text() for each in saved] == ["mended"]
