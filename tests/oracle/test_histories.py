"""A few of the oracle's histories, and proof that it notices when a rule is missing."""

import pytest

from tests.oracle import history, mutations
from tests.oracle.local import player

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def assert_pass(play, kind, seeds):
    for seed in seeds:
        report = play(history.generate(kind, seed))
        replay = f"python -m tests.oracle {kind} --first {seed} --shorten"
        assert not report, f"{report.text}\nFor a shorter history: {replay}"


@pytest.mark.parametrize("first", [0, 10])
@pytest.mark.parametrize("kind", history.KINDS)
def test_histories_keep_the_three_promises(kind, first):
    with player() as play:
        assert_pass(play, kind, range(first, first + 10))


@pytest.mark.parametrize("kind", history.KINDS)
def test_they_do_when_every_python_starts_anew(kind):
    with player(preload=False) as play:
        assert_pass(play, kind, [20])


@pytest.mark.parametrize("rule", mutations.REMOVALS)
def test_the_oracle_notices_a_missing_rule(rule):
    removal = mutations.REMOVALS[rule]
    seeds = range(removal.seed, removal.seed + 100)
    with player(mutation=rule) as play:
        reports = (play(history.generate("pipeline", seed)) for seed in seeds)
        assert next(filter(None, reports)).kind == removal.fault
