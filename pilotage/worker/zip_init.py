"""Stands in for `pilotage/__init__.py` in the worker's zip, on a node with nothing installed."""

import os
import sys
from typing import Any

from pilotage.base.errors import *  # noqa: F403
from pilotage.worker.current import context, report  # noqa: F401

_SUBMITTER_ONLY = ("Executor", "Future", "open")


class _Path(list[str]):
    """The zip's modules, and behind them those of a full Pilotage that a job can see."""

    def __iter__(self) -> Any:
        yield self[0]
        for entry in sys.path:
            folder = os.path.join(entry, "pilotage")
            if os.path.isdir(os.path.join(folder, "client")):
                yield folder


class _Absent:
    """Lets a module that names the submitter's classes at its top be imported."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise ImportError(
            f"pilotage.{type(self).__name__} needs Pilotage, which is not installed on this node. "
            'If a module uses it at its top, move that under `if __name__ == "__main__":`.'
        )

    def __class_getitem__(cls, _: Any) -> type:
        return cls


def __getattr__(name: str) -> Any:
    full = [] if name.startswith("_") else [*globals()["__path__"]][1:]
    if full and sys.version_info >= (3, 11):
        with open(os.path.join(full[0], "__init__.py"), "rb") as file:
            exec(compile(file.read(), file.name, "exec"), globals())
        if name in globals() or globals()["__getattr__"] is not _stand_in:
            return getattr(sys.modules[__name__], name)
    if name in _SUBMITTER_ONLY:
        return type(name, (_Absent,), {})
    raise AttributeError(f"module 'pilotage' has no attribute {name!r}")


_stand_in = __getattr__
if __name__ == "pilotage":
    globals()["__path__"] = _Path(globals()["__path__"])
