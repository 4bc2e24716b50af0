"""Finds what a call's code takes from the user's modules, and notices when any of that changes."""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from pilotage.client.identity import code
from pilotage.client.identity.fingerprint import BY_NAME, closure_of
from pilotage.client.identity.imports import imports, is_users
from pilotage.client.identity.large import LargeValues, is_large
from pilotage.client.identity.originals import Original, settable
from pilotage.client.identity.states import State
from pilotage.pickling.pickler import CACHED, resolved

ABSENT = object()

_FEW_FILES = 16
_CALLABLE = (FunctionType, classmethod, staticmethod, CACHED)
# Where descriptors and decorators keep a function.
_WRAPPED = ("__wrapped__", "__func__", "fget", "fset", "fdel", "func")


class Value(NamedTuple):
    """A member of one of the user's modules, or of a class in one."""

    original: Original
    owner: ModuleType | type
    name: str  # Within its module: "SCALE" or "Model.size".
    value: Any
    state: State

    @property
    def attribute(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def label(self) -> str:
        return f"{self.original.source.name}.{self.name}"


class Uses:
    """All that can be reached from the functions, classes and modules in a call's pickle."""

    def __init__(self, roots: Iterable[Any], large: LargeValues) -> None:
        self._large_values = large
        self.values: dict[str, Value] = {}
        self.functions: list[tuple[Original, FunctionType, CodeType]] = []
        self.whole: dict[str, Original] = {}  # Modules of which any part may be used.
        self.imported: dict[str, ModuleSpec] = {}  # Those that the job itself would import.
        self.imports_any = False  # It imports a module whose name it computes.
        self.names: set[str] = set()  # The variables and attributes that the code names.
        self.strings: set[str] = set()
        self.assigned: set[str] = set()
        self._looks_up = False  # A function that imports also finds attributes by computed names.
        self._seen: dict[int, Any] = {}
        self._named: set[int] = set()  # The modules that the code names.
        self._bindings: list[tuple[Mapping[str, Any], str, Any]] = []
        self._sizes: list[tuple[Mapping[str, Any], int]] = []
        self._files: list[tuple[str, object]] = []
        roots = list(roots)
        self._pending = [root for root in roots if not isinstance(root, ModuleType)]
        self._walk()
        self._pending = [root for root in roots if id(root) not in self._named]
        self._walk()
        # The modules of which the call holds objects, and which must be as the script has them.
        self.referred = {original.source.name for original, _, _ in self.functions}
        self.referred |= {each.original.source.name for each in self.values.values()}
        self._walk_imported()
        mutable = [each for each in self.values.values() if each.state.mutable]
        self._small = [each.value for each in mutable if not is_large(each.state)]
        self._small_state = State(self._small)
        self._large = [each for each in mutable if is_large(each.state)]

    def writes(self, value: Value) -> bool:
        """Whether the code itself assigns to the value, as it would to a cache."""
        return ("." * ("." in value.name) + value.attribute) in self.assigned

    def watch_files(self, versions: Iterable[tuple[str, object]]) -> None:
        self._files += versions

    @property
    def can_change(self) -> bool:
        return bool(self._bindings or self._sizes or self._files or self.functions)

    @property
    def has_many_files(self) -> bool:
        """Then `quick_checks_pass` leaves them out."""
        return len(self._files) > _FEW_FILES

    def quick_checks_pass(self) -> bool:
        for namespace, name, value in self._bindings:
            if namespace.get(name, ABSENT) is not value:
                return False
        for _, function, body in self.functions:
            if function.__code__ is not body:
                return False
        if self._sizes and any(len(namespace) != size for namespace, size in self._sizes):
            return False
        if self._small and State(self._small) != self._small_state:
            return False
        if self._large:
            self._large_values.before_call()
            state_of = self._large_values.state_of
            if any(state_of(each.label, each.value) != each.state for each in self._large):
                return False
        return not 0 < len(self._files) <= _FEW_FILES or self.files_are_unchanged()

    def files_are_unchanged(self) -> bool:
        return all(file_version(path) == version for path, version in self._files)

    def _walk(self) -> None:
        while self._pending:
            if id(value := self._pending.pop()) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)

    def _walk_imported(self) -> None:
        """A function's own import is a local variable, so any name in the code may be a member."""
        count = -1
        while count != (count := len(self._seen)):
            for name, original in list(imports.originals.items()):
                if self.imports_any or name in self.imported:
                    if self._looks_up:
                        self._members(original)
                    for member in self.names & original.namespace.keys():
                        self._follow(original.namespace, (member,), bare=False)
            self._walk()

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._function(value)
        elif issubclass(kind, type):
            self._class(value)
        elif issubclass(kind, ModuleType):
            self._module(vars(value))
        else:
            self._pending.append(kind)
            if hasattr(kind, "__get__") and hasattr(value, "__dict__"):
                self._pending += State(vars(value)).held
            for name in _WRAPPED if hasattr(kind, "__get__") or callable(value) else ():
                with contextlib.suppress(Exception):
                    # Some objects make up any attribute, and would be followed for ever.
                    if isinstance(inner := getattr(value, name), _CALLABLE):
                        self._pending.append(inner)

    def _function(self, function: FunctionType) -> None:
        namespace, cells = function.__globals__, closure_of(function)
        if not is_users(namespace):
            # A library's decorator holds the user's function in its closure.
            if function.__module__ != namespace.get("__name__"):
                self._pending += State([*cells.values(), vars(function)]).held
            return
        reading = code.read(function.__code__)
        self._read(reading, namespace.get("__package__"))
        if original := imports.of(namespace):
            self.functions.append((original, function, function.__code__))
        for chain in reading.globals:
            self._follow(namespace, chain)
            if chain[0] in BY_NAME:
                self._module(namespace)
        for chain in reading.cells:
            self._follow(cells, chain)
        held = [function.__defaults__, function.__kwdefaults__, vars(function)]
        self._pending += State(held).held

    def _read(self, reading: code.Reading, package: str | None) -> None:
        self.names |= reading.names
        self.strings |= reading.strings
        self.assigned |= reading.assigned
        self.imports_any |= "" in reading.computed_imports
        if reading.imports or reading.computed_imports:
            self._looks_up |= not reading.names.isdisjoint(("getattr", "vars"))
        for spec in code.reachable([*reading.imports, *reading.computed_imports], package):
            if spec.name not in self.imported:
                self.imported[spec.name] = spec
                if spec.origin and spec.name not in imports.originals:
                    self._read(code.read_file(spec.origin), spec.parent)

    def _class(self, kind: type) -> None:
        module = sys.modules.get(kind.__module__)
        if module is not None and not is_users(vars(module)):
            return
        self._pending += [type(kind), *kind.__bases__]
        original = imports.of(vars(module)) if module else None
        if original and original.states.get(kind.__qualname__) == State(kind):
            self._sizes.append((vars(kind), len(vars(kind))))
            for name in settable(kind):
                self._watch(original, kind, f"{kind.__qualname__}.{name}")
        self._pending += [member for member in vars(kind).values() if hasattr(member, "__get__")]

    def _module(self, namespace: dict[str, Any]) -> None:
        if (original := imports.of(namespace)) and original.source.name not in self.whole:
            self.whole[original.source.name] = original
            self._members(original)

    def _members(self, original: Original) -> None:
        self._sizes.append((original.namespace, len(original.namespace)))
        for name in settable(original.module):
            self._follow(original.namespace, (name,), bare=False)

    def _follow(self, namespace: dict[str, Any], chain: tuple[str, ...], bare: bool = True) -> None:
        """Follow `module.name`. With `bare`, a chain that ends in a module uses all of it."""
        for name in chain:
            value = resolved(namespace.get(name, ABSENT))
            if (original := imports.of(namespace)) and not name.startswith("__"):
                self._watch(original, original.module, name)
            elif value is not ABSENT and not isinstance(value, ModuleType):
                self._take(value, State(value))
            if not isinstance(value, ModuleType):
                return
            self._named.add(id(value))
            if not imports.of(namespace := vars(value)):
                return
        if bare:
            self._module(namespace)

    def _watch(self, original: Original, owner: ModuleType | type, name: str) -> None:
        attribute = name.rpartition(".")[2]
        value = vars(owner).get(attribute, ABSENT)
        if (label := f"{original.source.name}.{name}") in self.values:
            return
        self._bindings.append((vars(owner), attribute, value))
        value = resolved(value)
        state = self._large_values.state_of(label, value)
        self.values[label] = each = Value(original, owner, name, value, state)
        if not isinstance(value, ModuleType):
            self._take(value, each.state)

    def _take(self, value: Any, state: State) -> None:
        self._pending += state.held
        items = value if type(value) in (list, tuple, dict) and len(value) < 100 else [value]
        self.strings.update(item for item in items if type(item) is str and len(item) < 200)


def file_version(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
