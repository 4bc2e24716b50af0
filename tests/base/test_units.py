import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.base import units


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("90m", 5400),
        ("1h30m", 5400),
        ("1h 30min", 5400),
        ("1.5 Hours", 5400),
        ("01:30:00", 5400),
        ("100:00:00", 360_000),
        ("2-00:00:00", 172_800),
        ("1-12", 129_600),
        ("1-00:30", 88_200),
        ("250ms", 0.25),
        (0, 0),
    ],
)
def test_durations_are_read_as_people_write_them(written, seconds):
    assert units.duration(written) == seconds


@pytest.mark.parametrize(
    ("written", "size"),
    [("1.5G", 3 << 29), ("4GB", 4 << 30), ("4 GiB", 4 << 30), ("512mb", 1 << 29), ("0.1B", 1)],
)
def test_sizes_are_powers_of_1024_and_never_rounded_to_zero(written, size):
    assert units.size(written) == size


@pytest.mark.parametrize(
    ("read", "written", "choices"),
    [
        (units.duration, 90, '"90s", "90m" or "90h"'),
        (units.duration, "90", '"90s", "90m" or "90h"'),
        (units.duration, "1:30", '"1h30m" or "1m30s"'),
        (units.size, 4000, '"4000MB" or "4000GB"'),
    ],
)
def test_an_ambiguous_value_is_refused_with_the_choices(read, written, choices):
    with pytest.raises(ValueError, match=choices):
        read(written)


@pytest.mark.parametrize(
    "written", ["", "-1h", "1h30", "1,5h", "1,5G", "01:75:00", "inf", True, []]
)
def test_nonsense_is_refused(written):
    for read in (units.duration, units.size):
        with pytest.raises(ValueError, match="Write it like"):
            read(written)


@given(st.integers(0, 999), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_both_spellings_of_a_duration_agree(d, h, m, s):
    seconds = d * 86400 + h * 3600 + m * 60 + s
    assert units.duration(f"{d}-{h:02}:{m:02}:{s:02}") == seconds
    assert units.duration(f"{d}d{h}h{m}m{s}s") == seconds


@given(st.text("0123456789.:- dhmsGB") | st.text() | st.floats())
def test_any_value_is_read_or_refused(written):
    for read in (units.duration, units.size):
        with contextlib.suppress(ValueError):
            assert 0 <= read(written) < 2**60
