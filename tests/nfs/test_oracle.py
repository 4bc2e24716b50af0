"""The promises of reuse, with the user, the dispatcher and the jobs on different hosts."""

import os

import pytest

from tests.oracle import history
from tests.oracle.cluster import Cluster
from tests.support.nfs import VERSIONS


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("nfs", VERSIONS, indirect=True)
def test_histories(nfs):
    """A history takes half a minute here. For more, set TEST_NFS_SEEDS="1 2 3"."""
    cluster = Cluster(nfs)
    for seed in map(int, os.environ.get("TEST_NFS_SEEDS", "1").split()):
        for kind in history.KINDS:
            root = f"{nfs.folder}/{kind}-{seed}"
            report = history.play(history.generate(kind, seed), cluster, root)
            assert not report, report.text
