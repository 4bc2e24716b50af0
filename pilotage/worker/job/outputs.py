"""Runs a job between the clean start of its files and the check that it wrote them."""

import contextlib
import os
import re
import time
from collections.abc import Callable
from typing import Optional

from pilotage.patterns import syntax
from pilotage.patterns.sandbox import within
from pilotage.traces.attempt import Attempt
from pilotage.wire import messages as m
from pilotage.worker.job import folders
from pilotage.worker.job.failures import Ending, one_line

# A file that another host wrote for the job may take this long to show.
_PAUSES = (0.05, 0.15, 0.3, 0.5, 1.0, 1.0, 2.0)


def run(files: Attempt, extra: m.Extra, job: Callable[[], Ending], command: bytes = b"") -> Ending:
    """`command` is the job's payload, unless it is a call."""
    try:
        files.begin(local="nodes" not in extra)
    except OSError as error:
        summary = one_line(f"an old output cannot be set aside: {error}")
        files.put_back()
        if isinstance(error, PermissionError):  # Another node would fare no better.
            return m.FAILED, b"", m.Detail(cause="outputs", summary=summary)
        return m.NODE_FAULT, b"", m.Detail(cause="directory", summary=summary)
    try:
        return _run(files, extra, job, command)
    finally:
        files.put_back()


def _run(files: Attempt, extra: m.Extra, job: Callable[[], Ending], command: bytes) -> Ending:
    planned = extra["orders"].get("planned")
    if planned and (pattern := files.unmatched()):
        return _failure(files, "unmatched", f'"{pattern}" matches nothing')
    if not extra.get("makes_folders"):
        files.make_folders(
            lambda: set(folders.made_by(command, extra["outputs"]) if command else ())
        )
    verdict, result, detail = job()
    if files.made_folders and _found_its_folder(detail, files.made_folders):
        verdict, result, detail = job()
    matched, missing = files.end()
    for pause in _PAUSES if verdict == m.DONE else ():
        if missing is None:
            break
        time.sleep(pause)
        matched, missing = files.end()
    if verdict != m.DONE:
        return verdict, result, {**(detail or m.Detail()), "observed": files.observed}
    if missing is not None:
        return _failure(files, "outputs", f"it ended without writing its output {missing!r}")
    if planned and (path := _shared_file(extra)):
        summary = f"other jobs declare {path!r} too, and it is a file: give each job its own"
        return _failure(files, "outputs", summary)
    detail = detail or m.Detail()
    if matched:
        detail["outputs"] = matched
    verdict, detail = files.conclude(detail)
    return verdict, result, detail


def _failure(files: Attempt, cause: str, summary: str) -> Ending:
    return m.FAILED, b"", m.Detail(cause=cause, summary=one_line(summary), observed=files.observed)


def _found_its_folder(detail: Optional[m.Detail], made: list[str]) -> bool:
    """A program that makes its own folder may refuse to find it. It then gets another try."""
    detail = detail or m.Detail()
    lines = [detail.get("summary", ""), *detail.get("traceback", "").splitlines()[-3:]]
    refused = [
        folder
        for folder in made
        for name in [re.compile(rf"(?<!\w){re.escape(os.path.basename(folder))}/?(?![\w/.])")]
        if any("exists" in line and name.search(line) for line in lines)
    ]
    for folder in sorted(made, reverse=True):
        if any(within(each, folder) for each in refused):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
    return not all(map(os.path.exists, refused))


def _shared_file(extra: m.Extra) -> Optional[str]:
    paths = filter(None, map(syntax.literal, extra.get("shared", ())))
    return next(filter(os.path.isfile, paths), None)
