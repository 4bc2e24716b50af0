import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.base.errors import DataError
from pilotage.pipeline import source
from pilotage.text import sheet

CLEAN = "sample,reads\nMüller,a b.fq\n007,c.fq\n"
ROWS = [{"sample": "Müller", "reads": "a b.fq"}, {"sample": "007", "reads": "c.fq"}]


def rows(text, wanted=()):
    table = sheet.parse("s.csv", text, frozenset(wanted))
    return [{name: row[at] for name, at in table.variables.items()} for row in table.rows]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(",", ";").encode("cp1252"),
        ("sep=|\n" + CLEAN.replace(",", "|")).encode(),
        ("Samples, March;\n;\n" + CLEAN.replace(",", ";") + ";\n\n").encode(),
        ("Samples\n\n" + CLEAN).encode(),
        CLEAN.replace(",", " , ").replace("\n", ",,\n").encode(),
        (CLEAN + "sample,reads\n# checked\n").encode(),
    ],
)
@pytest.mark.parametrize("wanted", [(), ("sample", "reads")])
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, saved, wanted):
    (tmp_path / "s.csv").write_bytes(saved)
    assert rows(source.read(str(tmp_path / "s.csv")), wanted) == ROWS


def test_awkward_column_names_become_variables_and_none_replaces_the_path():
    assert rows("Sample ID,2nd read,PATH,Größe\na,b,c,d\n") == [
        {"Sample_ID": "a", "sample_id": "a", "_2nd_read": "b", "path": "c", "Gro_e": "d"}
        | {"gro_e": "d"}
    ]


def test_a_single_column_keeps_its_spaces():
    assert rows("sample\na b\nc\n") == [{"sample": "a b"}, {"sample": "c"}]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b\n1,2\n1,2,3\n4,5\n", "line 3 has 3 values for 2 columns"),
        ('a,b\n1,"2\n3,4\n', "line 2 opens a quote"),
        ("a b,a-b\n1,2\n", r"both be \$a_b"),
        ("a,b\n,kg\n1,2\n", "line 2 .* units or totals"),
        ("a,b,c\nx,y,2\nTotal,,2\n", "line 3 .* units or totals"),
        ("a,b\n", "no rows"),
        ("\n,\n", "is empty"),
    ],
)
def test_a_doubtful_sheet_is_refused(text, said):
    with pytest.raises(DataError, match=said):
        rows(text)


cells = st.text("ab,;\t\"' \n$", min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_spreadsheet_writes_is_read_back(values, delimiter):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter).writerows([("one", "two"), *values])
    assert rows(written.getvalue(), ["two"]) == [{"one": a, "two": b} for a, b in values]


@given(st.text() | st.text('a1,;"\n sep='))
def test_any_text_is_a_table_or_a_data_error(text):
    with contextlib.suppress(DataError):
        assert rows(text)
