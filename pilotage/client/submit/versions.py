"""Chooses the version of each of the user's modules that a call runs, and stores it in the run."""

import functools
import hashlib
import os
import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from types import CodeType

from pilotage.base.errors import JobError
from pilotage.client.identity import code
from pilotage.client.identity.imports import imports, is_users_file
from pilotage.client.identity.originals import Original
from pilotage.client.identity.uses import Uses, file_version
from pilotage.patterns.modules import MAX_MODULES, module_files
from pilotage.pickling.modules import Source, store_sources
from pilotage.rundir.blobs import BlobStore
from pilotage.wire.messages import Context


def choose(uses: Uses, home: str) -> tuple[dict[str, Source], dict[str, bytes]]:
    """The modules by name, and a digest of each one that the job may use beyond what was traced.

    A module is as the script imported it. One that only the job imports is as it is on disk now.
    """
    for original, function, body in uses.functions:
        if not function.__name__.startswith("__") and code.digest(body) not in _digests(original):
            _follow_edit(original, body)
    chosen = {name: original.source for name, original in imports.originals.copy().items()}
    wanted = {
        name: (spec.origin if spec.has_location else "", spec.submodule_search_locations)
        for name, spec in uses.imported.items()
    }
    traced = set(wanted)
    wanted = {**_beside(home), **wanted} if uses.imports_any else wanted
    digests = {}
    for name, (path, folders) in wanted.items():
        version = file_version(path or "")
        uses.watch_files([(path, version)] if path else [])
        source = _on_disk(name, path or "", tuple(folders) if folders else None, version)
        digests[name] = code.read_text(source.text).digest if name in traced else _hash(source)
        known = chosen.get(name)
        if known and name in uses.referred:
            digests[name] += b"" if known.text == source.text else _hash(known)
        elif (not path or path.endswith(".py")) and not (known and known.text == source.text):
            chosen[name] = source
    for name, original in uses.whole.items():
        digests[name] = code.read_text(original.source.text).digest
    return chosen, digests


class Stored:
    """The versions that one executor has put in its run."""

    def __init__(self, store: BlobStore, context: Context) -> None:
        self._store = store
        self._import_path = context.path
        self._first: dict[str, bytes] = {}
        self._blobs: dict[tuple[str, bytes], str] = {}

    def put(self, sources: Iterable[Source]) -> tuple[dict[str, list[str]], list[bytes]]:
        """`Spec.modules`, and what sets these apart from the first versions that were stored.

        A process has one version of a module, so jobs that differ in the second share none.
        """
        versions = {(source.name, _hash(source)): source for source in sources}
        if new := {key: source for key, source in versions.items() if key not in self._blobs}:
            digest = store_sources(list(new.values()), self._import_path, self._store)
            self._blobs.update(dict.fromkeys(new, digest))
        modules: dict[str, list[str]] = {}
        for name, version in versions:
            modules.setdefault(self._blobs[name, version], []).append(name)
        return modules, sorted(
            version
            for name, version in versions
            if self._first.setdefault(name, version) != version
        )


def _hash(source: Source) -> bytes:
    return _hash_text(source.name, source.text)


@functools.lru_cache(maxsize=2 * MAX_MODULES)
def _hash_text(name: str, text: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(name) + b"\0" + text).digest()


@functools.lru_cache(maxsize=2 * MAX_MODULES)
def _on_disk(name: str, path: str, folders: tuple[str, ...] | None, version: object) -> Source:
    if not path or version is None:
        return Source(name, path, folders, b"", None)
    with open(path, "rb") as file:
        return Source(name, path, folders, file.read(), None)


def _beside(home: str) -> dict[str, tuple[str | None, list[str] | None]]:
    """The modules that an import by a computed name might ask for. The script is not one."""
    found: dict[str, tuple[str | None, list[str] | None]] = {}
    script = os.path.realpath(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    roots = [folder for folder in map(os.path.abspath, sys.path) if is_users_file(folder + os.sep)]
    for root in dict.fromkeys([home, *roots]):
        for path in module_files(root):
            full = os.path.join(root, path)
            if len(found) < MAX_MODULES and full != script and is_users_file(full):
                parts = path.removesuffix(".py").split(os.sep)
                for depth in range(1, len(parts)):
                    folder = os.path.join(root, *parts[:depth])
                    own = os.path.isfile(start := os.path.join(folder, "__init__.py"))
                    found.setdefault(".".join(parts[:depth]), (start if own else "", [folder]))
                if parts[-1] != "__init__":
                    found.setdefault(".".join(parts), (full, None))
    # A folder of data, or a script, may have the name of a library that an import would prefer.
    return {name: place for name, place in found.items() if code.finds_users(name.split(".")[0])}


def _digests(original: Original) -> frozenset[bytes]:
    return _nested_digests(original.source.code) if original.source.code else frozenset()


@functools.lru_cache(maxsize=4096)
def _nested_digests(body: CodeType) -> frozenset[bytes]:
    inner = (_nested_digests(item) for item in body.co_consts if isinstance(item, CodeType))
    return frozenset({code.digest(body)}).union(*inner)


def _follow_edit(original: Original, body: CodeType) -> None:
    """A function is not in its module's recorded text. Some decorators have that effect too."""
    source = original.source
    if "IPython.extensions.autoreload" in sys.modules:  # It patches functions without an import.
        loader = SourceFileLoader(source.name, source.path)
        if (text := loader.get_data(source.path)) != source.text:
            original.source = source._replace(
                text=text, code=loader.source_to_code(text, loader.path)
            )
            imports.add(original)
    elif original.late and body.co_filename == source.path:
        ordinary = type(original.namespace.get("__loader__")) is SourceFileLoader
        if ordinary and _edited_since_start(source.path):
            raise JobError(
                f"{source.path} was edited after this script imported it, so jobs cannot get the "
                f"version of {body.co_qualname} that it has. Start again, or reload the module."
            )


def _edited_since_start(path: str) -> bool:
    import psutil

    # A process's start is known only to about a second.
    return not os.path.exists(path) or os.path.getctime(path) > psutil.Process().create_time() - 2
