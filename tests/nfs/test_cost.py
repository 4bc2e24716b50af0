"""What a job costs the NFS server. The manual states this figure."""

import pytest

PIPELINE = """
[steps.copy]
foreach = "in/*"
run = 'echo "$(< "$item")" > "out/$name"'
inputs = ["$item"]
outputs = ["out/$name"]
"""
FEW, MANY = 5, 45


@pytest.mark.timeout(400)
@pytest.mark.nfs(clients=2)
def test_a_job_takes_few_calls_on_its_node(nfs):
    nfs.write("site.toml", "[allocation]\nmax = 0\n")
    nfs.pilotage("dispatch", "run", "--site", "site.toml", check=True)
    nfs.popen("pilotage", "worker", "run", "--cores", 1, host="b")
    nfs.write("p.toml", PIPELINE)
    nfs.shell("mkdir in out")

    def calls(first, last):
        """Those of the node during a run, after these inputs were added."""
        nfs.shell(f"for ((n = {first}; n <= {last}; n++)); do echo $n > in/$n; done", host="server")
        before = sum(nfs.calls("b").values())
        nfs.pilotage("run", "p.toml", "--run", "run", "--site", "site.toml", check=True)
        return sum(nfs.calls("b").values()) - before

    few, many = calls(1, FEW), calls(FEW + 1, MANY)

    assert 0 < (many - few) / (MANY - 2 * FEW) <= 30
