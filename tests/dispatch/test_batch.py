"""What ends the chain of a dispatcher's jobs. tests/acceptance runs it on real schedulers."""

import signal

import pytest

from pilotage import SiteError, site
from pilotage.dispatch import batch
from pilotage.ledger import directory
from pilotage.providers.dispatcher_job import DispatcherJob


@pytest.fixture
def run(local, monkeypatch):
    """A run in the care of a SLURM whose commands only write down their names."""
    for name, reply in (("sbatch", "7"), ("scancel", ""), ("sinfo", "")):
        script = f"#!/bin/sh\necho {name} >>{local.folder}/calls\necho {reply}"
        local.write(f"bin/{name}", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(local.folder / "bin"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    run = directory.create("run")
    with DispatcherJob(run.layout, run.id, site.Site(provider="slurm")).started() as confirm:
        confirm()
    return run


def serve(run, error):
    def dispatch():
        raise error

    said = []
    return batch.serve(run, dispatch, said.append), said


def test_crashes_in_a_row_end_the_chain_and_hand_overs_never_do(run, local):
    for error in [*[KeyError()] * 4, *[batch.HandedOver()] * 9, *[KeyError()] * 5]:
        assert serve(run, error)[0] == 75

    status, said = serve(run, KeyError())

    assert status == 0 and "crashed 5 times" in said[0]
    assert DispatcherJob.of(run.layout, run.id) is None
    assert (local.folder / "calls").read_text().split()[-1] == "scancel"


def test_an_error_that_a_successor_would_meet_too_ends_the_chain(run):
    assert serve(run, SiteError("no port")) == (0, ["no port"])
    assert DispatcherJob.of(run.layout, run.id) is None
