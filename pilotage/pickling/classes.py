"""Loads classes that travel by value. Each job sees its own version, and the script keeps its."""

import functools
import pickle
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Optional


class _Members:
    """What one pickle says is in a class that travels by value."""

    def __init__(self, fill: Callable[[type, Any], object], state: Any) -> None:
        self._fill = fill
        self._state = state
        self._token = object()  # The state refers to its class, and would keep it alive.

    def put_in(self, kind: type) -> None:
        if _filled.get(kind) is not self._token:
            self._fill(kind, self._state)
            _filled[kind] = self._token


Classes = dict[type, _Members]

_filled: "weakref.WeakKeyDictionary[type, object]" = weakref.WeakKeyDictionary()
_hollow: set[str] = set()  # cloudpickle's ids of the classes that are made and not yet filled.


def restore(classes: Classes) -> None:
    """Make classes as they were in an earlier load. A process has only one of each."""
    for kind, members in classes.items():
        members.put_in(kind)


def loaded() -> list[type]:
    """Those that came by value, the newest first."""
    return list(_filled)[::-1]


class Unpickler(pickle.Unpickler):
    """cloudpickle would overwrite a known class, giving its methods a stale copy of the globals."""

    def __init__(self, file: Any, classes: Optional[Classes], buffers: Iterable[Any] = ()) -> None:
        super().__init__(file, buffers=buffers)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module == "cloudpickle.cloudpickle":
            if name == "_class_setstate":
                return functools.partial(_fill_class, found, self._classes)
            if name in ("_make_skeleton_class", "_make_skeleton_enum"):
                return functools.partial(_make_class, found)
        return found


def _make_class(make: Any, *arguments: Any) -> Any:
    if (name := arguments[-2]) not in make.__globals__["_DYNAMIC_CLASS_TRACKER_BY_ID"]:
        _hollow.add(name)
    return make(*arguments)


def _fill_class(fill: Any, classes: Optional[Classes], kind: type, state: Any) -> None:
    name = fill.__globals__["_DYNAMIC_CLASS_TRACKER_BY_CLASS"].get(kind)
    members = _Members(fill, state)
    if classes is not None:
        classes[kind] = members
    if classes is not None or name in _hollow:
        members.put_in(kind)
        _hollow.discard(name)
