"""The second process that looks at a large pipeline's files."""

from pilotage.patterns.finder import Finder
from pilotage.planner import lookahead


def test_each_slice_comes_with_the_rows_that_the_planner_itself_would_get(tmp_path):
    # Questions and answers are far longer than a pipe holds.
    slices = [[f"{'x' * 200}-{part}-{n}" for n in range(1000)] for part in range(3)]
    for name in slices[0] + slices[2]:
        (tmp_path / name).write_text(name)
    finder = Finder(str(tmp_path))

    found = list(lookahead.with_rows([*slices, []], list, str(tmp_path)))

    assert found == [(s, {n: lookahead.row_of(n, finder) for n in s}) for s in [*slices, []]]
    assert [all(rows.values()) for _, rows in found[:3]] == [True, False, True]
