"""Packs and fingerprints calls, together with what they take from the user's modules."""

import functools
import marshal
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pilotage.client.identity import keys, variables
from pilotage.client.identity.fingerprint import (
    fingerprint,
    fingerprint_call,
    fingerprint_without_code,
)
from pilotage.client.submit import picklers
from pilotage.client.submit.captures import MODULE, Capture, Captures, Outdated, stamp
from pilotage.client.submit.functions import Function, Functions
from pilotage.client.submit.generators import CopiedGenerators
from pilotage.client.submit.packages import Package
from pilotage.client.submit.picklers import Roots
from pilotage.connection.definitions import make_context
from pilotage.pickling import modules, values
from pilotage.rundir.blobs import BlobStore
from pilotage.wire.messages import Context, Extra


@dataclass(frozen=True, eq=False)
class Template:
    """What goes into a job's spec besides its options."""

    step: str
    context: Context
    setup_mark: bytes
    fields: dict[str, Any]
    classes: Roots = field(default_factory=dict)  # Those that its result may be an instance of.


Packed = tuple[Template, bytes, bytes, Extra | None, list[Any]]
"""A template, the call's fingerprint, its payload, its extras, and the futures that it takes."""


class Calls:
    """`lasting` is whether the run is kept. Otherwise nothing is fingerprinted."""

    def __init__(
        self,
        store: BlobStore,
        setup: Callable[[], object] | None,
        packages: Sequence[Package],
        lasting: bool,
        context: Context | None = None,
    ) -> None:
        self._store = store
        self._setup = setup
        self._lasting = lasting
        self._lock = threading.RLock()
        self._salt = os.urandom(8)  # Two executors may have different versions of a module.
        self.context = context = context or make_context()
        self.packages = packages
        self._captures = Captures(store, self.context, packages, lasting)
        self._generators = CopiedGenerators()
        self._setup_roots: Roots = {}
        self._setup_version: object = None
        self.setup_mark = b""
        self._call_with = values.pack(modules.call_with, store)[0]
        self._start_afresh()
        fields = {"shell": True, "capture": True}
        self._shell = Template("shell", context, self.setup_mark, fields)

    def _start_afresh(self) -> None:
        """Drop all that was worked out from the user's modules."""
        self._functions = Functions(self._store, self._lasting)
        self._large = keys.LargeParts()
        self._templates: dict[Any, Template] = {}
        self._ordinary: dict[Function, tuple[Capture, Template, str]] = {}  # With the stamp.
        if self._setup is None:
            return
        self._setup_roots = self._setup_roots or self._pack_setup(self._setup)[1].roots
        try:
            capture = self._captures.get(self._setup_roots)
        except Outdated:  # That is said once for each change, and our caches are already empty.
            capture = self._captures.get(self._setup_roots)
        if self._setup_version != (version := (capture.variant, stamp(capture.stamped))):
            self._setup_version, setup = version, self._setup
            if capture.changes:
                setup = functools.partial(modules.set_up_with, capture.changes, setup)
            packed, packer = self._pack_setup(setup)
            self.context = self.context._replace(setup=packed, blobs=packer.blobs)
            self.setup_mark = fingerprint(self._setup) if self._lasting else b""

    def _pack_setup(self, setup: object) -> tuple[bytes, picklers.Packer]:
        packer = picklers.Packer(self._store, self._lasting)
        packed = packer.pack(setup)
        if packer.needs:
            raise TypeError("it holds a future")
        return packed, packer

    def pack(
        self,
        fn: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        step: str | None,
        version: str | None,
    ) -> Packed:
        function = self._functions.prepare(fn, step)
        plain = values.is_plain(args) and (not kwargs or values.is_plain(kwargs.values()))
        call = args, kwargs
        known = self._ordinary.get(function) if plain and version is None else None
        if known and self._captures.holds(known[0]):
            payload = pickle.dumps(call, 5)
            if len(payload) <= values.INLINE:
                mark = function.mark + marshal.dumps(call, 2) if self._lasting else b""
                return known[1], mark, payload, Extra(stamp=known[2]) if known[2] else None, []
        try:
            return self._pack(fn, function, call, plain, version)
        except Outdated:
            with self._lock:
                self._start_afresh()
            return self.pack(fn, args, kwargs, step, version)

    def _pack(
        self, fn: Any, function: Function, call: Any, plain: bool, version: str | None
    ) -> Packed:
        args, kwargs = call
        packer = picklers.Packer(self._store, self._lasting)
        payload = pickle.dumps(call, 5) if plain and not function.carried else b""
        simple = 0 < len(payload) <= values.INLINE  # Plain values, few enough for a message.
        if not simple:
            payload = packer.pack(((fn, *args), kwargs) if function.carried else call, split=True)
        with self._lock:
            capture = self._captures.get({**self._setup_roots, **function.roots, **packer.roots})
        named = capture.named_by(call, self.context.environment)
        template = self._template(function, capture, named)
        stamped = capture.stamped | variables.values(named, self.context.environment)
        if simple and not (capture.changes or capture.reads_variables):
            text = stamp(stamped) if self._lasting and stamped else ""
            keys.keep(self._ordinary, function, (capture, template, text))
        extra, mark = Extra(), b""
        if self._lasting and version is not None:
            marks = list(map(fingerprint_without_code, (fn, args, kwargs)))
            mark = b"".join([b"version", fingerprint(version), *marks])
            labels = "the function or what it holds", "its arguments", "its keyword arguments"
            extra["parts"] = {"`version`": version} | {
                label: each[:4].hex() for label, each in zip(labels, marks, strict=True)
            }
            stamped = {label: it for label, it in stamped.items() if not label.startswith(MODULE)}
        elif self._lasting:
            # A part's blobs do not say which futures it holds, so they cannot stand for it then.
            known = [] if packer.needs else self._large.known(packer.parts)
            mark = fingerprint(fn, known) if function.carried else function.mark
            parts = {"the function or what it holds": mark.hex()[:8]} if function.carried else {}
            if simple and not capture.changes:
                mark += marshal.dumps(call, 2)
            else:
                arguments, each = fingerprint_call(args, kwargs, known)
                mark += marshal.dumps(call, 2) if plain else b"\0" + arguments
                extra["parts"] = parts | each
        if self._lasting and stamped:
            extra["stamp"] = stamp(stamped)
        if capture.changes:
            packer = picklers.Packer(self._store, self._lasting)
            payload = packer.pack(((capture.changes, fn, *args), kwargs), split=True)
        if function.generators or packer.generators:
            self._generators.check(function.step, function.generators, packer.generators)
        if packer.blobs:
            extra["blobs"] = packer.blobs
        return template, mark, payload, extra or None, packer.needs

    def _template(self, function: Function, capture: Capture, named: frozenset[str]) -> Template:
        if known := self._templates.get((function, capture, named)):
            return known
        context = self.context
        version = marshal.dumps((self._salt, capture.variant, context.setup), 2)
        setup_parts = {"`setup`": self.setup_mark.hex()[:8]} if self.setup_mark else {}
        fields = {
            "function": self._call_with if capture.changes else function.packed,
            "blobs": [*([] if capture.changes else function.blobs), *capture.modules],
            "modules": capture.modules,
            "named": sorted(named.union(capture.named)),
            "parts": function.parts | setup_parts,
        }
        context = context._replace(id=keys.digest(version).hex()[:16])
        template = Template(function.step, context, self.setup_mark, fields, capture.classes)
        return keys.keep(self._templates, (function, capture, named), template)

    def stream_mark(self, fn: Any, version: str | None) -> bytes:
        if self._lasting and version is not None:
            return fingerprint_without_code([version, fn])
        return self._functions.mark(fn)

    def culprit(self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        given = {f"argument {name}": each for name, each in (*enumerate(args, 1), *kwargs.items())}
        return picklers.Packer(self._store, False).culprit({"the function": fn, **given})

    def command(self, text: str, given: dict[str, str]) -> tuple[Template, Extra | None]:
        """The template of a command, and the stamp of the variables that it takes from outside."""
        if not self._lasting:
            return self._shell, None
        environment = self.context.environment
        stamped = variables.values(
            variables.in_command(text, environment) - set(given), environment
        )
        return self._shell, Extra(stamp=stamp(stamped)) if stamped else None
