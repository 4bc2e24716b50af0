"""A digest of what a value means, equal in every process that builds it.

A pickle will not do: it differs with the hash seed, line numbers and the identity of strings, and
it says nothing about the code of a function that it names.
"""

import enum
import hashlib
import itertools
import marshal
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from pilotage.client.identity import code
from pilotage.client.identity.imports import is_users
from pilotage.client.identity.states import unseeded_generator
from pilotage.inspection.failures import NOTE
from pilotage.pickling.pickler import annotations_of, resolved
from pilotage.pickling.released import RELEASED_NAME
from pilotage.pickling.values import ATOMS, INLINE

# The other special names in a class are bookkeeping, and some hold addresses or line numbers.
_CLASS_DATA = {"__annotations__", "__slots__", "__dataclass_fields__", "__pydantic_fields__"}
_CLASS_CACHES = {"_abc_impl", "_value2member_map_", "_unhashable_values_", "_hashable_values_"}
BY_NAME = {"globals", "eval", "exec"}  # With these, a function may reach all of its module.
_ABSENT = "<absent>"
_PARTS = 100


class Marked:
    """An object that knows its own fingerprint."""

    _mark: bytes


def fingerprint(value: Any, known: Iterable[tuple[Any, bytes]] = ()) -> bytes:
    """`known` gives objects whose fingerprints were taken before, so they are not read again."""
    return _Walk(known).visit(value)


def fingerprint_without_code(value: Any) -> bytes:
    """The user's functions, classes and modules count only by their names and closures."""
    return _NamesOnly(()).visit(value)


def fingerprint_parts(function: Any) -> tuple[bytes, dict[str, str]]:
    """The fingerprint, and a short one of each function, class and variable that it covers."""
    walk = _Walk(())
    walk.parts = {}
    return walk.visit(function), _short(walk.parts.items())


def fingerprint_call(
    args: tuple[Any, ...], kwargs: dict[str, Any], known: Iterable[tuple[Any, bytes]]
) -> tuple[bytes, dict[str, str]]:
    """The fingerprint of the arguments, and a short one of each."""
    walk = _Walk(known)
    mark, given = walk.visit((args, kwargs)), (*enumerate(args, 1), *kwargs.items())
    return mark, _short((f"argument {name}", walk.visit(value)) for name, value in given)


def _short(parts: Iterable[tuple[str, bytes]]) -> dict[str, str]:
    return {label: mark[:4].hex() for label, mark in itertools.islice(parts, _PARTS)}


def _hash(*facts: Any) -> bytes:
    # Later versions of marshal's format depend on which objects are shared.
    return hashlib.sha256(marshal.dumps(facts, 2)).digest()


class _Walk:
    def __init__(self, known: Iterable[tuple[Any, bytes]]) -> None:
        # Holding each object keeps its id from being reused.
        self._seen = {id(value): (value, mark) for value, mark in known}
        self._depth = 0
        self.parts: dict[str, bytes] | None = None

    def visit(self, value: Any) -> bytes:
        kind = type(value)
        if seen := self._seen.get(id(value)):
            return seen[1]
        if kind in ATOMS:
            if kind is bytes and len(value) > INLINE:
                return _hash("bytes", hashlib.sha256(value).digest())
            return _hash("atom", value)
        self._seen[id(value)] = value, _hash("cycle", self._depth)
        self._depth += 1
        if kind is tuple or kind is list:
            mark = _hash(kind.__name__, self._each(value))
        elif kind is dict:  # In order, since a function can see the order.
            mark = _hash("dict", self._each(value), self._each(value.values()))
        else:
            mark = _hash(*self._describe(value))
        self._depth -= 1
        self._seen[id(value)] = value, mark
        return mark

    def _each(self, items: Iterable[Any]) -> Any:
        items = list(items)
        if bytes not in (kinds := set(map(type, items))) and kinds <= ATOMS:
            return items
        return tuple(map(self.visit, items))

    def _describe(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, Marked):
            return "marked", value._mark
        if isinstance(value, set | frozenset):
            state = [type(value), getattr(value, "__dict__", None)]
            return "set", sorted(map(self.visit, value)), self._each(state)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, enum.Enum):  # It reduces to its name alone.
            return "member", self._each([type(value), value.name, value.value])
        if isinstance(value, ModuleType):
            own = [value.__name__] if is_users(vars(value)) else []
            return "module", value.__name__, code.sources(own, None)
        if isinstance(value, CodeType):
            return "code", code.read(value).digest
        if type(value) in (bytearray, pickle.PickleBuffer):
            return "buffer", hashlib.sha256(pickle.PickleBuffer(value).raw()).digest()
        if name := code.random_function(value) or unseeded_generator(value):
            return "library", name
        return self._object(value)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        namespace = function.__globals__
        name = _name_of(function)
        cells = closure_of(function)
        if not is_users(namespace):
            # A library's decorator holds the user's function in its closure.
            held = [function.__defaults__, *cells.values()] if cells else []
            return "library", name, self._each(held)
        reading = code.read(function.__code__)
        used = [_follow(namespace, chain) for chain in reading.globals]
        used += [_follow(cells, chain) for chain in reading.cells if chain[0] in cells]
        used += [function.__defaults__, function.__kwdefaults__, vars(function)]
        modules = list(reading.imports)
        if name[0] != "__main__" and any(chain[0] in BY_NAME for chain in reading.globals):
            modules.append(name[0])
        imported = code.sources(modules, namespace.get("__package__"))
        marks = self._each(used)
        if self.parts is not None:
            defaults = self._each([function.__defaults__, function.__kwdefaults__])
            self.parts[f"the code of {name[1]}"] = _hash(reading.digest, defaults)
            self.parts |= {f"the module {module}": digest for module, digest in imported}
            chains = [*reading.globals, *(chain for chain in reading.cells if chain[0] in cells)]
            for chain, value in zip(chains, used, strict=False):
                if value is not _ABSENT and type(value) is not FunctionType:
                    depth = len(chain) if isinstance(namespace.get(chain[0]), ModuleType) else 1
                    what = "class" if isinstance(value, type) else "value of"
                    if not isinstance(value, ModuleType) or is_users(vars(value)):
                        self.parts[f"the {what} {'.'.join(chain[:depth])}"] = self.visit(value)
        return "function", name, reading.digest, imported, marks

    def _class(self, kind: type) -> tuple[Any, ...]:
        name = _name_of(kind)
        module = sys.modules.get(kind.__module__)
        # `make_dataclass` and `type` may credit a class to the module that did the making.
        made = kind.__module__ in ("types", "abc") and not hasattr(module, kind.__name__)
        if module is not None and not made and not is_users(vars(module)):
            return "library", name
        members = {
            key: member
            for key, member in sorted(vars(kind).items())
            if key not in _CLASS_CACHES
            and (
                not key.startswith("__")
                or key in _CLASS_DATA
                or isinstance(member, FunctionType | classmethod | staticmethod | property)
            )
        }
        if members.pop("__annotate_func__", None):  # Since Python 3.14. It sees the class's line.
            members["__annotations__"] = annotations_of(kind)
        return "class", name, self._each([type(kind), kind.__bases__, members])

    def _object(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if kind.__name__ == "cached_property":  # It holds a lock, and so cannot be reduced.
            return "cached", self.visit(getattr(value, "func", None))
        if kind.__name__ == "ForwardRef" and kind.__module__ == "annotationlib":
            return "forward", value.__forward_arg__  # It also holds all of its module's globals.
        try:
            reducer = cloudpickle.Pickler.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        except RecursionError:
            raise
        except Exception:
            # A lock or a connection in a module's globals. The job's import makes its own.
            return "opaque", self.visit(kind)
        if isinstance(reduced, str):
            wrapped = getattr(value, "__wrapped__", None)
            return "named", reduced, self._each([kind, wrapped])
        parts = [
            list(part) if at in (3, 4) and isinstance(part, Iterator) else part
            for at, part in enumerate(reduced)
        ]
        if isinstance(value, BaseException) and parts[2:] and type(parts[2]) is dict:
            parts[2:3] = _without_our_note(parts[2])
        return "object", self._each(parts)


def _without_our_note(state: dict[str, Any]) -> list[dict[str, Any]]:
    """An exception is the same argument whichever job and node raised it."""
    notes = [note for note in state.get("__notes__", ()) if not str(note).startswith(NOTE)]
    state = {**state, "__notes__": notes}
    if not notes:
        del state["__notes__"]
    return [state] if state else []


class _NamesOnly(_Walk):
    def _describe(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, FunctionType):
            return "function", _name_of(value), self._each(closure_of(value).values())
        if isinstance(value, type):
            return "class", _name_of(value)
        return (
            ("module", value.__name__)
            if isinstance(value, ModuleType)
            else super()._describe(value)
        )


def _name_of(value: FunctionType | type) -> tuple[str, str]:
    module = str(value.__module__)
    return RELEASED_NAME.get(module, module), value.__qualname__


def closure_of(function: FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            cells[name] = cell.cell_contents
        except ValueError:
            cells[name] = _ABSENT
    return cells


def _follow(namespace: dict[str, Any], chain: tuple[str, ...]) -> Any:
    """The value of `module.name`, so that the rest of a user's module is no part of the key."""
    if chain[0] == "__file__":
        return _ABSENT  # The same script may be reached by many paths.
    value = resolved(namespace.get(chain[0], _ABSENT))
    for name in chain[1:]:
        if not (isinstance(value, ModuleType) and is_users(vars(value))):
            break
        value = resolved(vars(value).get(name, value))
    return value
