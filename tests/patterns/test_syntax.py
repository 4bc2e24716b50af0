"""The forms for many patterns at once, against those for one."""

import random

from pilotage.patterns import syntax


def test_many_patterns_are_tidied_and_escaped_as_each_would_be():
    chance = random.Random(3)
    for _ in range(5000):
        patterns = [
            "".join(chance.choices("aaab./*[", k=chance.randrange(5)))
            for _ in range(chance.randrange(4))
        ]
        assert syntax.tidy_all(patterns, "/a") == [syntax.tidy(each, "/a") for each in patterns]
        assert syntax.escape_all(patterns) == list(map(syntax.escape, patterns))


def test_numbers_in_names_sort_by_their_value():
    names = ",2,10,a,a0,a02,a2,a2.9,a2.10,a2b,a10,a\0,a-1,b".split(",")  # noqa: SIM905
    shuffled = random.Random(3).sample(names, len(names))
    assert sorted(shuffled, key=syntax.natural) == names
