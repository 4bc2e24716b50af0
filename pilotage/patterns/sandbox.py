"""Which files a job's `inputs` and `outputs` name, and which may cross between hosts.

The dispatcher and the node each apply these rules for themselves.
"""

import os
from collections.abc import Iterable, Iterator

from pilotage.patterns import finder, syntax

MAX_FILES = 100_000
"""For one job's inputs, and for its outputs: their list has to fit in one message."""

FOLDER = ""
"""Stands in place of a digest for an empty directory."""


class Refused(Exception):
    """These files cannot travel. The message says why, and what to do."""


def parts(path: str) -> list[str]:
    """The names along a relative path. Raises `Refused` for one that might lead out."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    if not path or "\0" in path:
        raise Refused(f"{path!r} is not a file name")
    if path.startswith("/") or ".." in names:
        raise Refused(
            f"{path!r} leaves the job's directory, and this node shares no files: "
            "use a relative path without '..'"
        )
    return names


def within(root: str, path: str) -> bool:
    """Whether `path` is `root` or below it. Both have had their links resolved."""
    return path == root or path.startswith(root.rstrip("/") + "/")


def resolve(root: str, path: str) -> str:
    """Where a relative path really leads, if that is inside the real directory `root`."""
    real = os.path.realpath(os.path.join(root, *parts(path)))
    if not within(root, real):
        raise Refused(
            f"{path!r} leaves the job's directory through a symbolic link, and this node shares "
            "no files: put the file itself there, or a hard link"
        )
    return real


def matches(root: str, pattern: str) -> list[str]:
    """The relative paths that a pattern names. A file with that very name comes before a glob."""
    path = "/".join(parts(pattern)) or "."
    if os.path.lexists(os.path.join(root, path)):
        return [path]
    return sorted(map(os.path.normpath, finder.matches(root, path)))


def expand(root: str, paths: Iterable[str], skip: str = "") -> dict[str, str]:
    """Each file and empty directory at or below `paths`, with where it really is.

    Nothing in the real directory `skip` is listed.
    """
    found: dict[str, str] = {}
    for top in paths:
        for path, real in _walk(root, top, skip, ()):
            found[path] = real
            if len(found) > MAX_FILES:
                raise Refused(f"a job can move at most {MAX_FILES:,} files: pack them with tar")
    return found


def _walk(root: str, path: str, skip: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    real = resolve(root, path)
    if skip and within(skip, real):
        return
    if os.path.isfile(real):
        yield path, real
    elif not os.path.isdir(real):
        raise Refused(f"{path!r} is a broken link, a pipe or a device, and cannot be copied")
    elif real in above:
        raise Refused(f"{path!r} is a symbolic link to a directory that holds it")
    else:
        names = sorted(os.listdir(real))
        if not names and path != ".":
            yield path, real
        for name in names:
            below = name if path == "." else f"{path}/{name}"
            yield from _walk(root, below, skip, (*above, real))


def allows(pattern: str, path: str) -> bool:
    """Whether the pattern names this path, or a directory above it."""
    return syntax.covers(parts(pattern), parts(path))
