"""The pyslurm back end's decisions. test_conformance.py runs it where pyslurm is installed."""

import importlib.util
from functools import partial
from pathlib import Path

import pytest

from pilotage import providers
from pilotage.base.errors import SiteError
from pilotage.providers import Busy, Rejected, Request, Unknown
from pilotage.providers.child import Raised
from pilotage.providers.slurm import native
from pilotage.site import Allocation, Site, Slurm


def site(allocation=None, **slurm):
    settings = Slurm(use="bindings", **slurm)
    return Site("s", "s.toml", "slurm", allocation or Allocation(), settings)


def test_a_request_becomes_a_description_without_the_keys_left_out():
    asked = Allocation(nodes=2, cores=4, memory=2**30, gpus=1, walltime=90)
    options = ("--mail-type=NONE", "--comment=a b", "--exclude=n8")
    request = Request("run-1", Path("/runs/1"), ("n9",))
    assert native.describe(site(asked, partition="main", options=options), request) == {
        "name": "run-1",
        "script": "/runs/1/start.sh",
        "working_directory": "/runs/1",
        "standard_output": "/runs/1/allocation.log",
        "log_files_open_mode": "append",
        "nodes": 2,
        "ntasks": 2,
        "cpus_per_task": 4,
        "memory_per_node": 1024,
        "gres_per_node": "gpu:1",
        "time_limit": 2,
        "partitions": "main",
        "comment": "a b",
        "excluded_nodes": "n8,n9",
        "is_requeueable": False,
        "kill_on_node_fail": False,
    }


@pytest.mark.parametrize(
    ("number", "words", "meaning"),
    [
        (2000, "Invalid partition name specified", lambda said: Rejected(said, "slurm.partition")),
        (
            1005,
            "Incompatible versions of client and server",
            partial(Rejected, key="slurm.use"),
        ),
        (2016, "Requested nodes are busy", Busy),
        (9999, "Something new", lambda said: Busy(said, ambiguous=True)),
        (5004, "Socket timed out on send/recv operation", Unknown),
    ],
)
def test_a_refusal_is_read_like_a_commands(number, words, meaning):
    assert native.refusal(Raised(words, number)) == meaning(f"{words} (SLURM error {number})")


def test_an_option_that_pyslurm_would_drop_is_a_site_error(tmp_path):
    with pytest.raises(SiteError, match=r"s\.toml: slurm\.options: pyslurm cannot be given --hint"):
        providers.load(site(options=("--hint=nomultithread",)), tmp_path)


@pytest.mark.skipif(bool(importlib.util.find_spec("pyslurm")), reason="pyslurm is installed")
def test_a_missing_pyslurm_is_a_site_error(tmp_path):
    with pytest.raises(SiteError, match=r"s\.toml: slurm\.use: .*No module named 'pyslurm'"):
        providers.load(site(), tmp_path)


@pytest.mark.parametrize(
    ("package", "complaint"),
    [
        ("raise ImportError('undefined symbol: slurm_x')", "cannot be loaded: undefined symbol"),
        ("import os; os.kill(os.getpid(), 9)", "cannot be loaded: .* ended by signal 9"),
        ("__version__ = '24.5.1'", "is for SLURM 24.05, but this is SLURM 22.05"),
    ],
)
def test_a_mismatched_pyslurm_is_a_site_error(tmp_path, monkeypatch, package, complaint):
    (tmp_path / "pyslurm.py").write_text(package)
    (tmp_path / "sinfo").write_text("#!/bin/sh\necho slurm-wlm 22.05.8\n")
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SiteError, match=f"pyslurm {complaint}.*Install the pyslurm release"):
        providers.load(site(), tmp_path)
