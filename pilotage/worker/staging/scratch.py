"""A job's own directory on a node that shares no files: what goes in, and what comes out."""

import os
import shutil
from typing import Any, NamedTuple

from pilotage.patterns import finder, sandbox, syntax
from pilotage.patterns.sandbox import Refused
from pilotage.rundir.blobs import digest_file

Stamp = tuple[int, int, int]


class OutgoingFile(NamedTuple):
    """One file to upload."""

    name: str
    path: str


def stamp(path: str) -> Stamp:
    found = os.stat(path)
    return found.st_ino, found.st_size, found.st_mtime_ns


def check(inputs: list[str], outputs: list[str]) -> tuple[str, str]:
    """The cause and summary for the first path that cannot travel, or two empty texts."""
    relative = [path for path in inputs if not os.path.isabs(path)]
    for cause, patterns in (("inputs", relative), ("outputs", outputs)):
        for pattern in patterns:
            try:
                sandbox.parts(pattern)
            except Refused as error:
                return cause, f"{cause}: {error}"
    return "", ""


def absent(inputs: list[str]) -> list[str]:
    """The absolute inputs that this node lacks. Such files are not copied."""
    return [
        path
        for path in inputs
        if os.path.isabs(path) and not (os.path.exists(path) or finder.matches("/", path))
    ]


def place(root: str, path: str, source: str, mode: int) -> str:
    """Copy one input, so that a job which writes to it cannot reach the cache."""
    target = sandbox.resolve(root, path)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.copyfile(source, target)
    os.chmod(target, mode & 0o777)
    return target


def make_parents(root: str, outputs: list[str]) -> None:
    for pattern in outputs:
        folder = root
        for name in sandbox.parts(pattern)[:-1]:
            if (plain := syntax.literal(name)) is None:
                break
            folder = os.path.join(folder, plain)
        os.makedirs(folder, exist_ok=True)


def gather(
    root: str, outputs: list[str], inputs: dict[str, Stamp]
) -> tuple[list[list[Any]], list[OutgoingFile]]:
    """The rows of `Detail.files`, and what to upload for them. Raises `Refused`."""
    matched = []
    for pattern in outputs:
        found = sandbox.matches(root, pattern)
        if not found:
            raise Refused(f"the job did not create {syntax.literal(pattern) or pattern!r}")
        matched += found
    rows = []
    outgoing = []
    for path, real in sandbox.expand(root, matched).items():
        mode = os.stat(real).st_mode & 0o777
        if os.path.isdir(real):
            rows.append([path, sandbox.FOLDER, mode])
        elif inputs.get(path) != stamp(real):  # Sent back, an input would look changed.
            # The suffix makes the upload this file's alone, so it can go once it is installed.
            name = f"{digest_file(real)}.{os.urandom(8).hex()}"
            rows.append([path, name, mode])
            outgoing.append(OutgoingFile(name, real))
    return rows, outgoing
