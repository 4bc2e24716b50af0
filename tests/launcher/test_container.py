"""`[worker] container`. Apptainer really runs; Docker and Podman are checked by command line."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from pilotage import launcher
from pilotage.site import Allocation, Site, Worker
from tests.support import images


def run(local, image, engines, *, gpus=None, folder="run", **variables):
    """Run the script on a node that has only these engines, which print their arguments."""
    tools = local.folder / "bin"
    for engine in engines:
        local.write(tools / engine, '#!/bin/sh\nprintf "%s\\n" "${0##*/}" "$@"').chmod(0o755)
    tools.mkdir(exist_ok=True)
    for name in ("bash", "date", "env", "head", "id"):
        (tools / name).symlink_to(shutil.which(name))
    (local.folder / folder).mkdir()
    site = Site(allocation=Allocation(gpus=gpus), worker=Worker(container=image))
    script = launcher.script(site, local.folder / folder).replace("-e /dev/", "-e ../dev/")
    return local.run("bash", "-c", script, env={"PATH": tools, **variables})


def without_variables(words):
    return [w for w, before in zip(words, ["", *words], strict=False) if "--env" not in (w, before)]


def top(local):
    return "/".join(local.folder.parts[: 3 if local.folder.parts[1] == "var" else 2])[1:]


@pytest.mark.parametrize(
    ("image", "engine"),
    [
        ("/it's $(an) image.sif", "apptainer"),
        ("docker://python:3.12", "singularity"),
    ],
)
def test_apptainers_command_line(local, image, engine):
    folder = local.folder / "a, b: c"
    assert run(local, image, [engine, "docker"], gpus=1, folder=folder).stdout.splitlines() == [
        *(engine, "exec", "--pwd", str(folder), "--bind", f"{top(local)}:{top(local)}", "--nv"),
        *(image, "python3", f"{folder}/worker.zip", f"{folder}/ticket.json"),
    ]


@pytest.mark.parametrize(
    ("image", "engine", "own"),
    [
        ("python:3.12", "podman", ["--userns=keep-id", "--device=nvidia.com/gpu=all"]),
        ("docker:python:3.12", "docker", ["--user", f"{os.getuid()}:{os.getgid()}", "--gpus=all"]),
    ],
)
def test_dockers_and_podmans_command_lines(local, image, engine, own):
    folder = local.folder / "run"
    words = run(local, image, ["podman", "docker"], gpus=1, TOKEN="secret").stdout.splitlines()
    assert without_variables(words) == [
        *(engine, "run", "--rm", "--init", "--network=host", "--uts=host"),
        *("--workdir", str(folder), "--entrypoint=", "--volume", f"{top(local)}:{top(local)}"),
        *(*own, "--", "python:3.12", "python3", f"{folder}/worker.zip", f"{folder}/ticket.json"),
    ]
    assert "TOKEN" in words
    assert "PATH" not in words
    assert "secret" not in " ".join(words)


@pytest.mark.parametrize(
    ("devices", "image", "option"),
    [
        (["kfd"], "/a.sif", "--rocm"),
        (["kfd", "nvidiactl"], "/a.sif", "--nv"),
        (["kfd"], "podman:a", "--device=/dev/kfd"),
    ],
)
def test_a_container_gets_the_gpus_of_the_nodes_vendor(local, devices, image, option):
    for device in devices:
        local.write(f"dev/{device}", "")
    assert option in run(local, image, ["apptainer", "podman"], gpus=1).stdout.splitlines()


@pytest.mark.parametrize("given", ["by the link", "by its real path"])
def test_both_ends_of_a_linked_project_folder_are_bound(local, monkeypatch, given):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as real:
        link = local.folder / "project"
        link.symlink_to(real)
        monkeypatch.setenv("PWD", str(link) if given == "by its real path" else "/")
        folder = link if given == "by the link" else Path(real)
        words = run(local, "/a.sif", ["apptainer"], folder=folder / "run").stdout.splitlines()
    assert {f"{top(local)}:{top(local)}", "/dev:/dev"} <= set(words)


@pytest.mark.parametrize(("image", "needs"), [("/a.sif", "Apptainer"), ("a", "Podman or Docker")])
def test_a_missing_engine_is_a_site_error(local, image, needs):
    done = run(local, image, [])
    assert done.returncode == 78
    assert f"worker.container needs {needs}, which was not found" in done.stderr


@pytest.mark.slow
@pytest.mark.slurm(nodes=1)
def test_jobs_run_inside_an_apptainer_image(slurm):
    images.build(slurm.folder / "image.sif")
    slurm.write("site.toml", 'provider = "slurm"\n' + images.worker_table("image.sif"))
    slurm.write("data.txt", "beside the script")
    done = slurm.python(
        """
        import pathlib, pilotage
        with pilotage.Executor("site.toml") as pool:
            for name in ("/image", "data.txt"):
                print(pool.submit(pathlib.Path(name).read_text).result())
            pool.shell("cat /image > seen").result()
        """,
        check=True,
    )
    assert done.stdout == "inside\nbeside the script\n"
    assert (slurm.folder / "seen").read_text() == "inside"
