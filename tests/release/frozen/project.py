"""A project at the fixed path that the frozen runs recorded."""

import json
import subprocess
from pathlib import Path

from tests.support.runner import Runner

HERE = Path(__file__).parent
MOUNT = Path("/srv")
COMMANDS = {
    "script": ["python", "study.py"],
    "pipeline": ["pilotage", "run", "pipeline.toml", "--run", "run", "--site", "site.toml"],
    "commands": ["pilotage", "run", "commands.txt", "--run", "run", "--site", "site.toml"],
}
ENTER = f"""
hostname login
mount --bind "$0/boot" /proc/sys/kernel/random/boot_id
mount --bind "$0" {MOUNT}
cd {MOUNT}/study
unset OLDPWD
exec "$@"
"""
DESCRIBE = """
import json, pilotage

with pilotage.open("run") as run:
    jobs = [
        {name: getattr(job, name) for name in ("id", "key", "step", "state", "attempt", "error")}
        | {"result": repr(run.result(job.id))[:200] if job.state == "done" else None}
        for job in run.jobs()
    ]
    print(json.dumps({"counts": run.status()["jobs"], "jobs": jobs}))
"""


class Project(Runner):
    """Runs each command in a private mount namespace, where `root` appears as /srv.

    Runs record absolute paths, so this lets tests that run side by side all use the same ones.
    `root` holds the project as `study`, the environment as `venv`, and the jobs' `executions`.
    The host is always called `login`, and another `boot` tells Pilotage that it has restarted.
    """

    def __init__(self, root, boot):
        super().__init__(root / "study", MOUNT / "venv/bin/python")
        self.root = root
        (root / "boot").write_text(f"{boot}\n")
        self.environment |= {"GREETING": "hello", "PYTHONDONTWRITEBYTECODE": "1"}

    def _wrap(self, command, host, variables):
        private = ["unshare", "--map-root-user", "--mount", "--uts", "sh", "-ec", ENTER, self.root]
        return [*private, *super()._wrap(command, host, variables)]

    def executions(self):
        """What the jobs noted as they began, since the last call."""
        log = self.root / "executions"
        noted = sorted(log.read_text().splitlines())
        log.write_text("")
        return noted

    def describe(self):
        """The run, as the public interface shows it."""
        return json.loads(self.run("python", "-c", DESCRIBE, check=True).stdout)

    def files(self):
        """The text of the project's files, apart from the run's and the site's."""
        paths = (path.relative_to(self.folder) for path in sorted(self.folder.rglob("*")))
        return {
            str(path): (self.folder / path).read_text()
            for path in paths
            if path.parts[0] not in ("run", "site.toml") and (self.folder / path).is_file()
        }


def tar(*arguments):
    """Python's `tarfile` would round the nanoseconds of file times, which runs compare."""
    subprocess.run(["tar", *arguments], check=True)
