"""Jobs share the listing of a large folder, and never see an old one after a change."""

import itertools
import os
import types

import pytest

from pilotage.patterns import recent
from pilotage.patterns.finder import Finder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Its `listed` counts how often it was read, and its clock moves by `step` at each look."""
    (tmp_path / "data").mkdir()
    for number in range(recent.LARGE):
        (tmp_path / f"data/s{number}_R1.fq").touch()
    state = types.SimpleNamespace(listed=0, step=3.0, path=tmp_path / "data")
    clock = itertools.accumulate(state.step for _ in itertools.count())
    monkeypatch.setattr(recent, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    listdir = os.listdir

    def counting(path):
        state.listed += 1
        return listdir(path)

    monkeypatch.setattr(os, "listdir", counting)
    state.search = lambda: sorted(Finder(str(tmp_path), recalls=True).matches("data/s7_*.fq"))
    return state


def test_a_folder_that_stays_the_same_is_not_read_for_each_job(folder):
    assert [folder.search() for _ in range(50)] == [["data/s7_R1.fq"]] * 50
    assert folder.listed == 2


def test_a_new_file_is_found_at_once(folder):
    for _ in range(3):
        folder.search()
    (folder.path / "s7_R2.fq").touch()
    os.utime(folder.path, (1, 1))  # The test's clock is ahead of the file system's.
    assert folder.search() == ["data/s7_R1.fq", "data/s7_R2.fq"]


def test_a_folder_is_read_again_until_its_time_must_have_moved_on(folder):
    folder.step = 0.001
    for _ in range(10):
        folder.search()
    assert folder.listed == 10


def test_a_listing_expires_even_if_the_folders_times_never_change(folder):
    for _ in range(300):
        folder.search()
    assert folder.listed == 3
