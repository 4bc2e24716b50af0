"""Checks that a job wrote the files that it declared, on a node that shares them."""

import contextlib
import os
import time

from pilotage.patterns import finder, syntax
from pilotage.wire.messages import DONE, FAILED, Detail
from pilotage.worker.job.failures import Ending, one_line

# A file that another host wrote for the job may take this long to show.
_PAUSES = (0.05, 0.15, 0.3, 0.5, 1.0, 1.0, 2.0)

Stamps = dict[str, tuple[int, ...]]


def _stamps(pattern: str, directory: str) -> Stamps:
    found: Stamps = {}
    for path in finder.matches(directory, pattern) or [pattern]:
        with contextlib.suppress(OSError, ValueError):
            stat = os.stat(os.path.join(directory, path))
            found[path] = stat.st_ino, stat.st_size, stat.st_ctime_ns
    return found


def before(patterns: list[str], directory: str) -> Stamps:
    """What the globs match already, which is not the job's work unless it changes."""
    globs = [pattern for pattern in patterns if syntax.literal(pattern) is None]
    return {path: stamp for each in globs for path, stamp in _stamps(each, directory).items()}


def check(patterns: list[str], directory: str, earlier: Stamps, ending: Ending) -> Ending:
    """The ending with the files that were written, or a failure that names one that was not."""
    verdict, result, detail = ending
    if verdict != DONE:
        return ending
    detail = detail or Detail()
    written: list[str] = []
    pauses = iter(_PAUSES)
    for pattern in patterns:
        while not (found := _stamps(pattern, directory)):
            pause = next(pauses, None)
            if pause is None:
                summary = one_line(f"it ended without writing its output {pattern!r}")
                return FAILED, b"", Detail(cause="outputs", summary=summary)
            time.sleep(pause)
            with contextlib.suppress(OSError, ValueError):  # Makes NFS forget an absent name.
                os.close(os.open(os.path.dirname(os.path.join(directory, pattern)), os.O_RDONLY))
        literal = syntax.literal(pattern) is not None
        written += (path for path in found if literal or found[path] != earlier.get(path))
    detail["outputs"] = list(dict.fromkeys(written))
    return verdict, result, detail
