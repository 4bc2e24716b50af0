"""Records the studies with a released version: `python -m tests.release.frozen.record COMMIT`.

Do it once for each release, under Python 3.11. Keys cover bytecode, so a script's run can be
resumed only by the minor version of Python that made it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.release.frozen.project import COMMANDS, HERE, MOUNT, Project, tar
from tests.support.runner import MARK
from tests.support.waiting import wait_until

SITE = '[allocation]\ncores = 2\n\n[network]\naddresses = ["127.0.0.1"]\n'
# A successor waits for the hold of a killed run to lapse, which a short lease makes quick.
SHORT_LEASE = '\n[worker]\nlease = "4s"\n'
# What the last jobs to begin before the gate opens note, and how many jobs wait meanwhile.
HALF_WAY = {"script": ({"held"}, 4), "pipeline": ({"held late", "freed early"}, 0)}


def install(root, commit):
    (root / "source").mkdir()
    subprocess.run(["git", "archive", "-o", root / "source.tar", commit], check=True)
    tar("-xf", root / "source.tar", "-C", root / "source")
    (root / "study").mkdir()
    installer = Project(root, "recording")
    uv = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads"]
    installer.run(*uv, "venv", "--python", "/usr/bin/python3.11", MOUNT / "venv", check=True)
    options = ["--python", MOUNT / "venv", "--link-mode=copy", "--compile-bytecode"]
    installer.run(*uv, "pip", "install", *options, MOUNT / "source", check=True, timeout=600)


def set_out(root, study, site):
    shutil.rmtree(root / "study")
    shutil.copytree(HERE / "studies" / study, root / "study")
    (root / "executions").write_text("")
    project = Project(root, "recording")
    project.write("site.toml", site)
    # The run keeps its submitter's environment, which must say nothing about this machine.
    kept = {name: project.environment[name] for name in (MARK, "GREETING")}
    path = f"{MOUNT}/venv/bin:{os.defpath}"
    project.environment = kept | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    return project


def finish(project, study):
    (project.root / "gate").touch()
    printed = project.run(*COMMANDS[study], check=True).stdout
    wait_until(lambda: not project.processes())
    return {"printed": printed, "files": project.files()}


def kill_half_way(project, study):
    (project.root / "gate").unlink()
    project.popen(*COMMANDS[study])
    last, waiting = HALF_WAY[study]

    def stuck():
        if not last <= set((project.root / "executions").read_text().splitlines()):
            return False
        counts = project.describe()["counts"]
        return counts["running"] == 1 and counts["waiting"] == waiting

    wait_until(stuck, every=1, explain=project.logs)
    for process in project.processes():  # All stop first, so that none sees another die.
        process.suspend()
    project.close()
    return {}


def save(project, target, facts):
    facts |= {"executions": project.executions(), "run": project.describe()}
    target.with_suffix(".json").write_text(json.dumps(facts, indent=1) + "\n")
    # No private key belongs in a repository. The worker's zip is written again when it is needed.
    left_out = ["--exclude=*.pem", "--exclude=*.zip"]
    archive = ["-czf", target.with_suffix(".tar.gz"), "--format=posix", "--numeric-owner"]
    tar(*archive, *left_out, "-C", project.root, "study")


def main(commit):
    folder = HERE / commit
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        install(root, commit)
        for study in COMMANDS:
            project = set_out(root, study, SITE)
            save(project, folder / study, finish(project, study))
            if study in HALF_WAY:
                project = set_out(root, study, SITE + SHORT_LEASE)
                save(project, folder / f"{study}-killed", kill_half_way(project, study))


if __name__ == "__main__":
    main(sys.argv[1])
