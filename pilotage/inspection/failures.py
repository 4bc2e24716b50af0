"""The exception that stands for a job's failure."""

import subprocess
from collections.abc import Callable

from pilotage.base.errors import DependencyError, JobError, SetupError, SiteError
from pilotage.ledger.errors import write_error
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore, is_full
from pilotage.wire import messages

NOTE = "Pilotage: this comes from "
"""The start of the note that names an exception's job and node."""

_STDERR_LINES = 10
_CRASHES = ("exit", "signal", "workers")


class RemoteTraceback(Exception):
    """The cause of a job's exception: where it was raised on the node."""

    def __str__(self) -> str:
        return f'\n"""\n{self.args[0].rstrip()}\n"""'


class CommandError(subprocess.CalledProcessError):
    """Also shows the end of what the command wrote to stderr."""

    def __str__(self) -> str:
        end = "\n".join(str(self.stderr or "").splitlines()[-_STDERR_LINES:])[-2000:]
        return f"{super().__str__()}\n{end}".rstrip()


def check_room(error: Exception, root: str) -> None:
    """Raise a tempfail if it was a full disk that kept a value from being packed."""
    if is_full(error):
        raise write_error("store a value in", root, error) from error


def exception_for(
    job: str, state: str, result: bytes, detail: messages.Detail, store: BlobStore
) -> BaseException:
    """`job` names the job for people, as in "Job 7 (align)"."""
    cause = detail.get("cause", "")
    summary = detail.get("summary") or cause or "no reason was given"
    if state == messages.STRANDED:
        return SiteError(f"{job} cannot run, and stays queued: {summary}")
    if cause == "dependency":
        return DependencyError(f"{job} did not run: {summary}")
    error: BaseException
    if cause == "setup":
        error = SetupError(f"{job} did not run, because `setup` failed: {summary}")
    else:
        error = _own_exception(job, summary, cause, result, store)
    # Past the class's own `__setattr__`, since a frozen dataclass may be an exception.
    if text := detail.get("traceback"):
        BaseException.__setattr__(error, "__cause__", RemoteTraceback(text))
    node = f" on {detail['node']}" if detail.get("node") else ""
    notes = [*getattr(error, "__notes__", ()), f"{NOTE}{job[0].lower()}{job[1:]}{node}."]
    BaseException.__setattr__(error, "__notes__", notes)
    return error


def _own_exception(
    job: str, summary: str, cause: str, result: bytes, store: BlobStore
) -> BaseException:
    try:
        value = values.unpack(result, store)
    except Exception as error:
        text = f"{job} failed: {summary}\nIts exception cannot be unpickled: {error!r}"
        return _job_error(text, cause)
    if isinstance(value, BaseException) and cause != "pickle":
        return value
    if isinstance(value, subprocess.CompletedProcess) and cause in ("exit", "signal"):
        return CommandError(value.returncode, value.args, value.stdout, value.stderr)
    return _job_error(f"{job} failed: {summary}", "crash" if cause in _CRASHES else cause)


def _job_error(text: str, cause: str, origin: Exception | None = None) -> JobError:
    failure = JobError(text)
    failure.cause, failure.__cause__ = cause, origin
    return failure


def unloadable(job: str, error: Exception) -> JobError:
    text = f"{job} finished, but its result cannot be unpickled here: {error!r}"
    return _job_error(text, "pickle", error)


def unpicklable(step: str, error: Exception, culprit: Callable[[], str]) -> JobError:
    if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
        why = "they are nested too deeply for Python's recursion limit"
    else:
        why = f"{type(error).__name__}: {str(error).rstrip('.')}. {culprit()}".rstrip()
    return _job_error(
        f"The function {step} or its arguments cannot be pickled: {why}", "pickle", error
    )
