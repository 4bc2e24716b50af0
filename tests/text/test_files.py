import pytest

from pilotage import text
from pilotage.base.errors import DataError


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "a.toml").write_bytes(f'name = "Zoë €"{ending}n = 1{ending}'.encode(encoding))

    assert text.read_toml(tmp_path / "a.toml") == {"name": "Zoë €", "n": 1}


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("walltime = 1h", 'walltime = "1h"'),
        ("partition = main  # ours", 'partition = "main"'),
        ("exclusive = True", "exclusive = true"),
        ("partition = \u201cmain\u201d", "curly quotes"),
        ('partition = "main', "Close the quote"),
        ("cores: 4", "key = value"),
        ("a = 2", "set twice"),
        (r'python = "C:\Users\me"', "single quotes"),
    ],
)
def test_a_syntax_error_names_the_line_and_the_fix(line, fix):
    with pytest.raises(DataError) as caught:
        text.parse_toml(f"a = 1\n{line}\nz = 1\n", "site.toml")

    assert str(caught.value).startswith("site.toml, line 2:")
    assert fix in str(caught.value).splitlines()[-1]


def test_what_is_not_a_small_text_file_is_refused(tmp_path):
    (tmp_path / "binary").write_bytes(b"PK\x03\x04\0" + b"x" * 100)

    with pytest.raises(DataError, match="not a text file"):
        text.read(tmp_path / "binary")
    with pytest.raises(DataError, match="larger than the limit"):
        text.read(tmp_path / "binary", limit=10)
    with pytest.raises(DataError, match="Is a directory"):
        text.read(tmp_path)
    with pytest.raises(DataError, match="nested too deeply"):
        text.parse_toml("a = " + "[" * 5000, "deep.toml")
