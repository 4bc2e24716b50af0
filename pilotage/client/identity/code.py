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

from pilotage.client.identity.imports import is_users_file

_BY_CONSTANT = {"import_module", "__import__"}
_IMPORTERS = {
    *_BY_CONSTANT,
    "spec_from_file_location",
    "SourceFileLoader",
    "run_path",
    "run_module",
}


class Reading(NamedTuple):
    digest: bytes
    # Each use of a variable from outside, with the attributes then taken: ("np", "linalg", "inv").
    globals: tuple[tuple[str, ...], ...]
    cells: tuple[tuple[str, ...], ...]
    imports: tuple[str, ...]  # Imported names, which may be modules. Relative ones start with dots.
    computed_imports: frozenset[str] = frozenset()  # Through importlib: a name, or "" for any.
    names: frozenset[str] = frozenset()
    strings: frozenset[str] = frozenset()
    assigned: frozenset[str] = frozenset()  # Globals, and with a dot before them attributes.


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
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step in steps:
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
        digest(code),
        tuple(sorted(set(map(tuple, outer)).union(*(part.globals for part in inner)))),
        tuple(sorted(set(map(tuple, cells)).union(*(part.cells for part in inner)))),
        tuple(sorted(set(imports).union(*(part.imports for part in inner)))),
        frozenset(_computed_imports(steps)).union(*(part.computed_imports for part in inner)),
        frozenset(code.co_names).union(*(part.names for part in inner)),
        frozenset(_strings(code.co_consts)).union(*(part.strings for part in inner)),
        frozenset(_assigned(steps)).union(*(part.assigned for part in inner)),
    )


def _computed_imports(steps: list[dis.Instruction]) -> Iterator[str]:
    for at, step in enumerate(steps):
        if step.opcode in dis.hasname and "LOAD" in step.opname and step.argval in _IMPORTERS:
            name, then, *_ = *(s for s in steps[at + 1 : at + 5] if s.opname != "PUSH_NULL"), step
            constant = name.opname == "LOAD_CONST" and then.opname in ("PRECALL", "CALL")
            yield str(name.argval) if constant and step.argval in _BY_CONSTANT else ""


def _strings(constants: Iterable[Any]) -> Iterator[str]:
    for item in constants:
        if isinstance(item, tuple | frozenset):
            yield from _strings(item)
        elif isinstance(item, str):
            yield item


def _assigned(steps: list[dis.Instruction]) -> Iterator[str]:
    for at, step in enumerate(steps):
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            yield "." * (step.opname == "STORE_ATTR") + step.argval
        elif step.opname == "STORE_SUBSCR" or step.argval == "setdefault":
            holder = steps[at - (2 if step.opname == "STORE_SUBSCR" else 1)]
            if holder.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
                yield "." * (holder.opname == "LOAD_ATTR") + holder.argval


@functools.lru_cache(maxsize=4096)
def digest(code: CodeType) -> bytes:
    constants, steps = code.co_consts, code.co_code
    if "__firstlineno__" in code.co_names:  # Since Python 3.13 a class's body stores its line.
        constants = tuple(None if item == code.co_firstlineno else item for item in constants)
        if "LOAD_SMALL_INT" in dis.opmap and code.co_firstlineno < 256:  # Since Python 3.14.
            load = dis.opmap["LOAD_SMALL_INT"]
            steps = steps.replace(bytes([load, code.co_firstlineno]), bytes([load, 0]), 1)
    facts = (
        *(steps, code.co_exceptiontable, code.co_flags, code.co_name, code.co_names),
        *(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        *(code.co_varnames, code.co_freevars, code.co_cellvars, _constant(constants)),
    )
    return hashlib.sha256(marshal.dumps(facts, 2)).digest()


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return [digest(value)]
    if isinstance(value, frozenset):
        return {"set": sorted(marshal.dumps(_constant(item), 2) for item in value)}
    if isinstance(value, slice):
        return {"slice": (value.start, value.stop, value.step)}
    return tuple(map(_constant, value)) if isinstance(value, tuple) else value


def sources(names: Iterable[str], package: str | None) -> list[tuple[str, bytes]]:
    """A digest of each of the user's modules that importing these would run."""
    specs = reachable(names, package)
    return sorted((spec.name, read_file(spec.origin).digest) for spec in specs if spec.origin)


def reachable(names: Iterable[str], package: str | None) -> list[importlib.machinery.ModuleSpec]:
    """The user's modules that importing these would run. Imports nothing."""
    found: dict[str, importlib.machinery.ModuleSpec] = {}
    pending = [(name, package) for name in names if name]
    while pending:
        for spec in _find(*pending.pop()):
            if spec.name not in found and (not spec.origin or os.path.isfile(spec.origin)):
                found[spec.name] = spec
                if spec.origin:
                    pending += [(name, spec.parent) for name in read_file(spec.origin).imports]
    return list(found.values())


def finds_users(name: str) -> bool:
    return any(_find(name, None))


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
        if not any(map(is_users_file, places)):
            return
        yield spec
        if not rest or not folders:
            return
        try:
            spec = importlib.machinery.PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", folders)
        except KeyError:  # A namespace package whose parent has not been imported.
            return


def read_file(path: str) -> Reading:
    status = os.stat(path)
    return _read_file(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _read_file(path: str, *version: int) -> Reading:
    with open(path, "rb") as file:
        return read_text(file.read())


@functools.lru_cache(maxsize=256)
def read_text(content: bytes) -> Reading:
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(compile(content, "", "exec", dont_inherit=True))
    except (SyntaxError, ValueError):  # An extension module, perhaps.
        return Reading(hashlib.sha256(content).digest(), (), (), ())
