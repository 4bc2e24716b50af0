"""A module of the user's as it was imported, and which of its values have changed since."""

import ast
import contextlib
import dis
import enum
import functools
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from pilotage.client.identity.states import State
from pilotage.pickling.modules import Source

_CLASS_CACHES = {"_abc_impl", "_fields_"}


def settable(owner: ModuleType | type) -> Mapping[str, Any]:
    """The members that a script may set. Python keeps the other special names for itself."""
    if isinstance(owner, enum.EnumType):
        return {}
    return {
        name: value
        for name, value in list(vars(owner).items())
        if name not in _CLASS_CACHES and (not name.startswith("__") or type(value) is FunctionType)
    }


class Original:
    """`late` means that the script may have changed the module before it was recorded."""

    def __init__(self, module: ModuleType, namespace: dict[str, Any], source: Source) -> None:
        self.module = module
        self.namespace = namespace
        self.source = source
        self.late = False
        self.states: dict[str, State] = {}  # By name, such as "SCALE" or "Model.size".
        self._doubtful: set[str] = set()
        self._script: list[tuple[CodeType, int]] = []  # What had run when it was found late.

    def record_values(self) -> None:
        self.states = {name: State(value) for name, value in self._members(self.module, "")}

    def _members(self, owner: ModuleType | type, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in settable(owner).items():
            yield prefix + name, value
            if issubclass(type(value), type) and self.defines(value, prefix + name):
                yield from self._members(value, f"{prefix}{name}.")

    def defines(self, kind: type, name: str) -> bool:
        return (kind.__module__, kind.__qualname__) == (self.source.name, name)

    def has_changed(self, name: str, state: State) -> bool:
        first = self.states.get(name)
        if first and len(first.held) == 1 and type(first.held[0]).__name__ == "lazy_import":
            first = State(first.held[0].resolve())
        return first != state

    def is_doubtful(self, name: str, value: Any) -> bool:
        """Whether a job's own import may give another value, though the script's is as recorded."""
        if name in self._doubtful:
            return True
        if not self.late:
            return False
        if name in self._literals:
            written = self._literals[name]
            return type(written) is not type(value) or repr(written) != repr(value)
        return name.rpartition(".")[2] in self._named_early and not (
            callable(value) or isinstance(value, ModuleType)
        )

    def outlive(self, replaced: "Original") -> None:
        """Another module was reloaded, and this one keeps what it took from the old version."""
        self._doubtful.update(
            name
            for name, state in self.states.items()
            if replaced.states.get(name) == state != State(replaced.namespace.get(name))
        )

    @functools.cached_property
    def _literals(self) -> dict[str, Any]:
        """The values that the text spells out, of the names that it assigns only once."""
        tree = ast.parse(self.source.text)
        steps = dis.get_instructions(self.source.code) if self.source.code else ()
        stored = Counter(s.argval for s in steps if s.opname in ("STORE_NAME", "STORE_GLOBAL"))
        found = {}
        for node in tree.body:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    with contextlib.suppress(ValueError, TypeError):
                        if value and stored[name] == 1:
                            found[name] = ast.literal_eval(value)
        return found

    @functools.cached_property
    def _named_early(self) -> set[str]:
        """The names that the script had used by `import pilotage`, itself or through a function."""
        names = {
            step.argval
            for code, position in self._script
            for step in dis.get_instructions(code)
            if step.offset < position and step.opname in ("LOAD_NAME", "LOAD_ATTR", "STORE_ATTR")
        }
        called = [f for f in map(self.namespace.get, names) if isinstance(f, FunctionType)]
        return names.union(*(function.__code__.co_names for function in called))


def imported(
    module: ModuleType,
    name: str,
    path: str,
    text: bytes,
    code: CodeType,
    earlier: Sequence[Original],
) -> Original:
    """For a module whose code has just run."""
    source = Source(name, path, _folders(vars(module)), text, code)
    original = Original(module, vars(module), source)
    original.record_values()
    if any(_has_changed_data(other, code.co_names) for other in earlier):
        # Its values may be computed from that setting, which a job's import would not see.
        original._doubtful = {name for name, state in original.states.items() if not state.held}
    return original


def _has_changed_data(original: Original, names: Sequence[str]) -> bool:
    if original.source.name not in names and original.source.name.rpartition(".")[2] not in names:
        return False
    for name in original.states.keys() & names:
        state = State(original.namespace.get(name))
        if not state.held and original.has_changed(name, state):
            return True
    return False


def found_late(module: ModuleType, namespace: dict[str, Any]) -> Original | None:
    """For a module that was imported unseen. None if it has no source."""
    name, path, folders = namespace["__name__"], namespace.get("__file__"), _folders(namespace)
    if not isinstance(path, str):
        source = Source(name, "", folders, b"", None)
        return Original(module, namespace, source) if folders else None
    if not path.endswith(".py") or type(module).__name__ == "_LazyModule":
        return None
    try:
        loader = SourceFileLoader(name, path)
        source = Source(name, path, folders, loader.get_data(path), loader.get_code(name))
    except (OSError, SyntaxError, ValueError):
        return None
    original = Original(module, namespace, source)
    if _is_importing(namespace):
        _record_at_end_of_import(namespace["__spec__"], original)
        return original
    original.late = True
    original.record_values()
    scripts = (frame for frame in _frames() if frame.f_globals.get("__name__") == "__main__")
    original._script = [(frame.f_code, frame.f_lasti) for frame in scripts]
    return original


def is_loading_by_hand(namespace: dict[str, Any]) -> bool:
    """Whether a module's code is running now, and not under an `import`. Its values are to come."""
    running = any(f.f_globals is namespace and f.f_code.co_name == "<module>" for f in _frames())
    return running and not _is_importing(namespace)


def _is_importing(namespace: dict[str, Any]) -> bool:
    spec = namespace.get("__spec__")
    return type(spec) is ModuleSpec and getattr(spec, "_initializing", False)


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe()))


def _record_at_end_of_import(spec: ModuleSpec, original: Original) -> None:
    """For the module that imports Pilotage. Only a private flag tells when its import ends."""

    class Watched(ModuleSpec):
        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            if name == "_initializing":
                super().__setattr__("__class__", ModuleSpec)
                original.record_values()

    spec.__class__ = Watched


def _folders(namespace: dict[str, Any]) -> tuple[str, ...] | None:
    return tuple(namespace["__path__"]) if "__path__" in namespace else None
