"""Each tool, as released, drives Pilotage on the real cluster."""

import json

import pytest

pytestmark = pytest.mark.slow

SITE = 'provider = "slurm"\n[allocation]\ncores = 2\nmemory = "3GB"\n'


@pytest.fixture
def cluster(slurm):
    slurm.write("site.toml", SITE)
    return slurm


def printed(cluster, source):
    answer = json.loads(cluster.python(source, check=True, timeout=170).stdout)
    assert len(cluster.squeue(ended=True)) == 1
    assert cluster.squeue() == []
    return answer


def test_an_unchanged_grid_search_gets_the_same_scores(cluster):
    here, there, hosts = printed(
        cluster,
        """
        import json, socket, joblib, pilotage.joblib
        from sklearn.datasets import load_digits
        from sklearn.model_selection import GridSearchCV
        from sklearn.svm import SVC

        X, y = load_digits(n_class=4, return_X_y=True)
        def scores():
            search = GridSearchCV(SVC(), {"C": [0.1, 1], "gamma": [1e-4, 1e-2]}, cv=3).fit(X, y)
            return search.cv_results_["mean_test_score"].tolist()

        here = scores()
        with joblib.parallel_config(backend="pilotage", site="site.toml"):
            there = scores()
            hosts = joblib.Parallel()(joblib.delayed(socket.gethostname)() for _ in range(9))
            try:
                joblib.Parallel()(joblib.delayed(divmod)(1, n) for n in range(9))
            except ZeroDivisionError:
                print(json.dumps([here, there, hosts]))
        """,
    )
    assert there == here
    assert len(set(here)) > 1
    assert set(hosts) <= set(cluster.nodes)


def test_dask_fills_the_pool_and_asyncio_awaits_it(cluster):
    cluster.write("site.toml", SITE.replace("cores = 2", "cores = 4\nnodes = 2"))
    hosts, total, power = printed(
        cluster,
        """
        import asyncio, json, os, socket, time, dask, dask.array, pilotage

        def meet(number):  # Ends only when all eight run at once.
            open(f"met-{number}", "w").close()
            while sum(name.startswith("met-") for name in os.listdir()) < 8:
                time.sleep(0.1)
            return socket.gethostname()

        async def power():
            return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 10)

        with pilotage.Executor("site.toml") as pool:
            hosts = dask.compute(*map(dask.delayed(meet), range(8)), scheduler=pool)
            total = dask.array.arange(1000, chunks=100).sum().compute(scheduler=pool)
            print(json.dumps([hosts, int(total), asyncio.run(power())]))
        """,
    )
    assert (set(hosts), total, power) == ({"n1", "n2"}, 499_500, 1024)


def test_parsl_apps_share_one_allocation(cluster):
    total, host, cores, status = printed(
        cluster,
        """
        import json, os, parsl
        from parsl.app.errors import BashExitFailure
        from pilotage.parsl import PilotageExecutor

        @parsl.python_app
        def add(inputs=()):
            return sum(inputs) + 1

        @parsl.python_app
        def cores(parsl_resource_specification=None):
            return os.environ["PILOTAGE_CORES"]

        @parsl.bash_app
        def shell(command, stdout=None):
            return command

        with parsl.load(parsl.Config(executors=[PilotageExecutor("site.toml")])):
            total = add(inputs=[add(inputs=[n]) for n in range(50)]).result()
            shell("hostname", stdout="host.txt").result()
            wide = cores(parsl_resource_specification={"cores": 2, "memory": 900}).result()
            try:
                shell("exit 3").result()
            except BashExitFailure as failure:
                print(json.dumps([total, open("host.txt").read().strip(), wide, failure.exitcode]))
        """,
    )
    assert (total, cores, status) == (1276, "2", 3)
    assert host in cluster.nodes


SNAKEFILE = """
rule all:
    input: expand("{n}.host", n=range(3))
    output: "hosts.txt"
    threads: 2
    shell: "cat {input} > {output}; echo $PILOTAGE_CORES >> {output}"

rule one:
    output: "{n}.host"
    shell: "hostname > {output}"
"""


def test_snakemake_stops_at_a_tempfail_and_then_runs_in_one_allocation(cluster):
    cluster.write("Snakefile", SNAKEFILE)
    cluster.write(
        "site.toml", SITE + 'patience = "1s"\n[slurm]\nsubmit = "salloc"\nimmediate = true'
    )
    command = ["snakemake", "--executor", "pilotage", "--pilotage-site", "site.toml", "--jobs", 9]
    other = cluster.occupy()
    refused = cluster.run(*command)
    assert refused.returncode != 0
    assert "Requested nodes are busy" in refused.stdout + refused.stderr
    assert "Error in rule" not in refused.stderr

    cluster.admin("scancel", other)
    cluster.write("site.toml", SITE)
    before = len(cluster.squeue(ended=True))
    cluster.run(*command, check=True)
    *hosts, cores = (cluster.folder / "hosts.txt").read_text().split()
    assert (len(hosts), cores) == (3, "2")
    assert set(hosts) <= set(cluster.nodes)
    assert len(cluster.squeue(ended=True)) == before + 1
    assert cluster.squeue() == []
