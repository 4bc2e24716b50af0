"""The test bed shows what the other tests here rely on."""

import pytest


@pytest.mark.nfs(clients=2)
def test_a_client_caches_what_it_saw_and_the_server_squashes_root(nfs):
    nfs.shell("mkdir folder; test ! -e folder/new")
    nfs.write("folder/new", "text", host="b")

    assert nfs.run("test", "-e", "folder/new").returncode == 1
    assert nfs.shell("ls folder") == "new\n"
    assert nfs.read("folder/new") == "text"
    assert nfs.calls("b")["WRITE"] == 1
    assert "Permission denied" in nfs.admin("sh", "-c", f"touch {nfs.folder}/x 2>&1 || true")
