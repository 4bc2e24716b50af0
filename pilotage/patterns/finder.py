"""Finds the files that a pattern names, as their last writer left them on whichever host.

An NFS client answers `stat` from its cache, for up to a minute, and also remembers which names were
absent. It asks the server again only when a file or a folder is opened. So each folder on a path is
opened before anything is looked up in it, and a file is opened before its status is read.
"""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from typing import Optional

from pilotage.patterns import recent, syntax
from pilotage.patterns.names import Names

SET_ASIDE = ".pilotage-old"
"""Ends the name of an old output that waits beside its replacement."""

_NOT_DATA = (".pilotage", ".git", "__pycache__")


def matches(directory: str, pattern: str) -> list[str]:
    """The paths that a pattern names now, sorted."""
    return sorted(Finder(directory).matches(pattern))


class Finder:
    """Looks at each folder once, so make a new one after files may have changed.

    Paths are relative to `directory` unless they are absolute. Nothing in the folder `run` is found
    by a wildcard, or as part of another folder.
    """

    def __init__(self, directory: str, run: str = "", *, recalls: bool = False) -> None:
        """If it `recalls`, it shares the listings of large folders with earlier finders."""
        self.directory = directory
        self._recalls = recalls
        self._prefix = directory.rstrip("/") + "/"
        self._run = run
        self._opened: set[str] = set()
        self._listings: dict[str, recent.Listing] = {}

    def absolute(self, path: str) -> str:
        return path if path[:1] == "/" else self._prefix + path

    def refresh(self, folder: str) -> None:
        """Make this host see the folder as it is now. "" is the directory itself."""
        if folder not in self._opened:
            self._opened.add(folder)
            if folder not in ("", "/"):
                self.refresh(os.path.dirname(folder.rstrip("/")))
            with contextlib.suppress(OSError, ValueError):
                os.close(os.open(self.absolute(folder), os.O_RDONLY | os.O_DIRECTORY))

    def status(self, path: str) -> Optional[os.stat_result]:
        """Links are followed. None if there is no such file."""
        folder = path.rpartition("/")[0]
        if folder not in self._opened:
            self.refresh(folder)
        full = path if path[:1] == "/" else self._prefix + path
        try:
            found = os.stat(full)
        except (OSError, ValueError):
            return self._through_link(full) if os.path.islink(full) else None
        # Network file systems have no device of their own. For others the first answer is true.
        if os.major(found.st_dev) or not stat.S_ISREG(found.st_mode):
            return found
        return self._through_link(full) if os.path.islink(full) else _opened_status(full, found)

    def _through_link(self, link: str) -> Optional[os.stat_result]:
        real = os.path.realpath(link)
        return None if os.path.islink(real) else self.status(real)

    def matches(self, pattern: str) -> list[str]:
        """In no order. A file with the pattern's very name counts if nothing else does."""
        path = syntax.literal(pattern)
        if path is None:
            found = self._expand(pattern)
            if self._run:
                inside = self._run + "/"
                found = [p for p in found if not f"{self._plain(p)}/".startswith(inside)]
            if found:
                return found
        return [path or pattern] if pattern and self.status(path or pattern) else []

    def _plain(self, path: str) -> str:
        return os.path.normpath(self.absolute(path)) if "./" in path else self.absolute(path)

    def _expand(self, pattern: str) -> list[str]:
        head, tail = os.path.split(pattern)
        if not tail:
            return [os.path.join(folder, "") for folder in self._folders(head) if folder]
        if tail == "**":
            tops = [os.path.join(folder, "") for folder in self._folders(head) if folder]
            return tops + self._expand(pattern + "/*")
        names, folders = self._listing(head)
        name = syntax.literal(tail)
        found = names.matching(tail) if name is None else [name] * (name in folders)
        return [folder + name for name in found for folder in folders[name]]

    def _listing(self, head: str) -> recent.Listing:
        """That of all the folders that `head` matches."""
        if head not in self._listings:
            folders = self._folders(head)
            if self._recalls:
                for folder in folders:
                    self.refresh(folder)
                listing = recent.listing(self.directory, folders, lambda: self._read(folders))
            else:
                listing = self._read(folders)
            self._listings[head] = listing
        return self._listings[head]

    def _read(self, folders: list[str]) -> recent.Listing:
        having: dict[str, list[str]] = {}
        for folder in folders:
            only = [os.path.join(folder, "")]
            for name in self._names(folder):
                if name not in having:
                    having[name] = only
                elif len(having[name]) == 1:
                    having[name] = having[name] + only
                else:
                    having[name] += only
        return Names(having), defaultdict(list, having)

    def _names(self, folder: str) -> list[str]:
        self.refresh(os.path.dirname(folder))
        try:
            return os.listdir(self.absolute(folder))
        except (OSError, ValueError):
            return []

    def _folders(self, pattern: str) -> list[str]:
        if (path := syntax.literal(pattern)) is not None:
            self.refresh(os.path.dirname(path))
            return [path] if os.path.isdir(self.absolute(path)) else []
        head, tail = os.path.split(pattern)
        if tail != "**":
            return [path for path in self._expand(pattern) if os.path.isdir(self.absolute(path))]
        return [
            path
            for top in self._folders(head)
            for path, is_folder in self._walk(top, follow=True, hidden=False, above=())
            if is_folder
        ]

    def walk(self, folder: str, *, follow: bool) -> Iterator[tuple[str, bool]]:
        """The folder and all below it, each with whether it is a folder itself."""
        return self._walk(folder.rstrip("/") or folder, follow, hidden=True, above=())

    def _walk(
        self, folder: str, follow: bool, hidden: bool, above: tuple[tuple[int, int], ...]
    ) -> Iterator[tuple[str, bool]]:
        try:
            found = os.stat(self.absolute(folder))
            if (found.st_dev, found.st_ino) in above or self._plain(folder) == self._run:
                return
            with os.scandir(self.absolute(folder)) as listing:
                entries = [(each.name, each.is_dir(follow_symlinks=follow)) for each in listing]
        except OSError:
            return
        self._opened.add(folder)
        yield folder, True
        prefix = "" if folder in ("", ".") else os.path.join(folder, "")
        for name, is_folder in entries:
            if name in _NOT_DATA or name.endswith(SET_ASIDE) or name.startswith(".nfs"):
                continue
            if not is_folder:
                yield prefix + name, False
            elif hidden or name[0] != ".":
                inner = (*above, (found.st_dev, found.st_ino))
                yield from self._walk(prefix + name, follow, hidden, inner)


def _opened_status(path: str, cached: os.stat_result) -> Optional[os.stat_result]:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        return cached if isinstance(error, PermissionError) else None
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)
