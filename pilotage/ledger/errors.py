"""What goes wrong with a run directory's storage, in words that name the fix."""

import errno

from pilotage.base.errors import DataError, PilotageError, Tempfail, limit_reached


class LedgerError(Tempfail):
    """The run directory cannot be read or written now. What was committed is safe."""


class QueryError(PilotageError):
    """No query has this name, or these arguments."""

    exit_code = 2


def storage_error(doing: str, root: str, error: Exception) -> PilotageError:
    """A tempfail if waiting or making room can help, and else a data error."""
    number = getattr(error, "errno", None)
    name = getattr(error, "sqlite_errorname", "")
    said = f"Cannot {doing} {root}: {getattr(error, 'strerror', None) or error}."
    if number in (errno.EROFS, errno.EACCES, errno.EPERM) or name.startswith("SQLITE_READONLY"):
        return DataError(f"{said} A run needs a directory that you own and can write to.")
    if number in (errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP):
        return DataError(f"{said} Choose another path for the run.")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return DataError(f"{said} The ledger is damaged: restore it, or use a new run directory.")
    if limit := limit_reached(error):
        return LedgerError(f"Cannot {doing} {root}: {limit}. Raise it, or end other work.")
    return write_error(doing, root, error)


def damaged(path: str, what: str) -> DataError:
    return DataError(f"The run is damaged: {path} {what}. Restore it, or use a new run directory.")


def write_error(doing: str, root: str, error: Exception) -> LedgerError:
    # SQLite reports a spent quota as a plain I/O error, so the advice always mentions room.
    return LedgerError(
        f"Cannot {doing} {root}: {getattr(error, 'strerror', None) or error}. "
        "Nothing that was accepted is lost. If the disk is full or over its quota, make room; "
        "then run it again."
    )
