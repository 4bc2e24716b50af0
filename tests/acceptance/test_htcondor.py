"""The same scripts and pipelines, on an HTCondor pool whose nodes see none of their files."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import images
from tests.support.unprivileged import CHECKOUT

pytestmark = pytest.mark.slow

SITE = 'provider = "htcondor"\n[allocation]\ncores = 2\nmemory = "1GB"\npoll = "2s"\n'


def prefix(program):
    """The installation that holds a program, as a list for `share`."""
    found = shutil.which(program)
    return [Path(found).resolve().parents[1]] if found else []


def test_the_variant_calling_example_gives_its_figures(htcondor):
    if not all(map(shutil.which, ("bowtie2", "samtools", "bcftools"))):
        pytest.skip("the example needs bowtie2, samtools and bcftools")
    example = CHECKOUT / "examples/variant-calling/pipeline.toml"
    htcondor.write("pipeline.toml", example.read_text())
    htcondor.write("site.toml", SITE + "max = 2")

    htcondor.pilotage("run", "pipeline.toml", "--site", "site.toml", check=True)

    summary = (htcondor.folder / "summary.txt").read_text()
    assert summary == "reads 10000\naligned 9404\nvariants 90\n"
    assert [ad for ad in htcondor.queue() if ad["JobStatus"] not in (3, 4)] == []


@pytest.mark.htcondor(nodes=1)
@pytest.mark.parametrize("use", ["commands", "bindings"])
def test_a_script_runs_with_the_module_beside_it_and_what_it_asked_for(htcondor, use):
    asked = f'gpus = 1\ndisk = "100MB"\nwalltime = "1h"\n[htcondor]\nuse = "{use}"\n'
    htcondor.write("site.toml", SITE + asked + """submit = {"+Project" = '"a b"'}""")
    htcondor.write("helper.py", "def double(n): return 2 * n")
    done = htcondor.python(
        """
        import os, socket, pilotage, helper

        def look(path):
            return socket.gethostname(), os.path.exists(path), os.environ["CUDA_VISIBLE_DEVICES"]

        with pilotage.Executor("site.toml", run="it's a \\"run\\", $(HOME)") as pool:
            print(sum(pool.map(helper.double, range(100))))
            print(*pool.options(gpus=1).submit(look, __file__).result())
        """,
        check=True,
    )
    assert done.stdout == "9900\nn1 False GPU-0000fa4e\n"
    [ad] = htcondor.queue() or htcondor.queue(ended=True)
    wanted = {"RequestCpus": 2, "RequestMemory": 1024, "RequestGPUs": 1, "Project": "a b"}
    assert {name: ad[name] for name in wanted} == wanted
    assert (ad["RequestDisk"], ad["AllowedJobDuration"]) == (102400, 3600)


@pytest.mark.slurm(nodes=1)
@pytest.mark.htcondor(nodes=1)
def test_one_run_uses_slurm_and_htcondor_nodes_together(slurm, htcondor):
    htcondor.admit(slurm)
    slurm.write("a.toml", 'provider = "slurm"\n[allocation]\ncores = 1')
    slurm.write("b.toml", 'provider = "htcondor"\n[allocation]\ncores = 1')
    done = slurm.python(
        """
        import os, time, pilotage

        def scheduler():
            time.sleep(0.2)
            return "slurm" if "SLURM_JOB_ID" in os.environ else "htcondor"

        seen = set()
        with pilotage.Executor(["a.toml", "b.toml"]) as pool:
            jobs = [pool.submit(scheduler) for _ in range(1000)]
            for job in jobs:
                seen.add(job.result())
                if len(seen) == 2:
                    break
            pool.shutdown(cancel_futures=True)
        print(sorted(seen))
        """,
        check=True,
    )
    assert done.stdout == "['htcondor', 'slurm']\n"


@pytest.mark.slurm(nodes=1)
@pytest.mark.htcondor(nodes=1)
def test_a_run_moves_from_a_site_that_is_down_and_is_not_stopped_by_it(slurm, htcondor):
    htcondor.admit(slurm)
    slurm.write("a.toml", 'provider = "slurm"')
    slurm.write("b.toml", SITE + 'patience = "1s"')
    slurm.write("jobs.txt", 'sleep 5; echo "$SLURM_JOB_PARTITION" > where')
    htcondor.fault("stop-schedd")

    stopped = slurm.pilotage("run", "jobs.txt", "--site", "b.toml", "--run", "run")
    assert stopped.returncode == 75, stopped.stderr
    assert "Can't find address of local schedd" in stopped.stderr
    assert "resubmit" in stopped.stderr.splitlines()[-1]

    slurm.pilotage("resubmit", "run", "--site", "b.toml", "--site", "a.toml", check=True)
    assert (slurm.folder / "where").read_text() == "main\n"


@pytest.mark.slurm(nodes=1)
@pytest.mark.htcondor(nodes=1)
def test_resubmit_moves_a_run_from_slurm_to_htcondor(slurm, htcondor):
    htcondor.admit(slurm)
    slurm.write("a.toml", 'provider = "slurm"\n[slurm]\npartition = "absent"')
    slurm.write("b.toml", SITE)
    slurm.write("p.toml", "[steps.a]\nrun = 'echo $_CONDOR_SLOT > where'\noutputs = ['where']")

    assert slurm.pilotage("run", "p.toml", "--site", "a.toml", "--run", "run").returncode == 78
    slurm.pilotage("resubmit", "run", "--site", "b.toml", check=True)

    assert (slurm.folder / "where").read_text().startswith("slot1")
    status = json.loads(slurm.pilotage("status", "run", "--json", check=True).stdout)
    assert status["jobs"]["done"] == 1


@pytest.mark.htcondor(nodes=1, share=prefix("python3.9"))
def test_another_python_runs_commands_and_refuses_functions_with_both_versions(htcondor):
    old = shutil.which("python3.9") or pytest.skip("python3.9 is not on the path")
    htcondor.write("site.toml", f'{SITE}[worker]\npython = "{Path(old).resolve()}"')
    done = htcondor.python(
        """
        import sys, pilotage
        print(*sys.version_info[:2], sep=".", flush=True)
        with pilotage.Executor("site.toml") as pool:
            pool.options(outputs=["made"]).shell("echo yes > made").result()
            pool.submit(lambda: 1).result()
        """
    )
    assert done.returncode == 78, done.stderr
    assert (htcondor.folder / "made").read_text() == "yes\n"
    assert "3.9" in done.stderr
    assert done.stdout.strip() in done.stderr


@pytest.mark.parametrize(
    "scheduler",
    [
        pytest.param("slurm", marks=pytest.mark.slurm(nodes=1)),
        pytest.param("htcondor", marks=pytest.mark.htcondor(nodes=1)),
    ],
)
def test_a_packed_environment_is_unpacked_on_the_node(scheduler, request):
    runner = request.getfixturevalue(scheduler)
    packed = runner.root / "packed"
    subprocess.run([images.PYTHON, "-m", "venv", "--without-pip", packed], check=True)
    [packages] = packed.glob("lib/python*/site-packages")
    (packages / "only_packed.py").write_text("answer = 42")
    shutil.make_archive(runner.folder / "my env, packed", "gztar", packed)
    shutil.rmtree(packed)
    worker = '[worker]\nenvironment = "my env, packed.tar.gz"\n'
    # SLURM's test nodes share this machine's /tmp.
    worker += f'init = "export TMPDIR={runner.folder}"' if scheduler == "slurm" else ""
    runner.write("site.toml", f'provider = "{scheduler}"\n{worker}')
    done = runner.python(
        """
        import pilotage
        with pilotage.Executor("site.toml") as pool:
            print(pool.submit(lambda: __import__("only_packed").answer).result())
            pool.shell("python -c 'import only_packed'").result()
        """,
        check=True,
    )
    assert done.stdout == "42\n"


@pytest.mark.htcondor(nodes=1, share=prefix("apptainer"))
def test_jobs_run_inside_an_apptainer_image(htcondor):
    # A folder, because the test pool's nodes can neither mount nor extract an image file.
    images.tree(htcondor.on_node("n1", "/var/image"))
    htcondor.write("site.toml", SITE + images.worker_table("/var/image"))
    done = htcondor.python(
        """
        import pathlib, pilotage
        with pilotage.Executor("site.toml") as pool:
            print(pool.submit(pathlib.Path("/image").read_text).result())
        """,
        check=True,
    )
    assert done.stdout == "inside\n"


@pytest.mark.htcondor(nodes=1)
def test_an_image_file_travels_to_the_node(htcondor):
    engine = htcondor.on_node("n1", "/var/apptainer")
    engine.write_text(
        '#!/bin/sh\nuntil [ "$2" = python3 ]; do shift; done\n'
        'export IMAGE="$(cat "$1")"; shift; exec "$@"\n'
    )
    engine.chmod(0o755)
    htcondor.write("my, image.sif", "contents")
    htcondor.write(
        "site.toml", f'{SITE}[worker]\ncontainer = "my, image.sif"\ninit = "PATH=/var:$PATH"'
    )
    htcondor.write("jobs.txt", 'test "$IMAGE" = contents')
    htcondor.pilotage("run", "jobs.txt", "--site", "site.toml", check=True)
