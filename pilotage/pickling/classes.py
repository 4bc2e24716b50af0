"""Classes that travel by value. This is the only file that uses cloudpickle's private names.

cloudpickle gives such a class an id, and a process has one class for each id. Loading a pickle
fills that class with the members in the pickle. A job must get the members that it was submitted
with, while the script's own class must not be changed by a result.
"""

import functools
import pickle
import weakref
from collections.abc import Callable
from typing import Any, Optional

from pilotage.pickling.released import MOVED


class _Members:
    """The members that one pickle gives to a class."""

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
_unfilled: set[str] = set()  # The ids of the classes that are made and have no members yet.


def restore(classes: Classes) -> None:
    """Give each class the members that it had in an earlier load."""
    for kind, members in classes.items():
        members.put_in(kind)


def loaded() -> list[type]:
    """The classes that came by value, the newest first."""
    return list(_filled)[::-1]


def set_id(kind: type, name: str) -> None:
    """Have the class pickled under this id, in place of a random one."""
    from cloudpickle import cloudpickle

    cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS[kind] = name
    cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID[name] = kind


def with_annotations(reduced: Any, annotations: Callable[[], dict[str, Any]]) -> Any:
    """Add what cloudpickle leaves out of a class since Python 3.14, if it sends the class."""
    if reduced is not NotImplemented and len(reduced) > 2:
        members, _ = reduced[2]
        members.pop("__annotations_cache__", None)
        members["__annotations__"] = annotations()
    return reduced


class Unpickler(pickle.Unpickler):
    """Leaves a known class as it is, unless `classes` is set to collect what is loaded."""

    classes: Optional[Classes] = None

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(MOVED.get(module, module), name)
        if module == "cloudpickle.cloudpickle":
            if name == "_class_setstate":
                return functools.partial(_fill_class, found, self.classes)
            if name in ("_make_skeleton_class", "_make_skeleton_enum"):
                return functools.partial(_make_class, found)
        return found


def _make_class(make: Any, *arguments: Any) -> Any:
    if (name := arguments[-2]) not in make.__globals__["_DYNAMIC_CLASS_TRACKER_BY_ID"]:
        _unfilled.add(name)
    return make(*arguments)


def _fill_class(fill: Any, classes: Optional[Classes], kind: type, state: Any) -> None:
    name = fill.__globals__["_DYNAMIC_CLASS_TRACKER_BY_CLASS"].get(kind)
    members = _Members(fill, state)
    if classes is not None:
        classes[kind] = members
    if classes is not None or name in _unfilled:
        members.put_in(kind)
        _unfilled.discard(name)
