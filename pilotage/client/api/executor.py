"""`pilotage.Executor`: a `concurrent.futures.Executor` whose workers are on a cluster.

Most of the client is imported where it is used, so that it loads while the dispatcher does.
"""

from __future__ import annotations

import concurrent.futures
import itertools
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from subprocess import CompletedProcess
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, Unpack

from pilotage.client.futures import exiting, folders
from pilotage.client.futures.folders import Path
from pilotage.connection import starter
from pilotage.inspection import notebook

if TYPE_CHECKING:
    from pilotage.client.futures.future import Future
    from pilotage.client.submit.options import Options, Settings
    from pilotage.client.submit.packing import JobBuilder

T = TypeVar("T")
SiteGiven = Path | Mapping[str, Any]

_WINDOW = 1000  # How far `imap` reads ahead: enough to keep batches full when jobs are short.
_STREAM_KEYS = 20_000  # So many calls of an `imap` are keyed by their arguments alone.


class Submitter(concurrent.futures.Executor):
    """An executor with options: what `Executor.options` returns."""

    def __init__(self, executor: Executor, settings: Settings) -> None:
        self._owner: Executor | None = executor  # It would shut down if it were dropped.
        self._builder: JobBuilder = executor._builder
        self._settings = settings
        self._max_workers: int = executor._max_workers  # Dask keeps this many tasks submitted.

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Run `fn(*args, **kwargs)` as a job. Futures in the arguments become their results."""
        return self._builder.call(self._settings, fn, args, kwargs)

    def shell(
        self, command: str | Sequence[Any], /, **variables: Any
    ) -> Future[CompletedProcess[str]]:
        """Run a bash command, or a program and its arguments. `variables` join its environment."""
        return self._builder.shell(self._settings, command, variables)

    def options(self, **options: Unpack[Options]) -> Submitter:
        """The same executor, with these options for every job submitted through the result."""
        owner: Any = self._owner or self
        return Submitter(owner, self._settings.updated(options))

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Like the built-in `map`, with `chunksize` calls to a job."""
        from pilotage.client.api import mapping
        from pilotage.client.submit.functions import step_name
        from pilotage.client.submit.options import counted
        from pilotage.pickling import values

        self._check_many("map")
        size, ahead = counted("chunksize", chunksize) or 1, counted("buffersize", buffersize)
        deadline = None if timeout is None else time.monotonic() + timeout
        builder, settings, step = self._builder, self._settings, step_name(fn)
        calls = zip(*iterables, strict=False)
        if size == 1:
            jobs = (self.submit(fn, *call) for call in calls)
        else:
            chunks = iter(lambda: list(itertools.islice(calls, size)), [])
            jobs = (builder.call(settings, values.call_each, (fn, c), {}, step) for c in chunks)
        futures = deque(itertools.islice(jobs, ahead))
        results = mapping.in_order(builder.monitor.tracker, futures, jobs, deadline)
        return results if size == 1 else (result for chunk in results for result in chunk)  # type: ignore[attr-defined]

    def imap(
        self,
        fn: Callable[[Any], T],
        iterable: Iterable[Any],
        ordered: bool = False,
        *,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Results as they come, reading no more than `buffersize` items ahead of them."""
        from pilotage.client.api import mapping
        from pilotage.client.submit.options import counted

        self._check_many("imap")
        window = counted("buffersize", buffersize) or max(_WINDOW, 2 * self._max_workers)
        stream = self._builder.stream(fn, self._settings.version, _STREAM_KEYS)
        jobs = (self._builder.call(self._settings, fn, (x,), {}, None, stream) for x in iterable)
        return mapping.streamed(self._builder.monitor.tracker, jobs, window, ordered)

    def share(self, value: T) -> T:
        """A stand-in for `value` in jobs' arguments. It is stored, sent and loaded only once."""
        from pilotage.client.submit.shared import Shared
        from pilotage.inspection import failures

        self._builder.check_open()
        monitor = self._builder.monitor
        try:
            return Shared(value, monitor.tracker.store, not monitor.run.temporary)  # type: ignore[return-value]
        except OSError as error:
            failures.check_room(error, monitor.run.layout.root)
            raise

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more jobs, and give the allocations back once the submitted ones have ended."""
        self._builder.monitor.shutdown(wait, cancel_futures)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, SystemExit) and error.code:
            self._builder.monitor.note_early_exit()
        if isinstance(error, KeyboardInterrupt | exiting.Terminated):
            self._builder.monitor.stop()
        else:
            self.shutdown()

    def __repr__(self) -> str:
        return f"{self._owner!r}.options({self._settings})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an executor cannot be sent to a job")

    def _check_many(self, method: str) -> None:
        self._builder.check_open()
        if self._settings.key:
            raise ValueError(f"`key` names one job, so it cannot be used with `{method}`.")


class Executor(Submitter):
    """Runs functions and commands on the nodes of one or more sites.

    `site` is a site file, a site's name, a dict shaped like a site file, or a list of those. With
    `run`, the work is kept in that directory, and running the script again resumes it. `setup` is
    called once in each job process; jobs find what it returned in `pilotage.context().setup`.
    `max_workers` caps the jobs that run at once. `modules` are packages to send whole. With
    `echo`, what jobs print is shown as it comes.
    """

    def __init__(
        self,
        site: SiteGiven | Iterable[SiteGiven] | None = None,
        *,
        run: Path | None = None,
        setup: Callable[[], object] | None = None,
        max_workers: int | None = None,
        modules: Sequence[ModuleType] = (),
        echo: bool = False,
    ) -> None:
        exiting.install()
        if setup is not None and not callable(setup):
            raise TypeError(f"setup must be a callable without arguments, not {setup!r:.80}")
        layout = folders.place(run)
        folders.refuse_from_its_job(layout)
        with (
            folders.removed_on_error(layout, run is None),
            starter.started_early(layout) as candidate,
        ):
            from pilotage.client.api import sites
            from pilotage.client.futures.monitor import ExecutorMonitor
            from pilotage.client.submit.options import Settings, counted
            from pilotage.client.submit.packing import JobBuilder, calls_for
            from pilotage.ledger import directory
            from pilotage.site import encode

            cap = counted("max_workers", max_workers) or 0
            self._sites = sites.choose(site, run, cap)
            opened = directory.create(layout.root, temporary=run is None)
            calls = calls_for(opened, setup, modules)
        monitor = ExecutorMonitor(opened, list(map(encode, self._sites)), cap, bool(echo))
        self._owner = None
        self._builder = JobBuilder(monitor, calls)
        self._settings = Settings({})
        self._max_workers = cap or sites.capacity(self._sites)
        weakref.finalize(self, monitor.release).atexit = False
        monitor.start(candidate)

    @property
    def run(self) -> str:
        """The run's directory, for `pilotage.open` and the command line."""
        return self._builder.monitor.run.layout.root

    def status(self) -> dict[str, Any]:
        """The whole run's `jobs` by state, its live `allocations`, and its `workers`."""
        from pilotage.inspection.results import Results

        with Results(self.run) as results:
            return results.status()

    def detach(self) -> None:
        """Return once every job is accepted, and let the run go on without this script."""
        self._builder.check_open()
        if self._builder.monitor.run.temporary:
            raise ValueError("A temporary run ends with its script. To detach, give `run=`.")
        self._builder.monitor.detach()

    def __repr__(self) -> str:
        return f"<pilotage.Executor {', '.join(f'{k}: {v}' for k, v in self._summary())}>"

    def _repr_html_(self) -> str:
        rows = self._summary()
        counts: Any = dict(rows[3:])
        total = sum(counts.values())
        ended = total - counts["waiting"] - counts["running"]
        return notebook.table("executor", rows, (ended, total))

    def _summary(self) -> list[tuple[str, object]]:
        monitor = self._builder.monitor
        unfinished, ended = monitor.tracker.unfinished(), monitor.tracker.ended
        running = sum(future.running() for future in unfinished)
        state = "shut down" if monitor.closing else "open"
        return [
            ("run", self.run),
            ("sites", " ".join(config.name for config in self._sites) or "the run's own"),
            ("state", "halted" if monitor.tracker.session.halt else state),
            ("waiting", len(unfinished) - running),
            ("running", running),
            *((name, ended[name]) for name in ("done", "failed", "cancelled")),
        ]
