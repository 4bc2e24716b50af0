import functools
import os
import pickle

import numpy as np
import pytest

from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore


@pytest.fixture
def store(tmp_path):
    return BlobStore(str(tmp_path / "blobs"))


def table():
    return {number: [str(number)] for number in range(20_000)}


def pack_call(store, *args, **kwargs):
    packer = values.Packer(store)
    return packer.pack((args, kwargs), split=True), packer


@pytest.mark.parametrize("name", ["../run.json", "", "A" * 64, "0" * 63, "0" * 64 + "\n"])
def test_only_a_digest_becomes_a_path(store, name):
    with pytest.raises(ValueError, match="not the digest"):
        store.path(name)


def test_a_blob_that_is_there_is_not_written_again(store):
    digest = store.put(b"one", b"two")
    inode = os.stat(store.path(digest)).st_ino
    assert store.put(b"onetwo") == digest
    assert os.stat(store.path(digest)).st_ino == inode
    assert os.listdir(store.folder) == [digest]


def test_an_unfinished_blob_leaves_nothing(store):
    with store.writer() as writer:
        writer.write(b"half")
    assert os.listdir(store.folder) == []


def test_a_small_value_needs_no_file(store):
    data, blobs = values.pack({"a": (1, 2.5, None)}, store)
    assert values.unpack(data, store) == {"a": (1, 2.5, None)}
    assert blobs == []
    assert not os.path.exists(store.folder)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda big, n: big,
        lambda big, n: {"table": big, "n": n},
        lambda big, n: functools.partial(max, big, n),
        lambda big, n: lambda: (big, n),
    ],
)
def test_a_large_argument_among_small_ones_is_stored_once(store, wrap):
    big = table()
    for number in range(3):
        data, packer = pack_call(store, number, wrap(big, number))
        assert len(data) < 2000
        assert values.unpack(data, store)[0][0] == number
    assert os.listdir(store.folder) == packer.blobs
    assert len(packer.blobs) == 1


def test_objects_shared_between_arguments_stay_shared(store):
    big = table()
    data, _ = pack_call(store, big[7], big, again=big)
    (row, loaded), keywords = values.unpack(data, store)
    assert loaded == big
    assert row is loaded[7]
    assert keywords["again"] is loaded


def test_a_long_pickle_is_streamed(store, monkeypatch):
    monkeypatch.setattr(values, "_SPILL", 100_000)
    data, blobs = values.pack(table(), store)
    assert values.unpack(data, store) == table()
    assert os.listdir(store.folder) == blobs


@pytest.mark.parametrize("order", "CF")
def test_an_array_is_stored_raw_and_comes_back_as_a_writable_copy(store, order):
    array = np.arange(2**18, dtype=float).reshape((512, -1), order=order)
    data, blobs = values.pack(array, store)
    assert [store.size(digest) for digest in blobs] == [array.nbytes]
    values.unpack(data, store)[:] = 0
    assert (values.unpack(data, store) == array).all()


def test_dependencies_become_results_at_any_depth(store):
    first, second = values.Dependency(), values.Dependency()
    data, packer = pack_call(store, table(), {"a": [first, (second, first)]})
    assert packer.needs == [first, second]
    results = [values.pack(value, store)[0] for value in ("one", table())]
    assert values.unpack(data, store, results)[0][1] == {"a": ["one", (table(), "one")]}


def test_a_dependency_is_refused_outside_a_call(store):
    with pytest.raises(TypeError, match="argument of a job"):
        pickle.dumps(values.Dependency())
    with pytest.raises(TypeError, match="cannot hold futures"):
        values.Share([values.Dependency()], values.Packer(store))


def test_shares_are_loaded_once_within_a_bound(store, monkeypatch):
    monkeypatch.setattr(values, "SHARES_KEPT", 100)
    one, blobs = values.pack(values.Share(table(), values.Packer(store)), store)
    assert sorted(blobs) == sorted(os.listdir(store.folder))
    other, _ = values.pack(values.Share([2], values.Packer(store)), store)
    loaded = values.unpack(one, store)
    assert values.unpack(one, store) is loaded
    assert values.unpack(other, store) == [2]
    assert values.unpack(one, store) is not loaded


def test_what_recurs_beside_a_large_part_is_stored_once_and_what_varies_gets_no_file(store):
    model = {"weights": [os.urandom(8).hex() for _ in range(500)], "blob": os.urandom(2**17)}
    notes = [os.urandom(2000) for _ in range(5)]

    calls = [pack_call(store, model, note)[0] for note in notes]

    assert [values.unpack(call, store) for call in calls] == [((model, n), {}) for n in notes]
    assert max(map(len, calls[1:])) < 2500
    assert len(os.listdir(store.folder)) == 2


def test_a_large_argument_that_changes_between_calls_is_captured_each_time(store):
    big = table()
    before, _ = pack_call(store, big)
    big[7].append("more")
    after, _ = pack_call(store, big)

    assert values.unpack(before, store) == ((table(),), {})
    assert values.unpack(after, store) == ((big,), {})
