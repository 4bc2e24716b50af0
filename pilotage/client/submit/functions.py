"""Packs the function of each `submit`, or reuses the last pickle if it cannot have changed."""

import functools
import operator
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from pilotage.client.identity import code
from pilotage.client.identity.fingerprint import fingerprint, fingerprint_parts
from pilotage.client.identity.keys import keep
from pilotage.client.submit import picklers
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore

_VERSIONS = 16  # Specs for one step. Further versions are closures from a loop, and are carried.
_UNSET = object()


@dataclass(frozen=True, eq=False)
class Function:
    """A function as it goes into a spec."""

    step: str
    packed: bytes
    blobs: list[str]
    mark: bytes  # Its fingerprint.
    parts: dict[str, str]  # For `Spec.parts`.
    roots: picklers.Roots
    generators: list[Any]
    carried: bool = False  # The real function travels as each call's first argument.


def step_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


class _Snapshot:
    """Tells whether a function's pickle would differ, if all that it uses is immutable."""

    def __init__(self) -> None:
        self._names: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[CellType, Any]] = []
        self._functions: dict[FunctionType, tuple[Any, Any, Any]] = {}

    def add(self, value: Any) -> bool:
        """False if the value, or anything that it holds, is mutable."""
        kind = type(value)
        if kind in values.ATOMS or kind is range or value is _UNSET:
            return True
        if isinstance(value, values.Share) or _is_imported(value):
            return True
        if kind is tuple or kind is frozenset:
            return all(map(self.add, value))
        return kind is FunctionType and (value in self._functions or self._add_function(value))

    def _add_function(self, function: FunctionType) -> bool:
        keywords = function.__kwdefaults__
        self._functions[function] = function.__code__, function.__defaults__, keywords
        used = {chain[0] for chain in code.read(function.__code__).globals}
        names = [(function.__globals__, key, function.__globals__.get(key, _UNSET)) for key in used]
        names += [(keywords or {}, name, value) for name, value in (keywords or {}).items()]
        try:
            cells = [(cell, cell.cell_contents) for cell in function.__closure__ or ()]
        except ValueError:
            return False
        self._names += names
        self._cells += cells
        held = [function.__defaults__, *(entry[-1] for entry in (*names, *cells))]
        return not vars(function) and all(map(self.add, held))

    def unchanged(self) -> bool:
        for function, (body, defaults, keywords) in self._functions.items():
            if (
                function.__code__ is not body
                or function.__defaults__ is not defaults
                or function.__kwdefaults__ is not keywords
                or function.__dict__
            ):
                return False
        for namespace, name, value in self._names:
            if namespace.get(name, _UNSET) is not value:
                return False
        try:
            return not self._cells or all(cell.cell_contents is was for cell, was in self._cells)
        except ValueError:
            return False


def _is_imported(value: Any) -> bool:
    """Whether cloudpickle only names this, for the job to import."""
    if cloudpickle.list_registry_pickle_by_value():
        return False
    if isinstance(value, ModuleType):
        return value.__name__ in sys.modules
    if not isinstance(value, FunctionType | BuiltinFunctionType | type):
        return False
    found: Any = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


class Functions:
    def __init__(self, store: BlobStore, lasting: bool) -> None:
        self._store = store
        self._lasting = lasting
        self._snapshots: dict[int, tuple[Any, _Snapshot, Function]] = {}
        self._packed: dict[tuple[str, bytes], Function] = {}
        self._versions: Counter[str] = Counter()
        self._call = values.pack(operator.call, store)[0]

    def prepare(self, function: Callable[..., Any], step: str | None = None) -> Function:
        known = self._snapshots.get(id(function))
        if known is not None and step is None and known[1].unchanged():
            return known[2]
        snapshot = _Snapshot()
        fixed = snapshot.add(function)
        # A job process keeps a spec's function, but what a partial or an object holds is an
        # argument: each job must get its own copy.
        if fixed or type(function) is FunctionType:
            prepared = self._pack(function, step or step_name(function))
        else:
            prepared = self._carried(step or step_name(function))
        if fixed and step is None:
            keep(self._snapshots, id(function), (function, snapshot, prepared))
        return prepared

    def _pack(self, function: Callable[..., Any], step: str) -> Function:
        packer = picklers.Packer(self._store, self._lasting)
        packed = packer.pack(function, split=True)
        if known := self._packed.get((step, packed)):
            if not packer.needs:
                return known
        elif not packer.needs and self._versions[step] < _VERSIONS:
            self._versions[step] += 1
            mark, parts = fingerprint_parts(function) if self._lasting else (b"", {})
            prepared = Function(
                step, packed, packer.blobs, mark, parts, packer.roots, packer.generators
            )
            return keep(self._packed, (step, packed), prepared)
        return self._carried(step)

    def _carried(self, step: str) -> Function:
        return self._packed.get((step, b"")) or keep(
            self._packed, (step, b""), Function(step, self._call, [], b"", {}, {}, [], carried=True)
        )

    def mark(self, function: Any) -> bytes:
        return fingerprint(function) if self._lasting else b""
