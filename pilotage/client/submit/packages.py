"""Stores the packages in `Executor(modules=...)` whole, with their data files."""

import hashlib
import os
import sys
import zipfile
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from pilotage.rundir.blobs import BlobStore

_LARGEST = 2**30


class Package(NamedTuple):
    name: str
    blob: str  # A zip file.
    data: bytes  # A digest of its files other than Python's, whose changes a key does not see.


def checked(given: Any) -> list[ModuleType]:
    """The top packages of the given modules."""
    modules = list(given) if isinstance(given, list | tuple | set) else [given]
    for module in modules:
        if not isinstance(module, ModuleType) or module.__name__ == "__main__":
            raise TypeError(f"modules={given!r:.80}: import the packages, and give a list of them.")
    names = dict.fromkeys(module.__name__.partition(".")[0] for module in modules)
    return [sys.modules[name] for name in names]


def store(module: ModuleType, blobs: BlobStore) -> Package:
    files, name = dict(_files(module, os.path.dirname(blobs.folder))), module.__name__
    if not files:
        raise ValueError(f"modules: {name} has no files to send.")
    if sum(map(os.path.getsize, files.values())) > _LARGEST:
        raise ValueError(f"modules: {name} is over 1 GiB. Name its large files in `inputs`.")
    data = hashlib.sha256()
    with blobs.writer() as writer:
        with zipfile.ZipFile(_Stream(writer), "w") as archive:  # type: ignore[call-overload]
            for path, file in sorted(files.items()):
                entry = zipfile.ZipInfo(path)  # Without its time, so that equal packages are equal.
                entry.external_attr = (os.stat(file).st_mode & 0o777) << 16
                with open(file, "rb") as source:
                    archive.writestr(entry, content := source.read())
                if not path.endswith(".py"):
                    data.update(os.fsencode(path) + b"\0" + hashlib.sha256(content).digest())
        return Package(name, writer.commit(), data.digest())


class _Stream:
    """What `zipfile` needs of a file that it only appends to."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def write(self, data: bytes) -> int:
        self._writer.write(data)
        return len(data)

    def flush(self) -> None:
        pass


def _files(module: ModuleType, run: str) -> Iterator[tuple[str, str]]:
    """Each file's name in the zip, and its path."""
    if not hasattr(module, "__path__") and (file := getattr(module, "__file__", None)):
        yield os.path.basename(file), file
    for top in getattr(module, "__path__", ()):
        for folder, folders, names in os.walk(top, followlinks=True):
            here = os.path.realpath(folder)
            folders[:] = [
                name
                for name in folders
                if name != "__pycache__"
                and not name.startswith(".")
                and (real := os.path.realpath(os.path.join(folder, name))) != os.path.realpath(run)
                and os.path.commonpath([here, real]) != real  # A link to a folder above it.
            ]
            for file in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                if not os.path.basename(file).startswith("."):
                    yield os.path.join(module.__name__, os.path.relpath(file, top)), file
