"""Where old outputs go.

One can be recovered from `superseded/JOB/` until an attempt succeeds. One about which there is any
doubt stays for good, in `superseded/JOB.ATTEMPT/`. Nothing is copied to another file system: there,
the file gets a hidden name in its own folder, or beside the job's folder that has to make way.
"""

import contextlib
import errno
import functools
import itertools
import os
import shutil
from typing import Optional

from pilotage.patterns.finder import SET_ASIDE, Finder
from pilotage.rundir.layout import Layout
from pilotage.traces.states import digest


def move(finder: Finder, path: str, folder: str, top: str = "") -> Optional[str]:
    """Move a file below `folder`, and return where it is now, or None if it was gone already.

    It replaces nothing. On another file system, it goes beside the folder `top` or beside itself.
    """
    beside = _beside(finder.absolute(top or path), "." + os.path.basename(folder))
    places = _place_in(folder, path), beside + path[len(top or path) :]
    return _rename(finder.absolute(path), *map(_unused, places))


def _rename(source: str, target: str, beside: str) -> Optional[str]:
    for place in target, beside:
        try:
            os.makedirs(os.path.dirname(place), exist_ok=True)
            os.rename(source, place)
        except FileNotFoundError:
            break
        except OSError as error:
            if error.errno != errno.EXDEV or place == beside:
                raise
        else:
            return place
    return None


def _is_taken(place: str) -> bool:
    """Whether there is a file of this name, or one where this name needs a folder."""
    try:
        os.lstat(place)
    except OSError as error:
        return isinstance(error, NotADirectoryError)
    return True


def _place_in(folder: str, path: str) -> str:
    names = ["up" if name == ".." else name for name in path.split("/") if name]
    return os.path.join(folder + (".elsewhere" if path[0] == "/" else ""), *names)


def _beside(source: str, label: str = "") -> str:
    folder, name = os.path.split(source)
    return os.path.join(folder, f".{_shortened(name)}{label}{SET_ASIDE}")


def _shortened(name: str) -> str:
    """A name has at most 255 bytes, and this leaves room for what is added to it."""
    return name if len(os.fsencode(name)) <= 180 else f"{name[:40]}.{digest(name)}"


def _unused(place: str) -> str:
    folder, name = os.path.split(place)
    ending = SET_ASIDE if name.endswith(SET_ASIDE) else ""
    stem = os.path.join(folder, _shortened(name.removesuffix(ending)))
    places = itertools.chain([place], (f"{stem}.{n}{ending}" for n in itertools.count(2)))
    return next(each for each in places if not os.path.lexists(each))


@functools.lru_cache(maxsize=16)  # Each job asks for the same one.
def _superseded(run: str) -> str:
    return Layout(run).superseded


class SetAside:
    """The old outputs of one attempt."""

    def __init__(self, finder: Finder, run: str, job: int, attempt: int) -> None:
        self._finder = finder
        self._until_success = os.path.join(_superseded(run), str(job))
        self._for_good = f"{self._until_success}.{attempt}"

    def keep(self, path: str, top: str = "") -> Optional[str]:
        """Set a file aside for good, and return where it is. `top` is as in `move`."""
        return move(self._finder, path, self._for_good, top)

    def hold(self, path: str, top: str) -> None:
        """Set a job's own file aside until `discard`."""
        source = self._finder.absolute(path)
        beside = _beside(self._finder.absolute(top)) + path[len(top) :]
        places = _place_in(self._until_success, path), beside
        if any(map(_is_taken, places)):
            os.unlink(source)  # It is from a failed attempt, and the older one is worth more.
        else:
            _rename(source, *places)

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
            try:
                os.unlink(beside := _beside(self._finder.absolute(path)))
            except FileNotFoundError:
                pass
            except OSError:
                shutil.rmtree(beside, ignore_errors=True)
