"""The user's own modules as the script had them: stored at `submit`, and imported by its jobs."""

import importlib.machinery
import importlib.util
import linecache
import marshal
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple, Optional

from pilotage.rundir.blobs import BlobStore

Change = tuple[Any, str, Any]  # A module or a class, a name in it, and the script's value for that.

_ABSENT = object()


class Source(NamedTuple):
    """One version of a module."""

    name: str
    path: str  # Empty for a namespace package.
    folders: Optional[tuple[str, ...]]  # A package's `__path__`.
    text: bytes
    code: Optional[CodeType]  # None if the script has not compiled it.


def store_sources(sources: Sequence[Source], import_path: Sequence[str], store: BlobStore) -> str:
    """The digest of a blob that holds the sources. `import_path` is that of the jobs' context."""
    # Each is marshalled on its own, so that a job loads only those that it imports.
    rows = {source.name: marshal.dumps(tuple(source)) for source in sources}
    return store.put(marshal.dumps((list(import_path), rows), 2))


class Finder:
    """Has a job process import the stored version of a module, whatever is on disk by now."""

    def __init__(self, store: BlobStore, import_path: Sequence[str]) -> None:
        self._store = store
        self._import_path = import_path
        self._digests: dict[str, str] = {}
        self._blobs: dict[str, tuple[list[str], dict[str, bytes]]] = {}

    def add(self, modules: Mapping[str, Sequence[str]]) -> None:
        """Takes `Spec.modules`, where a name that ends in "/" stands for a whole package's zip.

        The specs of one context never differ in a module's version.
        """
        if modules and not self._digests:
            sys.meta_path.insert(0, self)
        self._digests.update((name, digest) for digest in modules for name in modules[digest])

    def find_spec(
        self, name: str, path: Optional[Sequence[str]] = None, target: object = None
    ) -> Optional[importlib.machinery.ModuleSpec]:
        whole = self._digests.get(name.partition(".")[0] + "/")
        root = whole and self._unpacked(whole)
        if name not in self._digests:
            find = importlib.machinery.PathFinder.find_spec
            return find(name, [root]) if root and path is None else None
        source = self._source(name)
        file, folders = source.path, list(source.folders or ())
        if root:
            place = os.path.join(root, *name.split("."))
            folders = [place]
            file = file and (
                os.path.join(place, "__init__.py") if source.folders else f"{place}.py"
            )
        elif not all(map(os.path.isdir, folders or [os.path.dirname(file)])):
            # The node shares no files. It may have the rest of the package somewhere else.
            local = importlib.machinery.PathFinder.find_spec(name, path)
            folders += (local and local.submodule_search_locations) or ()
            if file and local and local.origin and "-packages/" in local.origin:
                file = local.origin  # An installed copy, which has the data files beside it.
        loader = _Loader(source._replace(path=file)) if file else None
        spec = importlib.machinery.ModuleSpec(name, loader, origin=file or None)
        spec.has_location = bool(file)
        spec.submodule_search_locations = None if source.folders is None else folders
        return spec

    def _unpacked(self, digest: str) -> str:
        """The folder with a whole package's files, which the processes that see it share."""
        root = os.path.join(os.path.dirname(self._store.folder), "packages", digest)
        if not os.path.isdir(root):
            import shutil
            import zipfile

            draft = f"{root}.{os.urandom(4).hex()}"
            try:
                with self._store.open(digest) as file, zipfile.ZipFile(file) as archive:
                    for entry in archive.infolist():
                        os.chmod(archive.extract(entry, draft), entry.external_attr >> 16)
                os.rename(draft, root)
            except OSError:
                shutil.rmtree(draft, ignore_errors=True)
                if not os.path.isdir(root):  # Otherwise another process was faster.
                    raise
        return root

    def _source(self, name: str) -> Source:
        if (digest := self._digests[name]) not in self._blobs:
            with self._store.open(digest) as file:
                self._blobs[digest] = marshal.loads(file.read())
        import_path, rows = self._blobs[digest]
        source = Source(*marshal.loads(rows[name]))
        # If the project has moved since, the context's import path says where to.
        moves = sorted(zip(import_path, self._import_path), reverse=True)

        def moved(place: str) -> str:
            inside = (move for move in moves if place.startswith(move[0] + os.sep))
            return next((new + place[len(old) :] for old, new in inside), place)

        folders = source.folders and tuple(map(moved, source.folders))
        return source._replace(path=moved(source.path), folders=folders)


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, source: Source) -> None:
        super().__init__(source.name, source.path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return self._source.text if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        text, code = self._source.text, self._source.code
        # For tracebacks and `inspect`. An entry without a time is never compared with the disk.
        lines = importlib.util.decode_source(text).splitlines(keepends=True)
        linecache.cache[self.path] = len(text), None, lines, self.path
        if code is None or code.co_filename != self.path:
            return compile(text, self.path, "exec", dont_inherit=True)
        return code


# Stored pickles name the functions below, so their names and arguments are part of the format.


def call_with(
    changes: Sequence[Change], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call a function with the values that the script changed, and then put the others back."""
    before = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in changes]
    try:
        _assign(changes)
        return function(*args, **kwargs)
    finally:
        _assign(before)


def set_up_with(changes: Sequence[Change], setup: Callable[[], Any]) -> Any:
    """The values stay, since what `setup` makes of them does too."""
    _assign(changes)
    return setup()


def _assign(changes: Sequence[Change]) -> None:
    for owner, name, value in changes:
        if value is not _ABSENT:
            setattr(owner, name, value)
        elif name in vars(owner):
            delattr(owner, name)
