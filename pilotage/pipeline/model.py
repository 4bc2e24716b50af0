"""A pipeline once it has been read, and the limits on its size."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Final

from pilotage.base.errors import DataError

MAX_PIPELINE_BYTES: Final = 16 * 2**20
MAX_STEPS: Final = 1_000
COMMANDS: Final = "commands"  # The only step of a command list.


@dataclass(frozen=True)
class Glob:
    pattern: str


@dataclass(frozen=True)
class Values:
    values: tuple[str, ...]


@dataclass(frozen=True)
class Range:
    first: int
    last: int


@dataclass(frozen=True)
class Sheet:
    path: str


@dataclass(frozen=True)
class Follow:
    step: str


@dataclass(frozen=True)
class CommandList:
    """The lines of a command list. Each is its own job's command."""

    lines: tuple[str, ...]


Foreach = Glob | Values | Range | Sheet | Follow | CommandList


@dataclass(frozen=True)
class Step:
    name: str
    run: str
    after: tuple[str, ...] = ()
    foreach: Foreach | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)  # Fields of `messages.Spec`.

    @property
    def follows(self) -> str | None:
        return self.foreach.step if isinstance(self.foreach, Follow) else None

    @property
    def dependencies(self) -> tuple[str, ...]:
        return (*self.after, self.follows) if self.follows else self.after


@dataclass(frozen=True)
class Pipeline:
    path: str  # Absolute. The jobs run in this file's directory.
    text: str
    steps: dict[str, Step]  # Each comes after those that it depends on.


@dataclass(frozen=True, slots=True)
class Item:
    """One of the things that a step is run for."""

    name: str  # Unique in its step, and unchanged when other items come and go.
    variables: dict[str, str]
    command: str = ""  # A line of a command list, which runs in place of the step's command.


def job_key(step: str, item: str) -> bytes:
    identity = f"pipeline\0{step}\0{item}".encode(errors="surrogatepass")
    return hashlib.blake2b(identity, digest_size=16).digest()


def mistake(path: str, step: str, key: str, problem: str) -> DataError:
    return DataError(f"{path}: steps.{step}{'.' + key if key else ''}: {problem}")
