"""Which jobs each script asked for, the last time that it ran to its end. `prune` keeps those."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from pilotage.ledger import files
from pilotage.ledger.errors import damaged
from pilotage.rundir.layout import Layout


class Asked(NamedTuple):
    program: list[str]  # From `program_of`.
    ranges: list[list[int]]  # Of job ids, each as its first and its last.
    ended: float  # In seconds since 1970.


def program_of(argv: Sequence[str]) -> list[str]:
    """A script with other arguments counts as another script. Its folder may have moved."""
    return [os.path.basename(argv[0]), *argv[1:]] if argv else []


def record(
    layout: Layout, script: str, argv: Sequence[str], jobs: Iterable[int], now: float
) -> None:
    ranges: list[list[int]] = []
    for job in sorted(jobs):
        if ranges and job <= ranges[-1][1] + 1:
            ranges[-1][1] = job
        else:
            ranges.append([job, job])
    identity = json.dumps([os.path.relpath(script, layout.root), *argv[1:]])
    path = os.path.join(layout.scripts, hashlib.sha256(identity.encode()).hexdigest()[:16])
    with suppress(FileExistsError):
        os.mkdir(layout.scripts, 0o700)
    files.replace(path, json.dumps(Asked(program_of(argv), ranges, now)).encode())


def read(layout: Layout) -> list[Asked]:
    found = []
    for name in os.listdir(layout.scripts) if os.path.isdir(layout.scripts) else ():
        if not name.startswith(files.STAGING):
            with open(path := os.path.join(layout.scripts, name), "rb") as file:
                try:
                    found.append(Asked(*json.load(file)))
                except (ValueError, TypeError):
                    raise damaged(path, "cannot be read") from None
    return found
