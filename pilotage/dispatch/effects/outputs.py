"""Puts uploaded outputs in the user's directory."""

import contextlib
import os
import shutil
from typing import Any

from pilotage.base.syncing import sync
from pilotage.dispatch.effects.uploads import Uploads, is_output
from pilotage.patterns import sandbox
from pilotage.patterns.sandbox import Refused
from pilotage.rundir.blobs import digest_file, is_full


class Drafts:
    """One result's files, ready under temporary names. Call `install` or `discard`."""

    def __init__(self, uploads: Uploads) -> None:
        self.full = False  # Whether what went wrong was a lack of room.
        self._uploads = uploads
        self._error = ""
        self._names: list[str] = []
        self._moves: list[tuple[str, str]] = []
        self._folders: list[str] = []  # Those that have to exist afterwards.

    def prepare(self, run: str, directory: str, patterns: list[str], rows: Any) -> "Drafts":
        """Blocks and never raises. Nothing in `rows` is trusted: they are a worker's word."""
        try:
            root, run = os.path.realpath(directory), os.path.realpath(run)
            if not isinstance(rows, list) or not all(map(_is_row, rows)):
                raise Refused("the worker's list of files is malformed")
            self._names = [name for _, name, _ in rows]
            if rows and not os.path.isdir(root):
                raise Refused(f"the directory {directory} is gone")
            for path, name, mode in rows:
                if not any(sandbox.allows(pattern, path) for pattern in patterns):
                    raise Refused(f"{path!r} is not among the job's outputs")
                target = _destination(root, path)
                if sandbox.within(run, target) and not sandbox.within(run, root):
                    raise Refused(f"{path!r} is inside the run directory: write it elsewhere")
                self._add(path, target, name, mode & 0o777)
        except (Refused, OSError, ValueError) as error:
            self._error, self.full = f"outputs: {error}", is_full(error)
        return self

    @property
    def is_sound(self) -> bool:
        return not self._error

    def install(self) -> str:
        """Rename the files into place, durably. Returns what went wrong, or ""."""
        if not self._error:
            try:
                changed = {os.path.dirname(target) for _, target in self._moves}
                for folder in {*changed, *self._folders}:
                    while not os.path.isdir(folder):
                        self._folders.append(folder)
                        folder = os.path.dirname(folder)
                        changed.add(folder)
                for folder in self._folders:
                    os.makedirs(folder, exist_ok=True)
                for draft, target in self._moves:
                    os.replace(draft, target)
                for folder in changed:
                    sync(folder)
            except OSError as error:
                self._error, self.full = f"outputs: {error}", is_full(error)
        self.discard()
        return self._error

    def discard(self) -> None:
        for draft, _ in self._moves:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        for name in self._names:
            self._uploads.remove(name)
        self._moves, self._names, self._folders = [], [], []

    def _add(self, path: str, target: str, name: str, mode: int) -> None:
        if name == sandbox.FOLDER:
            self._folders.append(target)
            return
        if os.path.isdir(target):
            raise Refused(f"{path!r} is a file on the node, but a directory here: move that away")
        source = self._uploads.path(name)
        if not os.path.exists(source):
            if os.path.isfile(target) and digest_file(target) == name[:64]:
                return  # Installed by a dispatcher that died before it could record the result.
            raise Refused(f"{path!r} did not arrive from the node")
        # Folders are made at `install`, so that a stale attempt leaves no trace.
        folder = os.path.dirname(target)
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        draft = os.path.join(folder, f".pilotage-{os.urandom(8).hex()}")
        self._moves.append((draft, target))
        # A file keeps its group when it is linked, but must get that of a project's folder.
        if os.stat(folder).st_mode & 0o2000 or not _link(source, draft):
            shutil.copyfile(source, draft)
            sync(draft)
        os.chmod(draft, mode)


def _link(source: str, target: str) -> bool:
    try:
        os.link(source, target)
    except OSError:
        return False
    return True


def _is_row(row: Any) -> bool:
    return (
        isinstance(row, list)
        and [type(field) for field in row] == [str, str, int]
        and (row[1] == sandbox.FOLDER or is_output(row[1]))
    )


def _destination(root: str, path: str) -> str:
    """A link that stands where the file goes is replaced, never written through."""
    names = sandbox.parts(path)
    if not names:
        raise Refused(f"{path!r} is not a file name")
    return os.path.join(sandbox.resolve(root, "/".join(names[:-1]) or "."), names[-1])
