"""A job process: forked from the agent, it runs one kind of job, one after another."""

import contextlib
import gc
import os
import resource
import signal
import sys
import time
import traceback
from typing import Any, NamedTuple, NoReturn, Optional, Union

from pilotage.base import proc, system
from pilotage.pickling.modules import Finder
from pilotage.rundir.blobs import BlobStore
from pilotage.traces.attempt import Attempt
from pilotage.wire import messages as m
from pilotage.worker import current
from pilotage.worker.job import environment, failures, internals, outputs, pipes
from pilotage.worker.job.calls import Calls, open_streams
from pilotage.worker.job.commands import Shell
from pilotage.worker.job.failures import Ending
from pilotage.worker.job.memory import Meter
from pilotage.worker.job.pipes import AgentLink, Descriptors, Task
from pilotage.worker.job.stopping import Stopper

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD, signal.SIGCONT)
_NOTABLE = 1000  # Microseconds. A shorter job is worth neither a wake-up nor a measurement.
_LASTING = 500_000  # From here on, a job's processor time is reported.
_LARGEST_REPORT = 2**24


class ProcessConfig(NamedTuple):
    """What stays the same for all of a process's jobs."""

    context: m.Context
    shell: bool
    shared: bool
    variables: dict[str, str]
    modules: str  # The folder to which the user's modules were copied, or "".
    blobs: str
    cores: int
    gpus: float
    open_files: tuple[int, int]  # The limit that the worker was started with.
    jobs: memoryview  # Cells that the guard reads if the agent dies.
    groups: memoryview
    cell: int
    inherited: memoryview  # A cell for the memory that earlier calls have left in the process.
    stop: memoryview  # A cell for the id of a job that is to stop.
    run: str


def run(config: ProcessConfig, ends: Descriptors, stdout: int, stderr: int) -> NoReturn:
    """Call this right after the fork, with `SIGNALS` blocked."""
    code = 70
    try:
        _detach(ends, stdout, stderr)
        resource.setrlimit(resource.RLIMIT_NOFILE, config.open_files)
        _enter_context(config)
        _JobProcess(config, ends).serve()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _detach(ends: Descriptors, stdout: int, stderr: int) -> None:
    gc.freeze()  # The agent's objects would otherwise close descriptors that are no longer theirs.
    gc.enable()
    internals.forget_exit_handlers()
    os.setpgid(0, 0)
    system.adopt_orphans()
    system.arm_kill_pipe(ends.kill_pipe)
    signal.set_wakeup_fd(-1)
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
        os.dup2(source, target)
    kept = [2, *sorted(ends), max(map(int, os.listdir("/dev/fd"))) + 1]
    for below, above in zip(kept, kept[1:]):
        os.closerange(below + 1, above)
    open_streams()


def _enter_context(config: ProcessConfig) -> None:
    os.environ.clear()
    for name, value in config.variables.items():
        with contextlib.suppress(ValueError, OSError):  # Not a name that a variable can have.
            os.environ[name] = value
    if config.shared:
        sys.path[:] = environment.import_path(config.context.path, sys.path)
    elif config.modules:
        sys.path.insert(0, config.modules)
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None  # It has remembered the agent's $TMPDIR.
    time.tzset()


class _JobProcess:
    def __init__(self, config: ProcessConfig, ends: Descriptors) -> None:
        self._config = config
        self._cores = config.cores
        self._kill_pipe = ends.kill_pipe
        self._agent = AgentLink(ends)
        self._store = BlobStore(config.blobs)
        self._modules = Finder(self._store, config.context.path)
        self._pid = os.getpid()
        self._task = Task(0, 0, b"", None)
        self._began = self._spent = self._trusted_until = 0.0
        self._function, self._capture = b"", False
        self._cpus: Optional[list[int]] = None
        self._runner: Union[Calls, Shell]
        if config.shell:
            self._runner = Shell(ends.kill_pipe, self._set_group)
        else:
            meter, stopper = Meter(config.inherited), Stopper(config.stop)
            self._runner = Calls(config.context, self._store, meter, stopper, self._prepared)
            self._stopper, self._news = stopper, ends.news
            current.run, current.family = config.run, self._family
            self._set_group(self._pid)
            current.describe, current.publish = self._describe, self._publish

    def serve(self) -> None:
        agent, config, clock = self._agent, self._config, system.clock
        first, deadline = 0, 0.0
        rows: list[Any] = []
        while (number := agent.claim()) is not None:
            while not 0 <= number - first < len(rows):
                first, deadline, spec, cpus, resized, rows = agent.batch()
                if resized and isinstance(self._runner, Calls):
                    self._cores = resized[0]
                    self._runner.resize(resized[1])
                if spec:
                    self._function, self._capture, modules, keep = spec
                    if isinstance(self._runner, Calls):
                        self._runner.keeps = keep
                    self._modules.add(modules)
                self._pin(cpus)
                self._cpu_since_last()
            self._task = task = Task._make(rows[number - first])
            self._began = clock()
            if self._began >= deadline:
                agent.finish((m.UNSTARTED, 0, 0, 0, b"", None), False)
                continue
            config.jobs[config.cell] = task.job + 1
            verdict, result, detail = self._run(task)
            if verdict == m.FAILED:
                verdict, result, detail = self._check_node((verdict, result, detail))
            duration = int((clock() - self._began) * 1e6)
            peak = 0
            if duration > _NOTABLE:
                peak, cpu = self._runner.peak(), self._cpu_since_last()
                if duration > _LASTING:
                    detail = detail or m.Detail()
                    detail["cpu"] = round(cpu, 2)
            start = time.time_ns() // 1000 - duration
            # Of jobs that came together, the agent has to hear before the last, to send more.
            is_last_but_one = number - first == max(0, len(rows) - 2)
            urgent = duration > (5 if is_last_but_one else 12) * _NOTABLE
            agent.finish((verdict, start, duration, peak, result, detail), urgent)
        self._runner.close()

    def _run(self, task: Task) -> Ending:
        directory, outgoing = self._config.context.directory, self._store
        if task.more:
            directory = task.more.get("directory", directory)
            outgoing = BlobStore(task.more.get("outgoing", outgoing.folder))
        try:
            os.chdir(directory)
        except OSError as error:
            summary = failures.one_line(f"cannot enter {directory}: {error.strerror}")
            return m.NODE_FAULT, b"", m.Detail(cause="directory", summary=summary)
        if not task.more or "files" not in task.more:
            return self._start(task, directory, outgoing)
        more, extra = task.more, task.more["files"]
        run = os.path.dirname(self._config.blobs)
        if "orders" not in extra:  # The dispatcher looks after its files, and sent only its own.
            extra = {name: extra.get(name, []) for name in ("inputs", "outputs", "arrays")}
            run = ""  # The job's folder lies beside the blobs here, and globs must look into it.
        files = Attempt(directory, run, task.job, task.attempt, extra)

        def start() -> Ending:
            if "arrays" in extra:
                more["arrays"] = files.arrays()
            if files.observed["inputs"]:
                more["version"] = f"{more.get('version', '')} {files.observed['inputs']}"
            return self._start(task, directory, outgoing)

        command = b"" if isinstance(self._runner, Calls) else task.payload
        return outputs.run(files, extra, start, command) if "orders" in extra else start()

    def _start(self, task: Task, directory: str, outgoing: BlobStore) -> Ending:
        if isinstance(self._runner, Calls):
            return self._runner.run(task, self._function, outgoing)
        return self._runner.run(task, self._capture, directory, outgoing)

    def _check_node(self, ending: Ending) -> Ending:
        """Look for a fault of the node behind a failure. A good finding is trusted for a second."""
        if system.clock() >= self._trusted_until:
            folder = self._config.variables.get("TMPDIR") or "/tmp"
            ending = failures.blame_temporary_folder(ending, folder)
            if ending[0] == m.FAILED:
                self._trusted_until = system.clock() + 1
        return ending

    def _cpu_since_last(self) -> float:
        """The processor time of this process and its finished children since the last call."""
        before, self._spent = self._spent, sum(os.times()[:4])
        return self._spent - before

    def _pin(self, cpus: Optional[list[int]]) -> None:
        if cpus and cpus != self._cpus and system.LINUX:
            self._cpus = cpus
            for thread in proc.threads():  # BLAS may have started its own.
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(thread, cpus)

    def _set_group(self, group: int) -> None:
        system.aim_kill_pipe(self._kill_pipe, group)
        self._config.groups[self._config.cell] = group

    def _prepared(self) -> None:
        self._began = system.clock()
        self._cpu_since_last()
        self._agent.tell((pipes.PREPARED,))
        self._agent.wake_agent()

    def _describe(self) -> current.JobContext:
        assert isinstance(self._runner, Calls)
        config, task = self._config, self._task
        resources = self._cores, (task.more or {}).get("memory", 0), config.gpus
        return current.JobContext(self._runner.value, task.job, task.attempt, *resources)

    def _publish(self, value: Any) -> None:
        import cloudpickle

        if os.getpid() != self._pid:  # Its writes could land in the middle of ours.
            return
        data = cloudpickle.dumps(value, 5)
        if len(data) > _LARGEST_REPORT:
            raise ValueError(f"pilotage.report takes up to {_LARGEST_REPORT >> 20} MiB")
        self._tell((pipes.PROGRESS, self._task.job, data))

    def _tell(self, notice: tuple[Any, ...]) -> None:
        with self._stopper.deferred():
            self._agent.tell(notice)
            self._agent.wake_agent()

    def _family(self) -> Any:
        assert isinstance(self._runner, Calls)
        if os.getpid() != self._pid:
            raise RuntimeError("A process that a job has forked cannot submit jobs.")
        return self._runner.family(self._tell, self._news)
