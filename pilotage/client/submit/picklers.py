"""The picklers of a script's functions and arguments."""

import functools
import marshal
import pkgutil
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pilotage.client.identity.code import random_function
from pilotage.client.identity.fingerprint import fingerprint
from pilotage.client.identity.imports import imports
from pilotage.client.identity.states import State, unseeded_generator
from pilotage.pickling import values
from pilotage.pickling.classes import set_id
from pilotage.pickling.pickler import CACHED, Pickler, copy_of, is_local
from pilotage.rundir.blobs import BlobStore

Roots = dict[int, Any]
"""The functions, classes and modules in a pickle. Closures of one `def` share an id."""

_named: weakref.WeakSet[type] = weakref.WeakSet()
_GENERATORS = {
    ("Random", "random"),
    ("Generator", "numpy"),
    ("RandomState", "numpy"),
    ("Generator", "torch"),
}


class Packer(values.Packer):
    """`lasting` is whether a later run of the script may read the job's result."""

    def __init__(self, store: BlobStore, lasting: bool) -> None:
        self.roots: Roots = {}
        self.generators: list[Any] = []  # The random generators that were copied.
        super().__init__(store, functools.partial(_Pickler, self.roots, self.generators, lasting))


class _Pickler(Pickler):
    def __init__(
        self, roots: Roots, generators: list[Any], lasting: bool, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._roots = roots
        self._generators = generators
        self._lasting = lasting

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            self._roots[id(value.__code__ if is_local(value) else value)] = value
            return super().reducer_override(copy_of(value) if _is_replacement(value) else value)
        if issubclass(kind, type | ModuleType | CACHED):
            self._roots[id(value)] = value
        elif issubclass(kind, values.Share | values.Dependency):
            self._roots.update(value._roots)
        if kind is CodeType:  # cloudpickle drops the file's name, which tracebacks need.
            return marshal.loads, (_marshalled(value, value.co_filename),)
        # With copies of a library's generator, all jobs would draw alike.
        if name := random_function(value) or unseeded_generator(value):
            return pkgutil.resolve_name, (name,)
        if (kind.__name__, str(kind.__module__).partition(".")[0]) in _GENERATORS:
            self._generators.append(value)
        if self._lasting and issubclass(kind, type) and value.__module__ == "__main__":
            _name(value)
        return super().reducer_override(value)


@functools.lru_cache(maxsize=4096)
def _marshalled(code: CodeType, file: str) -> bytes:
    """Kept, since marshal's bytes vary with reference counts, and equal pickles share a spec."""
    return marshal.dumps(code)


def _is_replacement(function: FunctionType) -> bool:
    """Whether it is a wrapper that the script put in a function's place, and so has its name."""
    name, original = function.__qualname__, imports.originals.get(function.__module__)
    first = original.states.get(name) if original else None
    return not (first is None or first == State(function) or function.__code__.co_qualname == name)


def _name(kind: type) -> None:
    """Make a result from an earlier run of the script an instance of this run's class.

    The class is pickled under its fingerprint as its id, which the next run knows too.
    """
    # A function may make many classes that look alike, and those must stay apart.
    if "<locals>" not in kind.__qualname__ and kind not in _named:
        set_id(kind, fingerprint(kind).hex()[:32])
        _named.add(kind)
