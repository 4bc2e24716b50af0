"""A job that is made again while a later job changes one of its files."""

import pytest

from pilotage.dispatch.tracing.rewrites import Rewrites

STATE = [1, 2, 3, "digest"]


def trace(*paths):
    return {"outputs": dict.fromkeys(paths, STATE)}


@pytest.mark.parametrize("first", [1, 2])
def test_neither_is_trusted_about_the_file_that_both_wrote(first):
    rewrites, attempts = Rewrites(), {1: (["w"], []), 2: ([], ["w/a"])}
    for job in (first, 3 - first):
        rewrites.begin(job, *attempts[job])
    rewrites.begin(3, [], ["other/a"])

    assert rewrites.end(2, trace("w/a")) is None
    assert rewrites.end(3, trace("other/a")) == trace("other/a")
    outputs = rewrites.end(1, trace("w/a", "w/b"))["outputs"]
    assert [state == STATE for state in outputs.values()] == [False, True]


def test_attempts_that_take_turns_are_trusted():
    rewrites = Rewrites()
    for job, remakes, inherits in [(2, [], ["w/a"]), (1, ["w"], []), (2, [], ["w/a"])]:
        rewrites.begin(job, remakes, inherits)
        assert rewrites.end(job, trace("w/a")) == trace("w/a")
