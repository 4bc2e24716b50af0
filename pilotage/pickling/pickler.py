"""cloudpickle's pickler, taught the parts of the standard library that it cannot pickle."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from pilotage.pickling import classes, exceptions

CACHED = type(functools.cache(abs))

_DISPATCHER = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]
_LATE_ANNOTATIONS = sys.version_info >= (3, 14)
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # Since Python 3.15.


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind is types.FunctionType:
            return self._function(value)
        if kind is CACHED and is_local(value):  # It would be sent by its name alone.
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:  # Before Python 3.12 it holds a lock.
            return kind, (value.func,), {"attrname": value.attrname}
        if kind is functools.singledispatchmethod:
            return kind, (value.func,), {"dispatcher": value.dispatcher}
        if kind is functools.partialmethod:  # Since Python 3.14 its `__new__` needs the function.
            return functools.partial(kind, **value.keywords), (value.func, *value.args)
        if kind is _LAZY_IMPORT:
            return _same, (value.resolve(),)
        if issubclass(kind, BaseException):
            return exceptions.reduce(value)
        if _LATE_ANNOTATIONS and (kind.__module__, kind.__name__) == (
            "annotationlib",
            "ForwardRef",
        ):
            # Without the globals in which it would be looked up, which may be a whole script's.
            return functools.partial(kind, is_class=True), (value.__forward_arg__,)
        reduced = super().reducer_override(value)
        if _LATE_ANNOTATIONS and issubclass(kind, type) and getattr(value, "__annotate__", None):
            return classes.with_annotations(reduced, lambda: annotations_of(value))
        return reduced

    def _function(self, function: types.FunctionType) -> Any:
        if function.__code__ is _DISPATCHER and is_local(function):
            registry = dict(vars(function)["registry"])
            return (
                functools.singledispatch,
                (registry.pop(object),),
                registry,
                None,
                None,
                _register,
            )
        if _LATE_ANNOTATIONS and is_local(function) and getattr(function, "__annotate__", None):
            function = copy_of(function)
        return super().reducer_override(function)


def is_local(function: Any) -> bool:
    """Whether a job could not import it."""
    return function.__module__ == "__main__" or "<" in getattr(function, "__qualname__", "<")


def resolved(value: Any) -> Any:
    """What a global stands for, if it is a `lazy import` that has not been used yet."""
    return value.resolve() if type(value) is _LAZY_IMPORT else value


def copy_of(function: types.FunctionType) -> types.FunctionType:
    """A copy is always pickled by value, since its name leads to the original."""
    parts = function.__code__, function.__globals__, function.__name__, function.__defaults__
    copy = types.FunctionType(*parts, function.__closure__)
    for name in ("__module__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = annotations_of(function)
    return copy


def annotations_of(owner: Any) -> dict[str, Any]:
    """Since Python 3.14 they are evaluated late, and may name what was never imported."""
    if not _LATE_ANNOTATIONS:
        return dict(owner.__annotations__)
    library = __import__("annotationlib")
    try:
        return dict(library.get_annotations(owner, format=library.Format.FORWARDREF))
    except Exception:
        return dict(library.get_annotations(owner, format=library.Format.STRING))


# Stored pickles name the functions below, so their names and arguments are part of the format.


def _same(value: Any) -> Any:
    return value


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _register(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
