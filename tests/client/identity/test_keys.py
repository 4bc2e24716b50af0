import os
import subprocess
import sys
import types

import pytest

from pilotage.client.identity import format1, keys
from pilotage.client.identity.fingerprint import fingerprint
from pilotage.client.submit.functions import Functions
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore

SCRIPT = """
import dataclasses, enum, functools, threading
from random import gauss
import helpers, by_name
Made = dataclasses.make_dataclass("Made", [("size", int, 900)])
LIMIT = 10
NAMES = {"alpha", "beta", "gamma", "delta"}
UNUSED = 1
class Colour(enum.Enum):
    RED = "red"
@dataclasses.dataclass(frozen=True)
class Point:
    tags: frozenset
    def norm(self):
        return 100
@functools.lru_cache
def cached(n):
    return n and cached(n - 1) + 200
def make(scale):
    def job(x, offset=300, *, flag=400):
        from lazy import later
        gauss(by_name.find("x"), Made().size)
        known = [n for n in NAMES if n in {"x", "y", "z"}]
        return helpers.used(x) * scale + LIMIT + cached(x), known, Colour.RED, later
    return job
from pilotage.client.identity.fingerprint import fingerprint
print(fingerprint((make(500), Point(frozenset(NAMES)), {"set": {"p", "q", 600}})).hex())
"""
FILES = {
    "main.py": SCRIPT,
    "helpers.py": "import threading\nLOCK = threading.Lock()\ndef used(x):\n    return LOCK, 700\n"
    "def other():\n    return 'other'\n",
    "by_name.py": "x = 1100\ndef find(name):\n    return globals()[name]\n",
    "lazy.py": "from deeper import later\n",
    "deeper.py": "later = 800\n",
}


def key_of(folder, old="", new="", seed=1, prefix=""):
    assert any(old in text for text in FILES.values())
    for name, text in FILES.items():
        (folder / name).write_text(prefix + text.replace(old, new))
    environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
    command = [sys.executable, "-B", "main.py"]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return key_of(tmp_path_factory.mktemp("original"))


def test_a_key_ignores_the_hash_seed_line_numbers_and_unused_code(original, tmp_path):
    assert key_of(tmp_path, "UNUSED = 1", "UNUSED = 2", seed=2, prefix="# A note.\n\n") == original
    assert key_of(tmp_path, "'other'", "'edited'", seed=3) == original


@pytest.mark.parametrize(
    "old", ["= 10\n", '"beta"', '"red"', "n 100", *map(str, range(200, 1000, 100)), "1100"]
)
def test_a_key_covers_all_that_the_job_refers_to(original, tmp_path, old):
    new = old.replace("0", "1").replace("e", "a")
    assert key_of(tmp_path, old, new) != original


def test_values_that_differ_have_different_fingerprints():
    different = [1, 1.0, True, "1", b"1", [1], (1,), {1}, frozenset({1}), {1: None}, [[1]], [], ()]
    different += [{"a": 1, "b": 2}, {"b": 2, "a": 1}, types.SimpleNamespace(a=1), bytearray(b"1")]
    assert len(set(map(fingerprint, different))) == len(different)


def test_a_cycle_has_a_fingerprint():
    one, other = [1], [1]
    one.append(one)
    other.append(other)
    assert fingerprint(one) == fingerprint(other) != fingerprint([1, [1]])


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("N = 1\ndef job(): return N", "N = 2"),
        ("N = [1]\ndef job(): return N[0]", "N[0] = 2"),
        ("def inner(): return 1\ndef job(): return inner()", "def inner(): return 2"),
        ("N = 1\ndef inner(): return N\ndef job(): return inner()", "N = 2"),
        ("job = (lambda n: lambda: n)(1)", "job.__closure__[0].cell_contents = 2"),
        ("def job(*, n=1): return n", "job.__kwdefaults__['n'] = 2"),
        ("class C: n = 1\ndef job(): return C.n", "C.n = 2"),
    ],
)
def test_a_change_between_two_submits_is_seen(tmp_path, source, change):
    store = BlobStore(str(tmp_path))
    functions, namespace = Functions(store, lasting=True), {"__name__": "__main__"}
    exec(source, namespace)
    before = functions.prepare(namespace["job"])
    assert functions.prepare(namespace["job"]).mark == before.mark
    exec(change, namespace)
    after = functions.prepare(namespace["job"])
    assert after.mark != before.mark
    assert values.unpack(after.packed, store)() == 2


def test_equal_calls_get_their_own_keys_in_bounded_memory():
    def series():
        occurrences = keys.Occurrences(b"seed", limit=3)
        found = [occurrences.key(bytes([n % 10]) * 16) for n in range(100)]
        assert len(occurrences._counts) == 3
        return found

    assert series() == series()
    assert len(set(series())) == 100


@pytest.mark.parametrize("pattern", ["data/a.txt", "data", "data/*.txt", "**/*.txt"])
def test_in_format_1_an_input_counts_by_size_and_time(tmp_path, pattern):
    (tmp_path / "data").mkdir()
    (file := tmp_path / "data/a.txt").write_text("one")
    files = format1.Files(str(tmp_path))
    before = files.state([pattern])
    assert files.state([pattern]) == before
    os.utime(file, (1, 1))
    assert files.state([pattern]) != before


@pytest.mark.parametrize("output", ["data/a.txt", "data", "data/*.txt"])
@pytest.mark.parametrize("pattern", ["data/a.txt", "data", "data/*.txt"])
def test_in_format_1_an_input_that_an_earlier_job_writes_counts_by_that_job(
    tmp_path, output, pattern
):
    def state(writer):
        files = format1.Files(str(tmp_path))
        files.declare([output], writer)
        return files.state([pattern])

    unwritten = state(b"writer")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("one")
    assert state(b"writer") == unwritten != state(b"edited")
