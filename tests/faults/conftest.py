import pytest

from tests.faults.trial import LEASE, Trial

_COMMON = {"allocation": {"cores": 2, "poll": "2s"}, "worker": {"lease": f"{LEASE}s"}}


@pytest.fixture
def here(local):
    """A trial on the local provider, with one worker of two cores."""
    return Trial(local, {"provider": "local", "network": {"addresses": ["127.0.0.1"]}, **_COMMON})


@pytest.fixture
def trial(slurm):
    """A trial on SLURM, where an allocation is two cores of a node that it has to itself."""
    return Trial(slurm, {"provider": "slurm", "slurm": {"exclusive": True}, **_COMMON})
