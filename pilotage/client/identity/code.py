"""Reads Python code: a digest that ignores line numbers, and the names that it uses."""

import dis
import functools
import hashlib
import importlib.machinery
import importlib.util
import marshal
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, CodeType, MethodType
from typing import Any, NamedTuple

_STANDARD = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


class Reading(NamedTuple):
    digest: bytes
    # Each use of a variable from outside, with the attributes then taken: ("np", "linalg", "inv").
    globals: tuple[tuple[str, ...], ...]
    cells: tuple[tuple[str, ...], ...]
    imports: tuple[str, ...]  # Imported names, which may be modules. Relative ones start with dots.


def is_users(namespace: dict[str, Any]) -> bool:
    """Whether a module, given by its globals, is the user's own and not an installed library."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if name == "__main__":
        return True
    if isinstance(file, str):
        return _is_users_file(file)
    if "__path__" in namespace:
        return any(map(_is_users_file, namespace["__path__"]))
    return name not in sys.stdlib_module_names and namespace.get("__spec__") is None


def _is_users_file(path: str) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
    return not installed and not path.startswith((_STANDARD, _OURS))


def random_function(value: Any) -> str | None:
    """The name of a function such as `random.gauss`, which is a method of a hidden generator."""
    if type(value) is MethodType or type(value) is BuiltinMethodType:
        for module in ("random", "numpy.random"):
            name = getattr(value, "__name__", "")
            if getattr(sys.modules.get(module), name, None) is value:
                return f"{module}:{name}"
    return None


@functools.lru_cache(maxsize=4096)
def read(code: CodeType) -> Reading:
    inner = [read(item) for item in code.co_consts if isinstance(item, CodeType)]
    outer: list[list[str]] = []
    cells: list[list[str]] = []
    imports: list[str] = []
    chain: list[str] = []
    recent: list[Any] = [0, None]
    for step in dis.get_instructions(code):
        if step.opname == "EXTENDED_ARG":
            continue
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(step.argval)
            continue
        chain = [step.argval]
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            outer.append(chain)
        elif step.opname in ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"):
            cells.append(chain)
        elif step.opname == "IMPORT_NAME":
            level, names = recent
            module = "." * level + step.argval
            dot = "." if step.argval else ""
            imports += [module, *(f"{module}{dot}{name}" for name in names or ())]
        recent = [recent[1], step.argval]
    return Reading(
        _digest(code),
        tuple(sorted(set(map(tuple, outer)).union(*(part.globals for part in inner)))),
        tuple(sorted(set(map(tuple, cells)).union(*(part.cells for part in inner)))),
        tuple(sorted(set(imports).union(*(part.imports for part in inner)))),
    )


def _digest(code: CodeType) -> bytes:
    constants = code.co_consts
    if "__firstlineno__" in code.co_names:  # Since Python 3.13 a class's body stores its line.
        constants = tuple(None if item == code.co_firstlineno else item for item in constants)
    facts = (
        *(code.co_code, code.co_exceptiontable, code.co_flags, code.co_name, code.co_names),
        *(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        *(code.co_varnames, code.co_freevars, code.co_cellvars, _constant(constants)),
    )
    return hashlib.sha256(marshal.dumps(facts, 2)).digest()


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return [read(value).digest]
    if isinstance(value, frozenset):
        return {"set": sorted(marshal.dumps(_constant(item), 2) for item in value)}
    if isinstance(value, slice):
        return {"slice": (value.start, value.stop, value.step)}
    return tuple(map(_constant, value)) if isinstance(value, tuple) else value


def sources(names: Iterable[str], package: str | None) -> list[tuple[str, bytes]]:
    """A digest of each of the user's modules that importing these would run. Imports nothing."""
    found: dict[str, bytes] = {}
    pending = [(name, package) for name in names]
    while pending:
        for spec in _find(*pending.pop()):
            if spec.name not in found and spec.origin and os.path.isfile(spec.origin):
                status = os.stat(spec.origin)
                reading = _read_file(spec.origin, status.st_size, status.st_mtime_ns)
                found[spec.name] = reading.digest
                pending += [(name, spec.parent) for name in reading.imports]
    return sorted(found.items())


def _find(name: str, package: str | None) -> Iterator[importlib.machinery.ModuleSpec]:
    """The user's modules along a dotted name."""
    try:
        first, *rest = importlib.util.resolve_name(name, package).split(".")
        spec = importlib.util.find_spec(first)
    except (ImportError, ValueError):
        return
    while spec is not None:
        folders = list(spec.submodule_search_locations or ())
        places = [spec.origin or ""] if spec.has_location else folders
        if not any(map(_is_users_file, places)):
            return
        yield spec
        if not rest or not folders:
            return
        try:
            spec = importlib.machinery.PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", folders)
        except KeyError:  # A namespace package whose parent has not been imported.
            return


@functools.lru_cache(maxsize=4096)
def _read_file(path: str, size: int, time: int) -> Reading:
    with open(path, "rb") as file:
        content = file.read()
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(compile(content, path, "exec", dont_inherit=True))
    except (SyntaxError, ValueError):  # An extension module, perhaps.
        return Reading(hashlib.sha256(content).digest(), (), (), ())
