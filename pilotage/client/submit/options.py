"""What `Executor.options` and `Executor.shell` take, checked where the user wrote it."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from pilotage.client.futures.folders import Path
from pilotage.client.futures.future import Future
from pilotage.text import nearest, units

_FROM_SUBPROCESS = {
    "cwd": 'To run it elsewhere, start it with `cd "$cwd" &&`.',
    "timeout": "For a time limit, use options(time=...).",
    "check": "A command that fails always raises. To allow that, end it with `|| true`.",
}
_AT_LEAST_ONE = {"max_workers": "greater than 0", "chunksize": ">= 1.", "buffersize": "None or > 0"}
_VARIABLE = re.compile("[A-Za-z_][A-Za-z0-9_]*")
_LONGEST = 2**17 - 2**10  # Linux refuses one argument or variable of 128 KiB.


class Options(TypedDict, total=False):
    """None, for any of these, stands for its default."""

    priority: int | None
    cores: int | None
    memory: str | None
    gpus: float | None
    nodes: int | None
    time: str | None
    retries: int | None
    key: str | None
    name: str | None
    version: str | int | None
    after: Future[Any] | Iterable[Future[Any]] | None
    inputs: Path | Iterable[Path] | None
    outputs: Path | Iterable[Path] | None
    reentrant: bool | None
    checkpoints: bool | None
    setup: Callable[[], object] | None
    env: Mapping[str, Any] | None
    site: str | None
    at_once: int | None
    keep: bool | None


def whole(least: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError("it must be a whole number")
        if not least <= int(value) < 2**31:
            raise ValueError(f"it must be from {least} to {2**31 - 1}")
        return int(value)

    return check


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError("it must be True or False")
    return value


def _time(value: Any) -> float:
    if hasattr(value, "total_seconds"):
        value = f"{value.total_seconds():f}s"
    return float(units.duration(value))


def _key(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError("it must be a string that is not empty")
    value.encode()  # The ledger cannot store a lone surrogate.
    return value


def _version(value: Any) -> str:
    return _key(str(value) if isinstance(value, int | float) else value)


def _after(value: Any) -> list[Future[Any]]:
    futures = list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(future, Future) for future in futures):
        raise TypeError("it must be a future of Pilotage's, or a list of them")
    return futures


def _patterns(value: Any) -> list[str]:
    patterns = []
    for path in [value] if isinstance(value, str | os.PathLike) else value:
        text = os.fspath(path)
        if not isinstance(text, str) or not text or "\0" in text:
            raise ValueError("it must be a path or a glob, or a list of them")
        literal = not isinstance(path, str) or os.path.lexists(text)
        patterns.append(glob.escape(text) if literal else text)
    return patterns


def _setup(value: Any) -> Any:
    if not callable(value):
        raise TypeError("it must be a function without arguments")
    return value


def _env(value: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise TypeError("it must be a dict of variables by name")
    return tuple(variable_texts(dict(value), None).items())


_FOR_SPEC: dict[str, Callable[[Any], Any]] = {
    "priority": whole(-(2**31)),
    "cores": whole(1),
    "memory": units.size,
    "gpus": units.gpus,
    "nodes": whole(1),
    "time": _time,
    "retries": whole(0),
    "reentrant": _flag,
    "checkpoints": _flag,
    "site": _key,
    "at_once": whole(1),
    "keep": _flag,
}
_CHECKS = {
    **_FOR_SPEC,
    "key": _key,
    "name": _key,
    "version": _version,
    "after": _after,
    "inputs": _patterns,
    "outputs": _patterns,
    "setup": _setup,
    "env": _env,
}


def checked(name: str, value: Any, check: Callable[[Any], Any]) -> Any:
    try:
        return check(value)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name}={value!r:.80}: {error}") from None


def counted(name: str, value: Any) -> int | None:
    """Checks an argument that the standard executors have too, and refuses it in their words."""
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer or None")
    if int(value) < 1:
        raise ValueError(f"{name} must be {_AT_LEAST_ONE[name]}")
    return int(checked(name, value, whole(1)))


class Settings:
    """Checked options."""

    def __init__(self, chosen: dict[str, Any]) -> None:
        self._chosen = chosen
        self.for_spec = tuple(sorted(item for item in chosen.items() if item[0] in _FOR_SPEC))
        self.key: str | None = chosen.get("key")
        self.setup: Callable[[], object] | None = chosen.get("setup")
        self.env: tuple[tuple[str, str], ...] = chosen.get("env", ())
        self.name: str | None = chosen.get("name", self.key)
        self.keep: bool = chosen.get("keep", True)
        self.version: str | None = chosen.get("version")
        self.after: list[Future[Any]] = chosen.get("after", [])
        self.inputs: list[str] = chosen.get("inputs", [])
        self.outputs: list[str] = chosen.get("outputs", [])
        after = [earlier._key.hex() for earlier in self.after]
        extra = {"after": after, "name": self.name, "inputs": self.inputs, "outputs": self.outputs}
        self.extra: Any = {name: value for name, value in extra.items() if value}

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r:.80}" for name, value in self._chosen.items())

    def updated(self, options: Options) -> "Settings":
        chosen = dict(self._chosen)
        for name, value in options.items():
            if name not in _CHECKS:
                near = nearest(name, _CHECKS)
                hint = f"Did you mean {near!r}?" if near else f"Use {', '.join(_CHECKS)}."
                raise TypeError(f"There is no option {name!r}. {hint}")
            chosen.pop(name, None)
            if value is not None:
                chosen[name] = checked(name, value, _CHECKS[name])
        return Settings(chosen)


def command_text(command: str | Sequence[Any]) -> str:
    if isinstance(command, list | tuple):
        command = shlex.join(_text("An argument of a command", word) for word in command)
    if not isinstance(command, str):
        raise TypeError("A command is a string for bash, or a list of a program and its arguments.")
    if not command.strip():
        raise ValueError("The command is empty.")
    return _text("A command", command)


def variable_texts(variables: dict[str, Any], command: str | None) -> dict[str, str]:
    for name in variables:
        if command and name in _FROM_SUBPROCESS and not re.search(rf"\$\{{?{name}\b", command):
            raise TypeError(
                f"shell() takes environment variables, and the command does not use ${name}. "
                f"{_FROM_SUBPROCESS[name]}"
            )
        if not _VARIABLE.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of an environment variable.")
    return {name: _text(f"The variable {name}", variables[name]) for name in sorted(variables)}


def _text(what: str, value: Any) -> str:
    if isinstance(value, Future):
        raise TypeError(f"{what} cannot be a future. To wait for it, use options(after=...).")
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
    elif hasattr(value, "__float__"):
        text = str(value)
    else:
        raise TypeError(f"{what} must be text, a path or a number, not {type(value).__name__}.")
    if "\0" in text:
        raise ValueError(f"{what} cannot hold a NUL character.")
    if len(os.fsencode(text)) > _LONGEST:
        raise ValueError(f"{what} is over {_LONGEST >> 10} KiB. Put the text in a file.")
    return text
