"""A call starts from the script's state, and from no earlier call's."""

import logging
import os
import random
import subprocess
import sys
from unittest import mock

import pytest


@pytest.fixture
def one_core(scripted):
    return scripted.start(cores=1)


def in_turn(node, *functions):
    found = [node.value(node.call(lambda f=f: (os.getpid(), f()))) for f in functions]
    assert len({pid for pid, _ in found}) == 1
    return [value for _, value in found]


def test_variables_arguments_and_umask_are_put_back(one_core):
    def look():
        seen = subprocess.getoutput("echo $KEPT/$ADDED/$DIRECT/$PILOTAGE_JOB; umask")
        return seen.split(), os.environ.get("ADDED"), list(sys.argv)

    def meddle():
        with mock.patch.dict(os.environ):
            pass
        del os.environ["KEPT"]
        os.environ["ADDED"] = "1"
        os.putenv("DIRECT", "1")
        sys.argv.append("more")
        os.umask(0o777)

    node = one_core.accept(environment={**os.environ, "KEPT": "yes"}, argv=["main.py", "--rate"])
    before, _, after = in_turn(node, look, meddle, look)
    assert after == (["yes///3", before[0][1]], None, ["main.py", "--rate"])


def test_variables_set_by_setup_and_by_imports_stay(one_core):
    (one_core.folder / "library.py").write_text("import os; os.environ['IMPORT'] = '2'")
    node = one_core.accept(
        setup=lambda: os.environ.update(SETUP="1"), path=[str(one_core.folder), *sys.path]
    )
    _, seen = in_turn(
        node,
        lambda: os.environ.update(SETUP="0", CALL=__import__("library").__name__),
        lambda: [os.environ.get(name) for name in ("SETUP", "IMPORT", "CALL")],
    )
    assert seen == ["1", "2", None]


def test_the_scripts_logging_levels_hold_whatever_earlier_calls_did(one_core):
    def log():
        logging.getLogger("study").info("info")
        logging.getLogger("study").debug("debug")
        logging.getLogger("noisy").warning("noise")

    def meddle():
        logging.getLogger("study").setLevel(logging.DEBUG)
        logging.getLogger("noisy").setLevel(logging.DEBUG)
        logging.getLogger().handlers.clear()
        logging.disable()

    node = one_core.accept(log_levels={"": 20, "noisy": 40}, log_formats={"": "> %(message)s"})
    logs = [node.output(node.call(function), 2) for function in (log, meddle, log)]
    assert logs == [b"> info\n", b"", b"> info\n"]


def test_each_call_can_configure_logging_for_itself(one_core):
    def log(level):
        logging.basicConfig(level=level, format="%(message)s")
        logging.info("info")

    node = one_core.accept()
    assert [node.output(job, 2) for job in node.map(log, [20, 30, 20])] == [
        b"info\n",
        b"",
        b"info\n",
    ]


def test_one_calls_seed_does_not_repeat_in_later_calls(one_core):
    import numpy as np

    def seed():
        random.seed(0)
        np.random.seed(0)
        return random.random(), np.random.random()

    def draw():
        return random.random(), np.random.random()

    found = in_turn(one_core.accept(), seed, draw, seed, draw)
    assert found[0] == found[2]
    assert len({number for pair in found for number in pair}) == 6


def test_a_generator_that_setup_seeds_is_left_alone(one_core):
    node, expected = one_core.accept(setup=lambda: random.seed(7)), random.Random(7)
    assert in_turn(node, *[lambda: random.random()] * 2) == [expected.random(), expected.random()]
