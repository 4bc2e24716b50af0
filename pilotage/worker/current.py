"""What a running job can ask about itself."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Optional

from pilotage.base.errors import PilotageError

if TYPE_CHECKING:
    from concurrent.futures import Future


class JobContext(NamedTuple):
    """The running job, and what it was given."""

    setup: Any  # What the executor's `setup` returned in this process.
    job: int
    attempt: int
    cores: int
    memory: int  # Bytes, or 0 for no limit.
    gpus: float  # A whole number, or a share of one.

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        """Run `fn(*args, **kwargs)` as a child of this job, and return its future."""
        return self.options().submit(fn, *args, **kwargs)

    def options(self, **options: Any) -> "ChildSubmitter":
        """For children with these options."""
        return ChildSubmitter({}).options(**options)


class ChildSubmitter:
    """What `JobContext.options` returns."""

    def __init__(self, chosen: dict[str, Any]) -> None:
        self._chosen = chosen

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        return _children().submit(self._chosen, fn, args, kwargs)  # type: ignore[no-any-return]

    def options(self, **options: Any) -> "ChildSubmitter":
        return ChildSubmitter(_children().options(self._chosen, options))


def _children() -> Any:
    if family is None:
        raise PilotageError("Only a running job can submit jobs through its context.")
    return family()


# A job process sets these.
run = ""  # The directory of its run.
family: Optional[Callable[[], Any]] = None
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
