"""The picklers of a script's functions and arguments."""

import functools
import marshal
import pkgutil
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from pilotage.client.identity.code import random_function
from pilotage.client.identity.fingerprint import fingerprint
from pilotage.client.identity.imports import imports
from pilotage.client.identity.states import State, unseeded_generator
from pilotage.pickling import values
from pilotage.pickling.classes import set_id
from pilotage.rundir.blobs import BlobStore

Roots = dict[int, Any]
"""The functions, classes and modules in a pickle. Closures of one `def` share an id."""

_named: weakref.WeakSet[type] = weakref.WeakSet()
_CACHED = type(functools.cache(abs))


class Packer(values.Packer):
    """`lasting` is whether a later run of the script may read the job's result."""

    def __init__(self, store: BlobStore, lasting: bool) -> None:
        self.roots: Roots = {}
        super().__init__(store, functools.partial(_Pickler, self.roots, lasting))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, roots: Roots, lasting: bool, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._roots = roots
        self._lasting = lasting

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            local = _is_local(value)
            self._roots[id(value.__code__ if local else value)] = value
            return super().reducer_override(value if local else _unless_replacement(value))
        if issubclass(kind, type | ModuleType | _CACHED):
            self._roots[id(value)] = value
        elif issubclass(kind, values.Share | values.Dependency):
            self._roots.update(value._roots)
        if kind is CodeType:  # cloudpickle drops the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value, 2),)
        if kind is _CACHED and _is_local(value):  # It would be sent by its name alone.
            return values.cached, (value.__wrapped__, value.cache_parameters())
        # With copies of a library's generator, all jobs would draw alike.
        if name := random_function(value) or unseeded_generator(value):
            return pkgutil.resolve_name, (name,)
        if self._lasting and issubclass(kind, type) and value.__module__ == "__main__":
            _name(value)
        return super().reducer_override(value)


def _is_local(function: Any) -> bool:
    return function.__module__ == "__main__" or "<" in getattr(function, "__qualname__", "<")


def _unless_replacement(function: FunctionType) -> FunctionType:
    """A wrapper that the script put in a function's place has its name. A copy goes by value."""
    original = imports.originals.get(function.__module__)
    name = function.__qualname__
    first = original.states.get(name) if original else None
    if first is None or first == State(function) or function.__code__.co_qualname == name:
        return function
    parts = function.__code__, function.__globals__, None, function.__defaults__
    copy = functools.update_wrapper(FunctionType(*parts, function.__closure__), function)
    vars(copy).update(vars(function))
    copy.__kwdefaults__ = function.__kwdefaults__  # type: ignore[attr-defined]
    return copy  # type: ignore[return-value]


def _name(kind: type) -> None:
    """Make a result from an earlier run of the script an instance of this run's class.

    The class is pickled under its fingerprint as its id, which the next run knows too.
    """
    # A function may make many classes that look alike, and those must stay apart.
    if "<locals>" not in kind.__qualname__ and kind not in _named:
        set_id(kind, fingerprint(kind).hex()[:32])
        _named.add(kind)
