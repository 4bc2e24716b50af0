"""Puts a run's dispatcher in the scheduler's care, for `[dispatcher] batch = true`.

The run's `batch` folder holds the job's script and logs. While it also holds the site, the run is
in the scheduler's care, and a job is queued or running for it.
"""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pilotage import launcher, site
from pilotage.base.errors import SiteError, Tempfail
from pilotage.providers.htcondor.dispatcher_job import HTCondorJob
from pilotage.providers.outcomes import Busy, Granted, Rejected, Running, Unknown, Waiting
from pilotage.providers.slurm.dispatcher_job import SlurmJob
from pilotage.rundir.layout import Layout
from pilotage.site import Site

_KINDS: dict[str, type[SlurmJob | HTCondorJob]] = {"slurm": SlurmJob, "htcondor": HTCondorJob}
_OWN_KEYS = ("partition", "qos", "walltime", "memory", "options")


class DispatcherJob:
    def __init__(self, layout: Layout, run_id: str, config: Site) -> None:
        self.site, self._layout, self._folder = config, layout, Path(layout.batch)
        name = f"pilotage-{run_id[:8]}-dispatcher"  # No site's allocations begin like this.
        self._job = _KINDS[config.provider](config, name, self._folder)

    @classmethod
    def of(cls, layout: Layout, run_id: str) -> "DispatcherJob | None":
        """The run's job, if the run is in a scheduler's care."""
        try:
            return cls(layout, run_id, site.decode(Path(layout.batch_site).read_text("utf-8")))
        except FileNotFoundError:
            return None

    @contextmanager
    def started(self) -> Iterator[Callable[[], None]]:
        """Submit the job, so that a refusal comes before any work. Raises SiteError or Tempfail.

        The job waits until the block has recorded the work and called the function that it gets.
        Otherwise it might carry on with an older version of the pipeline.
        """
        if refusal := self._job.check():
            raise self._error(refusal)
        command = [sys.executable, "-P", "-m", "pilotage.dispatch", self._layout.root, "--batch"]
        lines = ["#!/bin/bash", *self._job.prologue(), f"exec {shlex.join(command)}", ""]
        self._folder.mkdir(mode=0o700, exist_ok=True)
        _replace(self._folder / launcher.SCRIPT, os.fsencode("\n".join(lines)))
        Path(self._layout.batch_expected).touch()
        try:
            self._submit()
            yield self._confirm
        finally:
            Path(self._layout.batch_expected).unlink(missing_ok=True)
            if not os.path.exists(self._layout.batch_site):
                self._job.withdraw()

    def _confirm(self) -> None:
        _replace(Path(self._layout.batch_site), site.encode(self.site).encode())
        if self._job.status() is None:  # A dispatcher that was closing has withdrawn it.
            self._submit()

    def _submit(self) -> None:
        outcome = self._job.submit()
        if not isinstance(outcome, Granted):
            raise self._error(outcome)

    def _error(self, outcome: Busy | Rejected | Unknown) -> SiteError | Tempfail:
        said = f"The dispatcher's job was not accepted: {outcome.said}"
        if not isinstance(outcome, Rejected):
            return Tempfail(f"{said}\nTry again later.")
        key = outcome.key.partition(".")[2]
        place = f"dispatcher.{key}" if key in _OWN_KEYS else outcome.key or "[dispatcher]"
        return SiteError(f"{said}\nCheck {place} in {self.site.source}.")

    def queue_successor(self) -> str:
        """Called from inside the job. Returns why no job will follow this one, or ""."""
        outcome = self._job.submit() if self._job.queues_successor else None
        return "" if outcome is None or isinstance(outcome, Granted) else outcome.said

    def end(self) -> str:
        """Take the run out of the scheduler's care. Returns why a job may stay queued, or ""."""
        with suppress(FileNotFoundError):
            os.unlink(self._layout.batch_site)
        failure = self._job.withdraw()
        return failure.said if failure else ""

    def describe(self) -> str:
        """Why the run has no dispatcher just now, or "" if no job will bring one."""
        match self._job.status():
            case Running():
                return "its job is starting."
            case Waiting(said):
                return f'its job is queued. The scheduler says: "{said}"'
            case Unknown(said):
                return f"the scheduler does not say where its job is: {said}"
        return ""


def _replace(path: Path, data: bytes) -> None:
    """A job may be reading the file, so it is replaced whole."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_bytes(data)
    draft.replace(path)
