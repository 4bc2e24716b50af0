"""A failure explains itself."""

import ctypes
import time

import pytest


@pytest.mark.parametrize(
    ("command", "summary"),
    [
        ("true\n\nls /absent\ntrue", "exited with status 2 at line 3: ls /absent"),
        ("f() {\n  false\n}\nf a\ntrue", "exited with status 1 at line 4: f a"),
        ("x=$(false; true)\nfalse || true\n(exit 5)", "exited with status 5 at line 3: (exit 5)"),
        ("for n in 1 2; do\n  test $n = 1\ndone", "exited with status 1 at line 2: test $n = 1"),
        ("set +e\nfalse\nexit 1", "exited with status 1"),
        ("true; false", "exited with status 1"),
    ],
)
def test_the_line_that_failed_is_named(node, command, summary):
    assert node.result(node.shell(command)).detail["summary"] == summary


def test_finding_the_line_changes_nothing_that_a_command_can_see(node):
    command = "set +e\n(exit 3) | true\necho $? ${PIPESTATUS[*]} $LINENO\nfalse x\necho $_"
    assert node.value(node.shell(command, capture=True)).stdout == "3 3 0 3\nx\n"


def test_status_141_names_the_closed_pipe_and_a_cure_that_works(node):
    detail = node.result(node.shell("yes | head -n 1")).detail
    assert "SIGPIPE" in detail["summary"] and "`{ PROGRAM || true; } | head`" in detail["summary"]
    assert node.output(node.shell("{ yes || true; } | head -n 1")) == b"y\n"
    assert detail["node"] == node.hello.node


def test_a_call_that_crashes_or_times_out_shows_its_stack(node):
    def crashing():
        ctypes.string_at(0)

    def stuck():
        time.sleep(600)

    for job, name in ((node.call(crashing), "crashing"), (node.call(stuck, time=2.0), "stuck")):
        stack = node.result(job).detail["traceback"]
        assert f" in {name}" in stack and "calls.py" not in stack, stack
