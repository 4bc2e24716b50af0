"""Serves the nodes that share no files, without ever blocking the dispatcher's loop."""

import os
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from pilotage.dispatch.effects.manifests import Catalogue
from pilotage.dispatch.effects.outputs import Drafts
from pilotage.dispatch.effects.uploads import REFUSED, Uploads
from pilotage.patterns.sandbox import Refused, resolve
from pilotage.patterns.syntax import literal
from pilotage.rundir.blobs import CHUNK, BlobStore
from pilotage.rundir.layout import Layout
from pilotage.traces.states import ignored_in
from pilotage.wire import messages as m

_MODULES_FRESH = 10.0  # Seconds for which a listing of a script's modules is used again.

Reply = Callable[[m.Message], None]
# Runs its first argument in a thread, and then gives the result to the second on the loop.
Background = Callable[[Callable[[], Any], Callable[[Any], None]], None]


class Transfers:
    def __init__(self, layout: Layout, background: Background) -> None:
        self._layout = layout
        self._background = background
        self._blobs = BlobStore(layout.blobs)
        self._catalogue = Catalogue(layout.root)
        self._uploads = Uploads(layout)
        self._swept = False
        self._modules: dict[str, tuple[float, list[list[Any]]]] = {}
        # Each file's chunks are written in the order of their arrival. The first is under way.
        self._arrived: dict[tuple[str, str], deque[tuple[m.Upload, Reply]]] = {}

    def stage(
        self,
        message: m.Stage,
        context: m.Context,
        spec: m.Spec,
        extra: m.Extra | None,
        reply: Reply,
    ) -> None:
        self._background(partial(self._manifest, message, context, spec, extra or {}), reply)

    def fetch(self, message: m.Fetch, reply: Reply) -> None:
        self._background(partial(self._chunk, message), reply)

    def upload(self, worker: str, message: m.Upload, reply: Reply) -> None:
        if not self._swept:
            self._swept = True
            self._background(self._uploads.sweep, lambda _: None)
        waiting = self._arrived.setdefault((worker, message.digest), deque())
        waiting.append((message, reply))
        if len(waiting) == 1:
            self._write(worker, waiting)

    def absorb(self, worker: str, message: m.Upload) -> bool:
        """Store a chunk from a spool, if that can be done. Blocks, and is safe for any thread."""
        return self._uploads.write(worker, message) != REFUSED

    def prepare(self, directory: str, extra: m.Extra, detail: m.Detail) -> Drafts:
        """Put a result's files beside their destinations, under temporary names. Blocks."""
        outputs, rows = extra.get("outputs", []), detail.get("files", [])
        return Drafts(self._uploads).prepare(self._layout.root, directory, outputs, rows)

    def drop(self, detail: m.Detail) -> None:
        """Free the uploads of a result that will not be prepared."""
        rows: Any = detail.get("files")

        def remove() -> None:
            for row in rows:
                if isinstance(row, list) and len(row) > 1:
                    self._uploads.remove(row[1])

        if rows and isinstance(rows, list):
            self._background(remove, lambda _: None)

    def _write(self, worker: str, waiting: deque[tuple[m.Upload, Reply]]) -> None:
        message, reply = waiting[0]

        def written(held: int) -> None:
            waiting.popleft()
            if waiting:
                self._write(worker, waiting)
            else:
                del self._arrived[worker, message.digest]
            reply(m.Uploaded(message.digest, held))

        self._background(partial(self._uploads.write, worker, message), written)

    def _manifest(
        self, stage: m.Stage, context: m.Context, spec: m.Spec, extra: m.Extra
    ) -> m.Manifest:
        try:
            inputs = extra.get("inputs", [])
            scripts = [each for each in extra.get("scripts", ()) if _can_travel(context, each)]
            files = self._catalogue.inputs(context.directory, [*inputs, *scripts])
            if blob := extra.get("ignored"):
                ignored, named = ignored_in(self._blobs.path(blob)), set(map(literal, inputs))
                files = [row for row in files if row[0] in named or not ignored.covers(row[0])]
            modules = self._list_modules(context.home) if context.home and not spec.shell else []
        except (Refused, OSError, ValueError, RecursionError) as error:
            return m.Manifest(stage.job, stage.fence, [], [], str(error))
        return m.Manifest(stage.job, stage.fence, files, modules, "")

    def _list_modules(self, home: str) -> list[list[Any]]:
        until, rows = self._modules.get(home, (0.0, []))
        if time.monotonic() >= until:
            rows = self._catalogue.modules(home)
            self._modules[home] = time.monotonic() + _MODULES_FRESH, rows
        return rows

    def _chunk(self, fetch: m.Fetch) -> m.Chunk:
        try:
            source = self._catalogue.source(fetch.digest)
            with open(source, "rb") if source else self._blobs.open(fetch.digest) as file:
                size = os.fstat(file.fileno()).st_size
                return m.Chunk(*fetch, size, os.pread(file.fileno(), CHUNK, fetch.offset))
        except (OSError, ValueError, OverflowError):
            self._modules.clear()  # One of them may have been edited.
            return m.Chunk(*fetch, -1, b"")


def _can_travel(context: m.Context, script: str) -> bool:
    try:
        return os.path.isfile(
            resolve(os.path.realpath(context.directory), literal(script) or script)
        )
    except Refused:
        return False
