import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.base.errors import DataError
from pilotage.text import read, sheet

CLEAN = "sample,reads\nMüller,a b.fq\n007,c.fq\n"
ROWS = [{"sample": "Müller", "reads": "a b.fq"}, {"sample": "007", "reads": "c.fq"}]
ILLUMINA = (
    "[Header],,\nDate,2024-01-01,\nDescription,trial,\n,,\n[Reads],,\n151,,\n[Data],,\n"
    "Sample_ID,index,Description\nA,ACGT,gut\nB,TTGA,skin\n"
)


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
    assert rows(read(tmp_path / "s.csv"), wanted) == ROWS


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
        ('"sample","reads"\n"1","a",10\n"2","b",20\n', "line 2 has 3 values for 2 columns"),
        ("x\n1,a\n2,b\n", "line 2 has 2 values for 1 column"),
        ("x\n1\ta\n2\tb\n", "line 1 names one column"),
        ("SRR01\nSRR02\n", "line 1 .* header = false"),
        ("s1,a.fq\ns2,b.fq\n", "line 1 .* header = false"),
        ("# made here, today\na,b\nx,y\n", "line 1 may be a comment or the header"),
        (ILLUMINA, r"line 1 starts the section \[Header\]"),
        ("a,b\nx,y\n[More],\nc,d\n", "line 3 starts another section"),
        ("a,b\nx,y\n,\nChecked by Kim,\n", "line 4 has only"),
        ("a|b\n---|---\nx|y\n", "line 2 is only a line"),
        ('a,b\nx,"y\nz,"w\n', "line 2 opens a quote"),
        ('a,b\nx,"\nz,"\n', "line 2 opens a quote"),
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


@pytest.mark.parametrize(
    ("text", "wanted", "items", "noted"),
    [
        ("sample,reads\nA,a\nB,b\n", ["sample"], "A B", []),
        ("sample,reads\nA,a\n#B,b\n# C,c\n", ["sample"], "A", ["#B", "# C"]),
        ("id\tsite\n#q2:types\tcategorical\nS1\tgut\n", ["site"], "S1", ["#q2:types"]),
        ('colour,n\n"#ff0000",1\n', ["n"], "#ff0000", []),
        ("#SampleID\tsite\nS1\tgut\n", ["site"], "S1", []),
        ("#SampleID\tsite\nS1\tgut\n", [], "S1", ["#SampleID"]),
        ("# sample, reads\nsample,reads\nA,a\n", ["sample"], "A", ["line 1"]),
        ("alice\nbob\n", ["item"], "bob", ["alice", "header = false"]),
        ("id\nsp|P1|HBA\nsp|P2|HBB\n", ["item"], "sp|P1|HBA sp|P2|HBB", ["line 1"]),
        ("id,group\nA,x\nB,y\n", ["item", "x"], "A B", ["line 1"]),
        (ILLUMINA, ["Sample_ID"], "A B", ["[Header]"]),
        (ILLUMINA, ["sample_id", "description"], "A B", ["[Header]"]),
        ("a,b\nx,y\n\ncontrol,file\nz,w\n", ["a"], "x control z", ["line 4"]),
        ("a,b\nx,y\n\ufeffa,b\nz,w\n", ["a"], "x z", ["line 3"]),
    ],
)
def test_a_line_that_is_skipped_or_in_doubt_is_named(text, wanted, items, noted):
    table = sheet.parse("s.csv", text, frozenset(wanted))
    assert " ".join(row[0] for row in table.rows) == items
    assert all(part in " ".join(table.notes) for part in noted)
    assert bool(table.notes) == bool(noted)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SRR1\nSRR2\n", [["SRR1"], ["SRR2"]]),
        ("sp|P1|A\nsp|P2|B\n", [["sp|P1|A"], ["sp|P2|B"]]),
        ("# a, b; c\nA\t\nB\tb\n", [["A", ""], ["B", "b"]]),
    ],
)
def test_without_a_header_every_row_is_a_job(text, expected):
    table = sheet.parse("s.csv", text, header=False)
    assert table.rows == expected
    assert table.variables["column1"] == 0


words = st.sampled_from(["a", "b", "s1", "s2", "#c", "# d", "[E]", "", "total"])


@given(st.lists(st.lists(words, max_size=3), max_size=5), st.sets(words), st.booleans())
def test_every_line_is_a_job_a_confirmed_header_or_in_a_note(lines, wanted, header):
    with contextlib.suppress(DataError):
        text = "".join(",".join(line) + "\n" for line in lines)
        table = sheet.parse("s.csv", text, frozenset(wanted - {""}), header)
        silent = [
            line
            for number, line in enumerate(lines, 1)
            if any(line) and number not in table.lines and f"line {number} " not in str(table.notes)
        ]
        confirmed = header and wanted & set(table.variables)
        assert len(silent) <= bool(confirmed)
