"""The options of a job that another job submits, checked where they are written."""

from collections.abc import Callable, Iterable
from typing import Any

from pilotage.base import units
from pilotage.worker.job.children.future import ChildFuture


def _whole(least: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError("it must be a whole number")
        if not least <= int(value) < 2**30:
            raise ValueError(f"it must be from {least} to {2**30 - 1}")
        return int(value)

    return check


def _gpus(value: Any) -> float:
    if isinstance(value, float) and 0.001 <= value < 1:
        return int(value * 1000 + 1e-6) / 1000
    return _whole(0)(value)


def _time(value: Any) -> float:
    seconds = getattr(value, "total_seconds", None)
    return units.duration(f"{seconds():f}s" if seconds else value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError("it must be True or False")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError("it must be a string that is not empty")
    value.encode()  # The ledger cannot store a lone surrogate.
    return value


def _after(value: Any) -> list[ChildFuture]:
    futures = list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(future, ChildFuture) for future in futures):
        raise TypeError("it must be a future that this job made, or a list of them")
    return futures


FOR_SPEC: dict[str, Callable[[Any], Any]] = {
    "priority": _whole(0),  # Added to the parent's.
    "cores": _whole(1),
    "memory": units.size,
    "gpus": _gpus,
    "nodes": _whole(1),
    "time": _time,
    "retries": _whole(0),
    "reentrant": _flag,
    "checkpoints": _flag,
    "site": _text,
}
_CHECKS = {**FOR_SPEC, "key": _text, "after": _after}


def updated(chosen: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    chosen = dict(chosen)
    for name, value in options.items():
        if name not in _CHECKS:
            raise TypeError(f"Inside a job there is no option {name!r}. Use {', '.join(_CHECKS)}.")
        chosen.pop(name, None)
        try:
            if value is not None:
                chosen[name] = _CHECKS[name](value)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{name}={value!r:.80}: {error}") from None
    return chosen
