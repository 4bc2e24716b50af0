"""How a job process describes the ways in which a job can end."""

import errno
import os
import re
import signal
from typing import Optional

from pilotage.base.system import signal_name
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore, is_full
from pilotage.wire import messages as m

Ending = tuple[str, bytes, Optional[m.Detail]]  # A verdict, a packed result and its detail.

TEMPFAIL_EXIT = 75
_SUMMARY = 300
_TRACEBACK = 2**15
_FATAL = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGBUS)
_CLOSED_PIPE = (
    " (SIGPIPE: a program wrote to a pipe that its reader, such as `head`, had closed, and "
    "pipefail counts that. If it is meant, write `{ PROGRAM || true; } | head`)"
)


def one_line(text: str) -> str:
    return _storable(text.strip().partition("\n")[0][:_SUMMARY])


def _storable(text: str) -> str:
    """Escape lone surrogates, which the ledger cannot store."""
    return text.encode(errors="backslashreplace").decode()


def name_of(error: BaseException) -> str:
    try:
        text = str(error).strip()
    except Exception:
        text = ""
    return one_line(f"{type(error).__name__}: {text}" if text else type(error).__name__)


def describe(error: BaseException, cause: str, lead: str = "") -> m.Detail:
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if len(text) > _TRACEBACK:
        text = f"{text[: _TRACEBACK // 2]}\n...\n{text[-_TRACEBACK // 2 :]}"
    return m.Detail(cause=cause, summary=lead + name_of(error), traceback=_storable(text))


def raised(error: BaseException, verdict: str, cause: str, store: BlobStore) -> Ending:
    """The user's own exception, packed if it can be."""
    detail = describe(error, cause)
    try:
        result, blobs = values.pack(error, store)
    except BaseException as problem:
        detail["summary"] += f" (this exception cannot be pickled: {name_of(problem)})"
        return verdict, b"", detail
    if blobs:
        detail["blobs"] = blobs
    return verdict, result, detail


def not_pickled(error: BaseException, lead: str) -> Ending:
    """A value could not be packed or unpacked, by its own fault or by that of the disk."""
    if is_full(error):
        return m.NODE_FAULT, b"", describe(error, "storage", lead)
    if isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.EIO, errno.ESTALE):
        return m.NODE_FAULT, b"", describe(error, "directory", lead)
    return m.FAILED, b"", describe(error, "pickle", lead)


def blame_temporary_folder(ending: Ending, folder: str) -> Ending:
    """Make a failure the node's fault if its $TMPDIR takes no file, whatever the job said."""
    path = os.path.join(folder, f".pilotage-{os.urandom(6).hex()}")
    try:
        with open(path, "xb", buffering=0) as file:
            os.unlink(path)
            file.write(b".")
    except OSError as error:
        detail = ending[2] or m.Detail()
        why = one_line(f"the node's $TMPDIR, {folder}, cannot be written: {error.strerror}")
        detail["summary"] = f"{detail.get('summary', 'it failed')}; {why}"
        return m.NODE_FAULT, ending[1], detail
    return ending


def exited(code: int, place: str = "") -> m.Detail:
    """Describe an exit code, or a negated signal. A shell reports signal N as 128 + N."""
    number = -code if code < 0 else code - 128
    if code < 0:
        cause, summary = "signal", f"killed by {signal_name(number)}"
    else:
        cause, summary = "exit", f"exited with status {code}"
    summary = one_line(summary + place)
    if number == signal.SIGPIPE:
        summary += _CLOSED_PIPE
    elif code > 0 and number in _FATAL:
        summary += f" (a program was killed by {signal_name(number)})"
    return m.Detail(cause=cause, summary=summary, exit=code)


def last_words(stderr: bytes) -> str:
    """The end of what a dead job process printed, with its stack but without our own frames."""
    ours = re.compile(r'  File ".*(pilotage/worker/|runpy|\.zip/__main__\.py|"__main__\.py)')
    lines = stderr.decode(errors="replace").splitlines(keepends=True)
    return "".join(line for line in lines if not ours.match(line))
