import pytest

from tests.faults.trial import Trial


@pytest.fixture
def here(local):
    return Trial(local, {"provider": "local", "network": {"addresses": ["127.0.0.1"]}})


@pytest.fixture
def trial(slurm):
    return Trial(slurm, {"provider": "slurm", "allocation": {"poll": "2s"}})
