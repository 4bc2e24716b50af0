import pytest

from tests.worker.staging.rig import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    for node in rig.nodes:
        node.close()
