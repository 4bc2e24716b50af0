import pytest

from tests.support.examples import copy_example


@pytest.mark.slow
def test_a_tree_reduction_with_nothing_shared_keeps_only_its_answer(htcondor):
    copy_example(htcondor, "reduction")
    site = 'provider = "htcondor"\n[allocation]\ncores = 2\nmemory = "1GB"\npoll = "2s"\n'
    htcondor.write("site.toml", site)
    command, site = (htcondor.interpreter, "reduce.py"), {"PILOTAGE_SITE": "site.toml"}

    assert htcondor.run(*command, env=site, check=True).stdout == "640,000 events\n"

    blobs = htcondor.folder / "runs/reduction/blobs"
    assert 5e6 < sum(path.stat().st_size for path in blobs.iterdir()) < 6e6
    again = htcondor.run(*command, env=site, check=True)
    assert (again.stdout, "reused 127 finished" in again.stderr) == ("640,000 events\n", True)
