"""Runs a scheduler's bindings in a child process, because they can hang with the GIL held.

The child is `python -m pilotage.providers.child`. It reads one call as JSON, and prints the reply
as the last line of its output, since the libraries print there too.
"""

import importlib
import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pilotage.providers.commands import TIME_LIMIT, Commands
from pilotage.providers.outcomes import Unknown


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Raised:
    said: str
    errno: int | None = None
    importing: bool = False  # The bindings cannot be loaded, so nothing was asked.


Answer = Returned | Raised | Unknown


def call(
    commands: Commands,
    name: str,
    *arguments: object,
    cwd: Path | None = None,
    limit: float = TIME_LIMIT,
) -> Answer:
    """Call `module:function`. Returns Unknown if the child hung or died, perhaps after it acted."""
    reply = commands.run(
        [sys.executable, "-P", "-m", __name__],
        stdin=json.dumps([*name.split(":"), arguments]),
        cwd=cwd,
        limit=limit,
    )
    try:
        fields = json.loads(reply.stdout.rstrip().rpartition("\n")[2])
        return Returned(**fields) if "value" in fields else Raised(**fields)
    except (ValueError, TypeError):
        return Unknown(reply.said.replace(sys.executable, f"The call of {name}"))


def _call(module: str, function: str, arguments: list[Any]) -> Returned | Raised:
    try:
        loaded = importlib.import_module(module)
    except Exception as error:
        return Raised(str(error), importing=True)
    try:
        return Returned(getattr(loaded, function)(*arguments))
    except Exception as error:
        return Raised(str(error), getattr(error, "errno", None))


if __name__ == "__main__":
    print(f"\n{json.dumps(asdict(_call(*json.load(sys.stdin))))}")
