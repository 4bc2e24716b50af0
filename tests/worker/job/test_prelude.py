"""What a step can have around its command: arrays, an `init` and a container."""

import json
import os
import subprocess
import sys

import pytest

from pilotage.wire import messages as m
from tests.support import images

RUN = """
import json, os, sys
from pilotage.base import system
from pilotage.rundir.blobs import BlobStore
from pilotage.worker.job import commands, pipes
payload, more = json.load(sys.stdin)
system.adopt_orphans()
task = pipes.Task(1, 1, json.dumps(payload).encode(), more)
verdict, _, detail = commands.Shell(0, int).run(task, False, os.getcwd(), BlobStore("."))
print(json.dumps([verdict, (detail or {}).get("summary")]), file=sys.stderr)
"""
ODD = ["a b", "it's", "$(x)`y`\\n", "line\nbreak", "é*", os.fsdecode(b"\xff\xc3"), "-"]


def run(folder, command, more=None, path=os.environ["PATH"], **payload):
    """As a job process does. Returns the verdict, the summary and what was printed."""
    given = json.dumps([{"command": command, **payload}, more]).encode()
    environment = {**os.environ, "PATH": path}
    done = subprocess.run(
        [sys.executable, "-c", RUN], input=given, cwd=folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return *json.loads(done.stderr.splitlines()[-1]), os.fsdecode(done.stdout)


def test_arrays_hold_any_number_of_any_names_and_shift_no_line(tmp_path):
    paths = [*ODD, *(f"lanes/{n}.bam" for n in range(100_000))]
    command = 'cat; printf "%s\\0" "${inputs[@]}" ${#outputs[@]}\nfalse'
    _, summary, printed = run(tmp_path, command, {"arrays": {"inputs": paths, "outputs": []}})
    assert printed.split("\0") == [*paths, "0", ""]
    assert summary == "exited with status 1 at line 2: false"


def test_init_is_lenient_inside_what_it_calls_and_the_command_is_strict_again(tmp_path):
    (tmp_path / "activate").write_text("false\necho -n $UNSET\nexport TOOL=ready")
    init = "load() { false; source ./activate; }\nload\nsource ./activate"
    assert run(tmp_path, "echo $TOOL\necho $UNSET", init=init) == (
        *(m.FAILED, "exited with status 1", "ready\n"),
    )
    assert run(tmp_path, "echo ran", init="true\nls /absent\ntrue") == (
        *(m.NODE_FAULT, "the step's init failed with status 2 at: ls /absent", ""),
    )


def test_a_job_is_told_its_memory_limit(node):
    assert node.output(node.shell("echo $PILOTAGE_MEMORY_MB", memory=300 << 20)) == b"300\n"
    look = node.call(lambda: os.environ["PILOTAGE_MEMORY_MB"], memory=400 << 20)
    assert node.value(look) == "400"


def test_a_container_without_apptainer_is_the_nodes_fault(tmp_path):
    verdict, summary, _ = run(tmp_path, "true", path=str(tmp_path), container="tools.sif")
    assert verdict == m.NODE_FAULT and "needs Apptainer" in summary


@pytest.mark.slow
@pytest.mark.slurm(nodes=1)
def test_a_command_runs_in_its_image_with_its_files_variables_and_arrays(slurm):
    images.build(slurm.folder / "tools.sif")
    slurm.write("here", "beside")
    value, names = "$(x) `y` 'a\nb\" \\", ODD[:5]
    payload = {
        "command": 'cat /image here; printf "|%s" "$value" "$TOOL" "${inputs[@]}"\ncat absent',
        "container": "tools.sif",
        "init": "TOOL=ready",
        "variables": {"value": value},
    }
    # Mounting an image needs /dev/fuse, which test machines seldom give to ordinary users.
    variables = {"PATH": f"/usr/bin:/bin:{images.apptainer().parent}", "APPTAINER_UNSQUASH": "1"}
    given = json.dumps([payload, {"arrays": {"inputs": names}}])
    done = slurm.python(RUN, input=given, env=variables, check=True)
    assert done.stdout == "|".join(["insidebeside", value, "ready", *names]), done.stderr
    assert done.stderr.endswith('"exited with status 1 at line 2: cat absent"]\n')
