"""Stands in for the user's script as `__main__`, for jobs that pickle its names themselves."""

import itertools
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any, Optional

from pilotage.pickling import classes


def stand_in() -> types.ModuleType:
    """Returns the real `__main__`, which the caller must keep."""
    real = sys.modules["__main__"]
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    vars(main)["__getattr__"] = _from_script
    sys.meta_path.insert(0, _SpawnImportHook())
    return real


def _from_script(name: str) -> Any:
    """Lets `pickle` find a function or a class of the user's script, which arrived by value."""
    if not name.startswith("__"):
        frames = list(_frames())
        for frame in frames:
            if frame.f_globals.get("__name__") == "__main__" and name in frame.f_globals:
                return frame.f_globals[name]
        held = (value for frame in frames for value in list(frame.f_locals.values()))
        for value in itertools.chain(classes.loaded(), held):
            if _is_scripts(value) and value.__qualname__ == name:
                return value
    raise AttributeError(f"module '__main__' has no attribute {name!r}")


def _frames() -> Iterator[types.FrameType]:
    for innermost in sys._current_frames().values():
        frame: Optional[types.FrameType] = innermost
        while frame:
            yield frame
            frame = frame.f_back


def _is_scripts(value: Any) -> bool:
    return issubclass(type(value), (types.FunctionType, type)) and value.__module__ == "__main__"


class _SpawnImportHook:
    """Patches `multiprocessing` when a job first spawns, so that other jobs need not import it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"):
            sys.modules["multiprocessing.reduction"].ForkingPickler.reducer_override = _by_value


def _by_value(pickler: object, value: Any) -> Any:
    """A spawned process has no script to import, and a `Pool` would wait for it for ever."""
    if not _is_scripts(value):
        return NotImplemented
    import cloudpickle

    return _join_script, (cloudpickle.dumps(value),)


def _join_script(data: bytes) -> Any:
    """Load a value into `__main__`, so that a spawned process can send its instances back."""
    value = pickle.loads(data)
    vars(sys.modules["__main__"])[value.__qualname__] = value
    return value
