"""What the generated functions share. It does what `job.sh` does for commands."""

import contextlib
import glob
import os
import time
from pathlib import Path


def note(event, job):
    with open(f"../control/log.{os.uname().nodename}", "a") as log:
        log.write(f"{event} {job}\n")


def orders():
    return Path("../control/orders").read_text().split()


def pause(job, moment):
    step, at, _, _ = orders()
    if at == moment and step in ("any", job.partition(":")[0]):
        note("held", job)
        while orders()[1] != "never":
            time.sleep(0.01)


def begin(job):
    note("began", job)
    pause(job, "early")


def take(patterns, results):
    taken = ""
    for pattern in patterns:
        for path in sorted(glob.glob(pattern)) or [pattern]:
            with open(path) as file:
                taken += f" {path}={file.readline().strip().partition('#')[0]}"
    return taken + "".join(f" {result.rstrip('x')}" for result in results)


def put(job, text, paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write("<")
    pause(job, "late")
    _, _, broken, once = orders()
    if broken == job:
        with contextlib.suppress(FileExistsError):
            if once != "-":
                os.mkdir(f"../control/{once}")
            note("failed", job)
            raise RuntimeError("told to fail")
    for path in paths:
        with open(path, "a") as file:
            file.write(f"{text}>\n")
    return f"<{text}>"


def remove(paths):
    for path in filter(os.path.exists, paths):
        os.unlink(path)
