"""`Finder` against the standard library's glob."""

import glob
import os
import random

import pytest

from pilotage.patterns import syntax
from pilotage.patterns.finder import Finder
from pilotage.patterns.names import Names

NAMES = ["a", "b", "ab", "a.txt", "b.txt", ".a", "a b", "é", "a[1]", "a*", "a\nb"]
PARTS = ["*", "*", "**", "a*", "*.txt", "?", "[ab]", "[!a]*", ".*", "*b*", "a[[]1]", "a", "b", "."]


def make_tree(rng, folder, depth):
    for name in rng.sample(NAMES, 5):
        kind = rng.random()
        if depth and kind < 0.5:
            (folder / name).mkdir()
            make_tree(rng, folder / name, depth - 1)
        elif kind < 0.9:
            (folder / name).touch()
        else:
            (folder / name).symlink_to("nowhere")


def tidied(paths):
    return {os.path.normpath(path) for path in paths}


@pytest.mark.parametrize("seed", range(10))
def test_it_finds_what_glob_finds(tmp_path, seed):
    rng = random.Random(seed)
    make_tree(rng, tmp_path, 3)
    finder = Finder(str(tmp_path))
    for _ in range(150):
        pattern = "/".join(rng.choices(PARTS, k=rng.randint(1, 4))) + rng.choice(["", "", "/"])
        pattern = syntax.tidy(pattern, str(tmp_path))
        if rng.random() < 0.2:
            pattern = f"{tmp_path}/{pattern}".removesuffix("/.")
        expected = glob.glob(pattern, root_dir=tmp_path, recursive=True)
        # Some versions of glob take any name before `/**` for a folder.
        expected = [p for p in expected if not p.endswith("/") or (tmp_path / p).is_dir()]
        if syntax.literal(pattern) is not None:  # A link to nothing is no file to read.
            expected = [path for path in expected if (tmp_path / path).exists()]
        elif not expected and (tmp_path / pattern).exists():
            expected = [pattern]
        assert tidied(finder.matches(pattern)) == tidied(expected), pattern


def test_a_link_that_leads_back_up_ends_the_search(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/x.txt").touch()
    (tmp_path / "a/up").symlink_to("..")
    assert Finder(str(tmp_path)).matches("**/*.txt") == ["a/x.txt"]


def test_no_wildcard_finds_the_run(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/x").touch()
    finder = Finder(str(tmp_path), str(tmp_path / "run"))
    assert [finder.matches(pattern) for pattern in ("*", "*/x", "**", "./*")] == [[]] * 4


def test_the_index_of_many_names_misses_none():
    rng = random.Random(0)

    def text(letters):
        return "".join(rng.choices(letters, k=rng.randint(1, 9)))

    names = Names({text("abc.") for _ in range(300)})
    for _ in range(500):
        names.all.append(text("abc."))
        pattern = text("aabbcc.**?")
        assert names.matching(pattern) == [n for n in names.all if syntax.name_matches(pattern, n)]
