"""Where old outputs go.

One can be recovered from `superseded/JOB/` until an attempt succeeds. One about which there is any
doubt stays for good, in `superseded/JOB.ATTEMPT/`. Nothing is copied to another file system: there,
the file gets a hidden name in its own folder.
"""

import contextlib
import errno
import os
import shutil
from typing import Optional

from pilotage.patterns.finder import SET_ASIDE, Finder
from pilotage.rundir.layout import Layout


def move(finder: Finder, path: str, folder: str) -> Optional[str]:
    """Move a file below `folder`, or beside itself if that is on another file system.

    Returns where it is now. An older file that is there already is the one to keep.
    """
    source = finder.absolute(path)
    target = place_in(folder, path)
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        _rename(source, target)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        target = _beside(source, "" if folder.rpartition("/")[2].isdigit() else folder)
        _rename(source, target)
    return target


def place_in(folder: str, path: str) -> str:
    names = ["up" if name == ".." else name for name in path.split("/") if name]
    return os.path.join(folder + (".elsewhere" if path[0] == "/" else ""), *names)


def _beside(source: str, kept_in: str) -> str:
    folder, name = os.path.split(source)
    label = "." + os.path.basename(kept_in) if kept_in else ""
    return os.path.join(folder, f".{name[:200]}{label}{SET_ASIDE}")


def _rename(source: str, target: str) -> None:
    if os.path.lexists(target):
        os.unlink(source)
    else:
        os.rename(source, target)


class SetAside:
    """The old outputs of one attempt."""

    def __init__(self, finder: Finder, run: str, job: int, attempt: int) -> None:
        self._finder = finder
        self._until_success = os.path.join(Layout(run).superseded, str(job))
        self._for_good = f"{self._until_success}.{attempt}"

    def take(self, path: str, *, keep: bool) -> Optional[str]:
        return move(self._finder, path, self._for_good if keep else self._until_success)

    def put_back(self, path: str, place: str) -> None:
        with contextlib.suppress(OSError):
            target = self._finder.absolute(path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(place, target)

    def discard(self, paths: list[str]) -> None:
        """The attempt has succeeded, so the old versions of these outputs can go."""
        for folder in (self._until_success, self._until_success + ".elsewhere"):
            shutil.rmtree(folder, ignore_errors=True)
        for path in paths:
            with contextlib.suppress(OSError):
                os.unlink(_beside(self._finder.absolute(path), ""))
