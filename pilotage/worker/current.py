"""What a running job can ask about itself."""

from collections.abc import Callable
from typing import Any, NamedTuple, Optional

from pilotage.base.errors import PilotageError


class JobContext(NamedTuple):
    """The running job, and what it was given."""

    setup: Any  # What the executor's `setup` returned in this process.
    job: int
    attempt: int
    cores: int
    memory: int  # Bytes, or 0 for no limit.
    gpus: float  # A whole number, or a share of one.


# A job process sets these.
describe: Optional[Callable[[], JobContext]] = None
publish: Optional[Callable[[Any], None]] = None


def context() -> JobContext:
    """The running job's id, attempt and resources, and the value that `setup` returned."""
    if describe is None:
        raise PilotageError("pilotage.context() works only inside a job. Submit this function.")
    return describe()


def report(value: Any) -> None:
    """Send progress or a provisional result to the submitter. Outside a job it does nothing."""
    if publish is not None:
        publish(value)
