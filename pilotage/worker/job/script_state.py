"""Has each call start from the script's state, and not from what an earlier call left.

What `setup` changes stays, and so does what a module changes when it is imported, since that
module stays imported. Nothing here is slow unless a call has changed something.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Optional

from pilotage.wire.messages import Context
from pilotage.worker.job import internals
from pilotage.worker.job.generators import Generators
from pilotage.worker.job.log_levels import LogLevels
from pilotage.worker.job.pipes import Task


class ScriptState:
    def __init__(self, context: Context) -> None:
        self._argv = context.argv or sys.argv
        sys.argv = self._argv.copy()
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._environ = os.environ
        self._variables = dict(os.environb)
        self._changed: set[bytes] = set()
        self._in_setup = False
        self._job = internals.NumberVariable(b"PILOTAGE_JOB")
        self._attempt = internals.NumberVariable(b"PILOTAGE_ATTEMPT")
        internals.watch_environment(self._on_variable)
        self._generators = Generators()
        self._logging = LogLevels(context.log_levels, context.log_formats)
        self._logging.apply()

    def _on_variable(self, name: bytes, value: Optional[bytes]) -> None:
        if not self._in_setup and not internals.importing():
            self._changed.add(name)
        elif value is None:
            self._variables.pop(name, None)
        else:
            self._variables[name] = value

    def keep(self, variables: dict[str, str]) -> None:
        """Set variables for all later calls."""
        os.environ.update(variables)
        self._variables.update(
            zip(map(os.fsencode, variables), map(os.fsencode, variables.values()))
        )

    def enter(self, task: Task) -> None:
        """Give the job its variables, before any of its modules is imported."""
        self._job.set(task.job)
        self._attempt.set(task.attempt)
        if task.more:
            os.environ.update(task.more.get("named", ()), **task.variables())
            if b"TZ" in self._changed:
                time.tzset()

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        self._generators.refresh()
        self._logging.apply()
        self._in_setup = True
        try:
            yield
        finally:
            self._in_setup = False
        self._generators.leave_used_alone()
        self._logging.keep_current()
        self._argv = list(sys.argv)
        self._umask = os.umask(self._umask)
        os.umask(self._umask)

    def before_call(self) -> None:
        self._generators.refresh()
        self._logging.before_call()

    def after_call(self) -> None:
        self._logging.after_call()

    def leave(self) -> None:
        os.umask(self._umask)
        os.environ = self._environ  # noqa: B003  (A call may have replaced the object.)
        if sys.argv != self._argv:
            sys.argv = self._argv.copy()
        if self._changed:
            for name in list(self._changed):
                if name in self._variables:
                    os.environb[name] = self._variables[name]
                elif os.environb.pop(name, None) is None:
                    os.unsetenv(name)
            self._changed.clear()
            self._job.attach()
            self._attempt.attach()
            time.tzset()
