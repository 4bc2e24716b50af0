"""Finds the object that keeps a value from being pickled."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

_DEPTH = 20
_TRIES = 10_000


def culprit(named: dict[str, Any], check: Callable[[Any], object]) -> str:
    """A sentence that names it, or "". `check` raises for a value that cannot be pickled."""
    path, fault, seen = "", None, set()
    children = iter(named.items())
    for _ in range(_DEPTH):
        for _, (label, child) in zip(range(_TRIES), children):
            if id(child) not in seen and _fails(check, child):
                path, fault = label, child
                break
        else:
            break
        seen.add(id(fault))
        children = _children(path, fault)
    return f"The fault lies with {path}, of type {type(fault).__qualname__}." if path else ""


def _fails(check: Callable[[Any], object], value: Any) -> bool:
    try:
        check(value)
    except Exception:
        return True
    return False


def _children(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"{path}[{key!r:.40}]", item) for key, item in value.items())
    elif isinstance(value, (list, tuple)):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, types.FunctionType):
        yield from _variables(value)
    elif isinstance(value, functools.partial):
        yield from ((f"{path}.{n}", getattr(value, n)) for n in ("func", "args", "keywords"))
    elif isinstance(value, (types.MethodType, classmethod, staticmethod)):
        yield from [(f"{path}.__self__", getattr(value, "__self__", None)), (path, value.__func__)]
    elif not isinstance(value, types.ModuleType):
        owner = value.__qualname__ if isinstance(value, type) else path
        for name, member in getattr(value, "__dict__", {}).items():
            if not name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType):
                yield f"{owner}.{name}", member
        yield f"the class {type(value).__qualname__}", type(value)


def _variables(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    name, codes = function.__qualname__, [function.__code__]
    for code in codes:
        codes += [item for item in code.co_consts if isinstance(item, types.CodeType)]
        for used in code.co_names:
            if used in function.__globals__:
                yield f"{name}'s global {used}", function.__globals__[used]
    for used, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # An empty cell.
            yield f"{name}'s variable {used}", cell.cell_contents
    yield f"{name}'s defaults", function.__defaults__
    yield f"{name}'s defaults", function.__kwdefaults__
