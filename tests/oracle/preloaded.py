"""Runs Pilotage's programs in forks of a process that has imported it all.

A run starts four Pythons, and their imports take most of a small run's time. Each program still
gets a process of its own, so signals, sockets and files behave as they always do.
"""

import atexit
import ctypes
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import socket
import ssl
import subprocess
import sys
import threading
import time
import traceback
import types
from typing import NamedTuple

_UNUSED = ("pilotage.web", "pilotage.joblib", "pilotage.parsl", "pilotage.worker.zip_init")
_UNUSED += (
    "pilotage.providers.conformance",
    "pilotage.providers.slurm.",
    "pilotage.providers.htcondor.",
)
_clock_readers = []  # The modules that note, as they are imported, when the command began.


class Request(NamedTuple):
    command: list[str]
    folder: str
    environment: dict[str, str]


def load(address):
    """Import Pilotage, and have its requests for another Python sent to the socket `address`."""
    import pilotage

    for module in pkgutil.walk_packages(pilotage.__path__, "pilotage."):
        if not module.name.startswith(_UNUSED) and not module.name.endswith(".__main__"):
            loaded = importlib.import_module(module.name)
            _clock_readers.extend([loaded] * hasattr(loaded, "BEGAN"))
    _warm_up()
    _Popen.address = address
    subprocess.Popen = _Popen
    gc.freeze()


def _warm_up():
    """Do once what every run would do alike."""
    import typer.main

    from pilotage import site
    from pilotage.cli.app import app
    from pilotage.ledger import credentials

    command = typer.main.get_command(app)
    typer.main.get_command = lambda _: command
    command.commands["run"].make_context("run", ["file", "--run", "run", "--site", "site"])
    credentials.issue("")
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    site.decode(site.encode(site.load("local")))


def is_ours(command):
    program = os.path.basename(command[0])
    return program.startswith(("python", "pilotage")) or command[-1].endswith("/start.sh")


def become(command):
    """Do what `os.execvp` would, in a process that has its folder, streams and environment."""
    code = 1
    try:
        _run(command)
        code = 0
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        try:
            sys.excepthook(type(error), error, error.__traceback__)
        except SystemExit as stop:
            code = stop.code
    try:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        ctypes.CDLL(None).exit(code)  # Unlike `os._exit`, it calls the C library's exit handlers.


def _run(command):
    from pilotage import cli, worker

    for module in _clock_readers:
        module.BEGAN = time.time()
    match [os.path.basename(command[0]), *(word for word in command[1:] if word != "-P")]:
        case ["bash", script]:
            os._exit(worker.main(os.path.join(os.path.dirname(script), "ticket.json")))
        case ["pilotage", *arguments]:
            sys.argv = ["pilotage", *arguments]
            cli.main()
        case [_, "-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [_, script, *arguments]:
            sys.argv = [script, *arguments]
            sys.path.insert(0, os.getcwd())
            main = sys.modules["__main__"] = types.ModuleType("__main__")
            main.__file__ = os.path.abspath(script)
            with open(script) as file:
                exec(compile(file.read(), main.__file__, "exec"), vars(main))


class _Popen(subprocess.Popen):
    """Asks the preloaded process for a fork, which answers with its id and later its status."""

    address = None
    _server = None

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        command = list(map(os.fspath, args))
        if not is_ours(command):
            return super()._execute_child(
                args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest
            )
        assert not pass_fds
        ends = rest[3:9]  # Both ends of the pipes for input, output and errors.
        streams = [
            number if end < 0 else end for number, end in enumerate(ends[i] for i in (0, 3, 5))
        ]
        request = Request(command, os.path.abspath(cwd or "."), dict(env or os.environ))
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.connect(self.address)
        socket.send_fds(self._server, [pickle.dumps(request)], streams)
        self.pid = int(self._server.recv(32))
        self._child_created = True
        self._close_pipe_fds(*ends)

    def _try_wait(self, flags):
        if self._server is None:
            return super()._try_wait(flags)
        try:
            return self.pid, int(self._server.recv(32, socket.MSG_DONTWAIT if flags else 0) or 0)
        except BlockingIOError:
            return 0, 0

    def _internal_poll(self, *arguments, **options):
        if self._server is None:
            return super()._internal_poll(*arguments, **options)
        if self.returncode is None and self._waitpid_lock.acquire(blocking=False):
            try:
                pid, status = self._try_wait(os.WNOHANG)
                if pid:
                    self._handle_exitstatus(status)
            finally:
                self._waitpid_lock.release()
        return self.returncode
