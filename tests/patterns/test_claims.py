"""`Claims` against trying every path."""

import functools
import itertools
import random

import pytest

from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims

NAMES = ["a", "b", "ab", "ba"]
PARTS = [*NAMES, *NAMES, "*", "**", "a*", "*a", "?", "[ab]b"]
PATHS = [list(path) for depth in (1, 2, 3, 4) for path in itertools.product(NAMES, repeat=depth)]


@functools.cache
def covered(pattern):
    return {at for at, path in enumerate(PATHS) if syntax.covers(pattern.split("/"), path)}


def claims_of(patterns):
    claims = Claims()
    for pattern in patterns:
        claims.add(pattern, pattern)
    return claims


def found(claims, pattern):
    return {owner for _, owner in claims.overlapping(pattern)}


@pytest.mark.parametrize("seed", range(10))
def test_it_misses_no_output_that_a_pattern_names(seed):
    rng = random.Random(seed)

    def pattern():
        return "/".join(rng.choices(PARTS, k=rng.randint(1, 3)))

    claims, declared = Claims(), set()
    for _ in range(40):  # Searches and additions take turns, since the indexes are built lazily.
        declared.add(output := pattern())
        claims.add(output, output)
        asked = pattern()
        expected = {each for each in declared if covered(each) & covered(asked)}
        if syntax.literal(asked):
            assert found(claims, asked) <= expected, asked
        # An output with `**` might lie in any folder, so it counts only if it covers a whole match.
        depth = asked.count("/") + 1
        matches = {at for at in covered(asked) if len(PATHS[at]) == depth and "**" not in asked}
        needed = {each for each in expected if "**" not in each or covered(each) & matches}
        assert found(claims, asked) >= needed, asked


@pytest.mark.parametrize(
    ("output", "pattern", "overlaps"),
    [
        ("quant/S1.salmon", "quant/*.salmon/quant.sf", True),
        ("fits/rate-0.01", "fits/*/loss.csv", True),
        ("quant/S1.salmon", "quant/*/quant.sf", True),
        ("results/S1", "results/**/*.csv", True),
        ("results/S1.bam", "results/**/*.csv", False),
        ("report.html", "*/a.txt", False),
        ("*/a.bam", "*.txt", False),
        ("/data/a", "*", False),
        ("/data/a", "**/a", False),
        ("../a", "*/a", False),
        ("../a", ".", False),
        (".", "../a", False),
        (".", "/data/a", False),
        ("/data", "/data/a", True),
        ("a[[]1]", "a*", True),
    ],
)
def test_which_patterns_overlap(output, pattern, overlaps):
    assert bool(found(claims_of([output]), pattern)) == overlaps


def test_a_sole_owner_is_all_that_overlaps():
    chance, answered = random.Random(7), 0
    for _ in range(2000):
        parts = chance.choice([NAMES, PARTS])
        patterns = ["/".join(chance.choices(parts, k=chance.randint(1, 3))) for _ in range(4)]
        patterns += ["."] * (chance.random() < 0.05)
        chance.shuffle(patterns)
        claims = claims_of(patterns)
        for pattern in filter(claims.sole_owner, patterns):
            answered += 1
            assert list(claims.overlapping(pattern)) == [(pattern, pattern)], patterns
    assert answered > 500
