"""Every key of a site file, and how its value is read. A reader raises ValueError with the fix."""

import contextlib
import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from pilotage.text import units

Reader = Callable[[Any], Any]


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, bool):
        return str(value).lower()
    return f'"{value[:60]}"' if isinstance(value, str) else str(value)[:60]


def _gpus(value: object) -> object:
    if isinstance(value, str) and (typed := re.fullmatch(r"(?:gpu:)?([\w.-]+):(\d+)", value)):
        advice = f"Write gpus = {typed[2]}."
        if typed[1] != "gpu":
            advice += f' On SLURM, add "--gpus-per-node={typed[1]}:{typed[2]}" to slurm.options.'
        raise ValueError(f"{_shown(value)} is not a number. {advice}")
    return _count(0)(value)


def _count(least: int) -> Reader:
    def read(value: object) -> int:
        if isinstance(value, str) and re.fullmatch("[0-9]{1,9}", value.strip()):
            value = int(value)
        if type(value) is not int or not least <= value <= 1_000_000:
            raise ValueError(f"{_shown(value)} is not a whole number from {least} to 1000000.")
        return value

    return read


def _duration(least: float) -> Reader:
    def read(value: object) -> float:
        seconds = units.duration(value)
        if seconds < least:
            raise ValueError(f'{_shown(value)} is too short. The least is "{least:g}s".')
        return seconds

    return read


class Range(NamedTuple):
    least: float
    most: float


def _range(item: Reader) -> Reader:
    """Reads one value, or `[least, most]`."""

    def read(value: object) -> Any:
        if isinstance(value, str) and (ends := re.fullmatch(r"(\d+) *[-\u2013] *(\d+)", value)):
            with contextlib.suppress(ValueError):  # As a time, "1-12" is a day and a half.
                return item(value)
            raise ValueError(f"{_shown(value)} is not a range. Write [{ends[1]}, {ends[2]}].")
        if not isinstance(value, list):
            return item(value)
        if len(value) != 2:
            raise ValueError(f"a range has two values, not {len(value)}. Write [least, most].")
        found = Range(*map(item, value))
        if found.least > found.most:
            least, most = map(_shown, value)
            raise ValueError(f"{least} is more than {most}. Write [{most}, {least}].")
        return found if found.least < found.most else found.most

    return read


def _size(value: object) -> int:
    size = units.size(value)
    if size < 1 << 20:
        raise ValueError(f'{_shown(value)} is less than "1MB". Raise it, or leave the key out.')
    return size


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{_shown(value)} is not true or false. Write either, without quotes.")
    return value


def _choice(*choices: str) -> Reader:
    def read(value: object) -> str:
        if isinstance(value, str) and value.strip().lower() in choices:
            return value.strip().lower()
        listed = ", ".join(map(_shown, choices))
        raise ValueError(f"{_shown(value)} is not one of {listed}.")

    return read


def line(value: object) -> str:
    """One line of text. A second line would be a command of its own in a submit file."""
    if type(value) is int:  # Such as an account number.
        return str(value)
    if not isinstance(value, str):
        raise ValueError(f"{_shown(value)} is not text. Write one value, in quotes.")
    if not value.strip():
        raise ValueError("it is empty. Give a value, or leave the key out.")
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value.strip()):
        raise ValueError("it holds a line break or a control character. Write it on one line.")
    return value.strip()


def _list(item: Reader) -> Reader:
    return lambda value: tuple(map(item, value if isinstance(value, list) else [value]))


def _names(value: object) -> str:
    """SLURM's "a,b", which may also be written as a list."""
    return line(",".join(_list(line)(value)))


def _options(value: object) -> tuple[str, ...]:
    """Command-line words. An item may hold an option and its value, as an #SBATCH line does."""
    words: list[str] = []
    for item in _list(line)(value):
        if not item.startswith("-"):
            if not words or not words[-1].startswith("-") or "=" in words[-1]:
                raise ValueError(f'{_shown(item)} is not an option. Write "--name=value".')
            words.append(item)
        elif re.match(r"""-[\w-]+(\s|=["']|=\S*\s+--?[a-zA-Z])""", item):
            try:
                words += shlex.split(item)
            except ValueError:
                raise ValueError(f"{_shown(item)} has a quote that is not closed.") from None
        else:
            words.append(item)
    return tuple(words)


def _script(value: object) -> str:
    lines = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) and "\0" not in text for text in lines):
        raise ValueError(f"{_shown(value)} is not shell commands. Write them in quotes.")
    return "\n".join(map(str, lines)).replace("\r\n", "\n").strip()


def _expression(value: object) -> str:
    """A ClassAd expression, in which a line break is only a space."""
    if isinstance(value, bool | float):
        return str(value).lower()
    return line(value.replace("\n", " ") if isinstance(value, str) else value)


def _submit_commands(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError("it is not a table. Put the commands under [htcondor.submit].")
    flat: dict[str, object] = {}
    for name, given in value.items():
        if isinstance(given, dict):  # TOML reads an unquoted MY.Name as a table.
            flat |= {f"{name}.{inner}": text for inner, text in given.items()}
        else:
            flat[name] = given
    commands = {}
    for name, given in flat.items():
        if not re.fullmatch(r"\+?[A-Za-z_][A-Za-z0-9_.]*", name) or name.lower() == "queue":
            raise ValueError(f"{_shown(name)} is not a submit command that can be set.")
        try:
            commands[name] = "" if given == "" else _expression(given)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return commands


def _ports(value: object) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,5})(?:\s*[-:\u2013]\s*([0-9]{1,5}))?", str(value).strip())
    if match and 1 <= int(match[1]) <= int(match[2] or match[1]) <= 65535:
        return int(match[1]), int(match[2] or match[1])
    raise ValueError(
        f"{_shown(value)} is not a port or a rising range of ports up to 65535. "
        'Write it like 50000 or "50000-50100".'
    )


_use = _choice("commands", "bindings")

TABLES: dict[str, dict[str, Reader]] = {
    "allocation": {
        "nodes": _range(_count(1)),
        "cores": _range(_count(1)),
        "memory": _range(_size),
        "gpus": _range(_gpus),
        "disk": _size,
        "walltime": _range(_duration(1)),
        "min": _count(0),
        "max": _count(0),
        "idle": _duration(0),
        "patience": _duration(0),
        "poll": _range(_duration(0.1)),
    },
    "slurm": {
        "submit": _choice("sbatch", "salloc", "inside"),
        "use": _use,
        "immediate": switch,
        "exclusive": switch,
        "partition": _names,
        "account": line,
        "qos": line,
        "constraint": line,
        "reservation": line,
        "nodelist": _names,
        "options": _options,
        "omit": _list(_choice("cores", "memory", "gpus", "disk")),
    },
    "htcondor": {"use": _use, "requirements": _expression, "submit": _submit_commands},
    "worker": {
        "init": _script,
        "python": line,
        "launcher": _choice("single", "srun", "mpiexec"),
        "container": line,
        "environment": line,
        "affinity": switch,
        "shared_filesystem": switch,
        "lease": _duration(3),
        "startup": _duration(1),
    },
    "dispatcher": {
        "batch": switch,
        "partition": _names,
        "qos": line,
        "walltime": _duration(60),
        "memory": _size,
        "options": _options,
    },
    "network": {
        "addresses": _list(line),
        "ports": _ports,
        "transport": _choice("auto", "tls", "files"),
    },
}

# What schedulers and other tools call our keys. Spelling alone would not find these.
SYNONYMS = {
    "time": "walltime",
    "cpus": "cores",
    "cpus_per_task": "cores",
    "mem": "memory",
    "gres": "gpus",
    "queue": "partition",
    "project": "account",
    "scheduler": "provider",
    "interface": "addresses",
    "worker_init": "init",
    "image": "container",
}
