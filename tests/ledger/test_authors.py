"""Which of two jobs a file in their shared folder is named for."""

import json
import pickle
from pathlib import Path

import pytest

from pilotage.ledger.authors import author, fits_better


def command(step="qc", **variables):
    return author(step, json.dumps({"command": "run", "variables": variables}).encode(), [])


def call(*args):
    return author("f", pickle.dumps((args, {}), 5), [])


@pytest.mark.parametrize(
    ("path", "job", "other"),
    [
        ("qc/s10.txt", command(item="s10"), command(item="s1")),
        ("qc/s1.txt", command(item="s1"), command(item="s10")),
        ("qc/part007.txt", command(item="7", index="2"), command(item="70", index="7")),
        ("qc/s2-L1.html", command(s="s2", lane="L1"), command(s="s3", lane="L2", dose="1")),
        ("qc/sampleB.txt", command(item="B"), command(item="txt")),
        ("qc/x_R1_fastqc.zip", command(item="raw/x_R1.fq.gz"), command(item="raw/y_R1.fq.gz")),
        ("qc/b/log.txt", command(item="b"), command("stats", item="a")),
        ("out/lr0.25.json", call(0.25, "out"), call(0.5, "out")),
        ("out/300.npy", call(300), call(3)),
        ("out/mouse.csv", call(Path("raw/mouse.h5")), call(Path("raw/rat.h5"))),
    ],
)
def test_a_name_tells_its_job(path, job, other):
    assert fits_better(path, job, other)
    assert not fits_better(path, other, job)


@pytest.mark.parametrize(
    ("path", "job", "other"),
    [
        ("qc/f3a9.txt", command(item="x"), command(item="y")),
        ("qc/a_vs_b.txt", command(item="a"), command(item="b")),
        ("qc/3.1.txt", command(item="3"), command(item="1")),
        ("qc/a.fq.txt", command(item="raw/a.fq"), command("stats", item="a")),
        ("out/a.txt", author("f", b"S large", []), author("f", b"S other", [])),
    ],
)
def test_a_name_may_tell_nothing(path, job, other):
    assert not fits_better(path, job, other)
    assert not fits_better(path, other, job)


def test_calls_with_their_arguments_in_another_order_are_no_twins():
    assert call(1, 2) == call(1, 2) != call(2, 1)
