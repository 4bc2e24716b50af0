"""How a change in place to a module's value is seen."""

import pytest

from pilotage.client.identity.states import State

numpy = pytest.importorskip("numpy")


def test_a_view_is_read_through_its_memory_and_not_copied():
    data = numpy.arange(100_000.0)
    windows = numpy.lib.stride_tricks.sliding_window_view(data, 1000)
    before = State(windows)
    assert data.nbytes < before.size < 2 * data.nbytes
    assert State(windows) == before
    data[5] = -1
    assert State(windows) != before


def test_a_mapped_array_is_not_read(tmp_path):
    numpy.save(tmp_path / "data.npy", numpy.zeros(100_000))
    mapped = numpy.load(tmp_path / "data.npy", mmap_mode="r")

    assert State([mapped, mapped[::2], numpy.asarray(mapped)]).size < 1000
