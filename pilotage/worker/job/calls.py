"""Runs Python calls, in a job process."""

import contextlib
import faulthandler
import importlib
import os
import signal
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, Optional

from pilotage.base import proc, system
from pilotage.pickling import modules, values
from pilotage.pickling.classes import Classes, restore
from pilotage.rundir.blobs import BlobStore, is_full
from pilotage.wire import messages as m
from pilotage.worker.job import failures, internals, script
from pilotage.worker.job.failures import Ending
from pilotage.worker.job.memory import Meter
from pilotage.worker.job.pipes import Task
from pilotage.worker.job.script_state import ScriptState
from pilotage.worker.job.stopping import Stopper

STACK_SIGNAL = signal.SIGVTALRM
"""On this signal, which programs hardly use, the process prints its stack and dies."""

_FUNCTIONS_KEPT = 64
_ZOMBIE_JOBS = 50  # After this many jobs, nobody is going to ask for a dead child's status.


class Calls:
    def __init__(
        self,
        context: m.Context,
        store: BlobStore,
        meter: Meter,
        stopper: Stopper,
        prepared: Callable[[], None],
    ) -> None:
        self.value: Any = None  # What the setup function gave.
        self._setup = context.setup
        self.keeps = True  # `Spec.keep` of the current jobs.
        self._store = store
        self._meter = meter
        self._stopper = stopper
        self._prepared = prepared
        self._running: Optional[tuple[Task, Any, BlobStore]] = None  # While a job's own code runs.
        self._family: Any = None
        self._family_lock = threading.Lock()
        self._cleanup: Optional[types.GeneratorType[Any, Any, Any]] = None
        self._functions: dict[bytes, tuple[Any, Classes]] = {}
        self._state = ScriptState(context)
        self._pid = os.getpid()
        self._began = system.clock()
        self._zombie = 0, 0
        self._main = script.stand_in()  # Keep the real `__main__` alive: it is still running.
        faulthandler.enable(2)
        faulthandler.register(STACK_SIGNAL, 2, chain=True)
        meter.begin()

    def run(self, task: Task, function: bytes, outgoing: BlobStore) -> Ending:
        self._state.enter(task)
        if task.more and "memory" in task.more:
            self._meter.between_calls()  # Calls too short to be measured may have left something.
        ending = (self._setup and self._prepare(outgoing)) or self._call(task, function, outgoing)
        if os.getpid() != self._pid:  # The job forked, and both halves returned.
            os._exit(0)
        _flush()
        self._state.leave()
        if ending[0] != m.DONE:
            self._kill_leftovers()
        return ending

    def _prepare(self, outgoing: BlobStore) -> Optional[Ending]:
        try:
            setup = values.unpack(self._setup, self._store)
            with self._state.setting_up():
                self.value = setup()
                if isinstance(self.value, types.GeneratorType):
                    self._cleanup, self.value = self.value, next(self.value)
        except BaseException as error:
            return failures.raised(error, m.NODE_FAULT, "setup", outgoing)
        self._setup = b""
        self._meter.begin()
        self._prepared()
        return None

    def _call(self, task: Task, packed: bytes, outgoing: BlobStore) -> Ending:
        self._began = system.clock()
        try:
            function, known = self._functions.get(packed) or self._load(packed)
        except BaseException as error:
            return failures.not_pickled(error, "the function cannot be unpickled on the node: ")
        try:
            needs = task.more.get("needs", ()) if task.more else ()
            classes = known.copy()
            args, kwargs = values.unpack(task.payload, self._store, needs, classes)
            if classes:  # Another job, a share or a dependency may have brought other versions.
                restore(classes)
        except BaseException as error:
            return failures.not_pickled(error, "an argument cannot be unpickled on the node: ")
        try:
            self._state.before_call()
            self._running = task, args[0] if function is modules.call_with else (), outgoing
            self._stopper.job = task.job
            self._stopper.check()
            value = function(*args, **kwargs)
            if self._family is not None:
                value = self._family.finish(value)
            self._stopper.job = 0
        except BaseException as error:
            self._stopper.job = 0
            return failures.raised(error, _verdict(error), "exception", outgoing)
        finally:
            self._running = None
            if self._family is not None:
                self._close_family()
            self._state.after_call()
        del args, kwargs
        try:
            if self.keeps:
                result, blobs = values.pack(value, outgoing)
            else:
                result, blobs = values.pack_apart(value, outgoing, task.job)
        except BaseException as error:
            ending = failures.not_pickled(error, "the result cannot be pickled: ")
            if ending[0] == m.FAILED and ending[2] and not isinstance(error, MemoryError):
                culprit = values.Packer(outgoing).culprit({"result": value})
                ending[2]["summary"] += f". {failures.one_line(culprit)}" if culprit else ""
            return ending
        return m.DONE, result, m.Detail(blobs=blobs) if blobs else None

    def resize(self, variables: dict[str, str]) -> None:
        """Later calls have another number of cores."""
        self._state.keep(variables)
        # Libraries that are loaded have read their thread counts. This package can change those.
        with contextlib.suppress(ImportError, ValueError):
            limit = importlib.import_module("threadpoolctl").threadpool_limits
            blas, openmp = variables["OPENBLAS_NUM_THREADS"], variables["OMP_NUM_THREADS"]
            limit({"blas": int(blas), "openmp": int(openmp.partition(",")[0])})

    def family(self, tell: Callable[[tuple[Any, ...]], None], news: int) -> Any:
        """The running job's children."""
        from pilotage.worker.job.children.family import Family

        with self._family_lock:
            if self._running is None:
                raise RuntimeError("Only a job's own call can submit jobs, and not its `setup`.")
            if self._family is None:
                task, changes, outgoing = self._running
                self._family = Family(task, changes, self._store, outgoing, tell, news)
            return self._family

    def _close_family(self) -> None:
        family, self._family = self._family, None
        if os.getpid() == self._pid:
            family.close()

    def _load(self, packed: bytes) -> tuple[Any, Classes]:
        if len(self._functions) >= _FUNCTIONS_KEPT:
            del self._functions[next(iter(self._functions))]
        classes: Classes = {}
        try:
            function = values.unpack(packed, self._store, (), classes)
        except ImportError:
            importlib.invalidate_caches()  # The module may be newer than this process.
            function = values.unpack(packed, self._store, (), classes)
        self._functions[packed] = function, classes
        return function, classes

    def _kill_leftovers(self) -> None:
        """What a failed attempt started must not run beside the next. What setup started stays."""
        if system.dead_child() is None:
            return
        table = proc.Table()
        older = [p.pid for p in table.children.get(self._pid, ()) if p.started < self._began - 0.01]
        system.send((process.pid for process in table.below(self._pid, older)), signal.SIGKILL)

    def peak(self) -> int:
        """The last job's peak memory, if it was this process's highest so far. Otherwise 0."""
        self._reap_forgotten()
        return self._meter.between_calls()

    def _reap_forgotten(self) -> None:
        zombie = system.dead_child() or 0
        self._zombie = zombie, self._zombie[1] + 1 if zombie == self._zombie[0] else 0
        if zombie and self._zombie[1] > _ZOMBIE_JOBS:
            system.reap()

    def close(self) -> None:
        try:
            if self._cleanup is not None:
                next(self._cleanup, None)
        finally:
            internals.run_exit_handlers()
            _flush()


def _verdict(error: BaseException) -> str:
    if isinstance(error, SystemExit) and error.code == failures.TEMPFAIL_EXIT:
        return m.TEMPFAIL
    return m.NODE_FAULT if is_full(error) else m.FAILED


def _flush() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except Exception:  # The job closed or replaced them, which the next must not inherit.
        with contextlib.suppress(OSError):
            open_streams()
    system.LIBC.fflush(None)


def open_streams() -> None:
    """Open line-buffered streams, so that a job's log can be followed while it runs."""
    for number, name in ((1, "stdout"), (2, "stderr")):
        stream = open(number, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
