"""A pipeline once it has been read, and the limits on its size."""

import hashlib
import os
from dataclasses import dataclass, field
from typing import Any, Final

from pilotage.base.errors import DataError

MAX_PIPELINE_BYTES: Final = 16 * 2**20
MAX_STEPS: Final = 1_000
COMMANDS: Final = "commands"  # The only step of a command list.

_HASHER = hashlib.blake2b(digest_size=16)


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
    header: bool = True


@dataclass(frozen=True)
class Follow:
    step: str


@dataclass(frozen=True)
class CommandList:
    """The lines of a command list. Each is its own job's command."""

    lines: tuple[str, ...]


@dataclass(frozen=True)
class Once:
    """The source of a step that has only `cross`."""


Foreach = Glob | Values | Range | Sheet | Follow | CommandList | Once


@dataclass(frozen=True)
class Step:
    name: str
    run: str
    after: tuple[str, ...] = ()
    foreach: Foreach | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)  # Fields of `messages.Spec`.
    varying: dict[str, Any] = field(default_factory=dict)  # The options that use variables, unread.
    # These work on the items of `foreach`, in this order.
    where: dict[str, tuple[str, ...]] = field(default_factory=dict)
    by: tuple[str, ...] | None = None
    cross: dict[str, Glob | Values | Range] = field(default_factory=dict)
    naming: str = ""
    optional: bool = False
    temporary: bool = False
    init: str = ""
    container: str = ""

    @property
    def text(self) -> str:
        """All that may mention a variable on which its jobs' results depend."""
        return "\n".join((self.run, self.init, self.container, *self.inputs, *self.outputs))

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
    vars: dict[str, str] = field(default_factory=dict)
    final: str = ""  # The command of `finally`.

    @property
    def directory(self) -> str:
        return os.path.dirname(self.path)

    def is_grouped(self, step: Step) -> bool:
        """Whether `by` made the step's items, there or in a step that it follows."""
        while step.by is None and step.follows:
            step = self.steps[step.follows]
        return step.by is not None


@dataclass(slots=True, eq=False)
class Item:
    """One of the things that a step is run for."""

    identity: str  # Made of its values: unique in its step, whatever items come, go or move.
    name: str  # For people.
    variables: dict[str, str]
    command: str = ""  # A line of a command list, which runs in place of the step's command.
    first_cell: str = ""  # Of a sheet's row. Format 1 named the job by it.
    digest: str = ""  # Of its variables, once a step has needed that.


def job_key(step: str, identity: str) -> str:
    hasher = _HASHER.copy()  # A new one would take twice as long.
    hasher.update(f"pipeline\0{step}\0{identity}".encode("utf-8", "surrogatepass"))
    return hasher.hexdigest()


def mistake(path: str, step: str, key: str, problem: str) -> DataError:
    return DataError(f"{path}: steps.{step}{'.' + key if key else ''}: {problem}")
