"""The exceptions that users catch. They live here so that job processes can import them too."""

import errno


class PilotageError(Exception):
    """The root of Pilotage's own exceptions. The message says what happened and what to do."""

    exit_code = 1


class Tempfail(PilotageError):
    """The site cannot give nodes now, and may later. The run keeps its jobs."""

    exit_code = 75


class SiteError(PilotageError):
    """The site file, or what it asks for, is wrong. The run keeps its jobs."""

    exit_code = 78


class DataError(PilotageError):
    """A pipeline, a data file or a run directory cannot be used as it is."""

    exit_code = 65


class JobError(PilotageError):
    """A job failed without an exception of its own: it crashed, or passed one of its limits."""

    cause = ""  # Such as "time", "memory", "crash" or "pickle".


class SetupError(JobError):
    """The executor's `setup` function failed wherever it was tried."""

    cause = "setup"


class DependencyError(JobError):
    """A job never ran, because one that it depends on failed or was cancelled."""

    cause = "dependency"


def limit_reached(error: BaseException) -> str:
    """A clause that names the user's limit behind this error, or "" if it is not about one."""
    number = getattr(error, "errno", None)
    if number in (errno.EMFILE, errno.ENFILE):
        return "the limit on open files has been reached (see `ulimit -n`)"
    if number == errno.EAGAIN or (type(error) is RuntimeError and "new thread" in str(error)):
        return "the limit on processes and threads has been reached (see `ulimit -u`)"
    return ""
