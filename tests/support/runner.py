"""Run commands as a user would, in a folder of their own, and leave nothing running."""

import contextlib
import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import psutil

from tests.support.waiting import wait_until

# Dispatchers and workers detach from their parents, but they inherit this variable.
MARK = "TEST_RUNNER_MARK"


class Runner:
    def __init__(self, folder, interpreter=sys.executable):
        self.folder = Path(folder)
        self.interpreter = Path(interpreter)
        self.mark = uuid.uuid4().hex
        self.environment = {
            **os.environ,
            MARK: self.mark,
            "PATH": f"{self.interpreter.parent}:{os.environ['PATH']}",
        }
        self._started = []

    def write(self, name, text):
        """Write a file under the folder, with its indentation removed, and return its path."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def popen(self, *command, host="submit", env=None, **options):
        """Start a command. Unless `options` say otherwise its output is piped, as text."""
        defaults = {
            "cwd": self.folder,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
        }
        words = self._wrap([str(word) for word in command], host, env or {})
        process = subprocess.Popen(words, env=self.environment, **defaults | options)
        self._started.append(process)
        return process

    def run(self, *command, check=False, timeout=120, input=None, **options):
        """Run a command to its end, and return the CompletedProcess."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.popen(*command, **options)
        try:
            out, err = process.communicate(input, timeout)
        except subprocess.TimeoutExpired as late:
            said = f"{late.stdout or ''}\n{late.stderr or ''}\n{self.logs()}"
            raise AssertionError(f"{command} ran for over {timeout} s\n{said}") from None
        if check:
            assert process.returncode == 0, f"{command}: exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def pilotage(self, *arguments, **options):
        return self.run("pilotage", *arguments, **options)

    def script(self, source, name="script.py"):
        """Write a Python script, and return the command that runs it."""
        return [self.interpreter, self.write(name, source)]

    def python(self, source, *arguments, **options):
        return self.run(*self.script(source), *arguments, **options)

    def logs(self):
        """The end of every log under the folder, for the message of a failed test."""
        paths = (path for path in sorted(self.folder.rglob("*.log")) if path.is_file())
        return "\n".join(f"--- {p}\n{p.read_text(errors='replace')[-2000:]}" for p in paths)

    def processes(self):
        """The live processes that descend from this runner's commands."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get(MARK) == self.mark:
                    found.append(process)
        return found

    def close(self):
        def none_left():
            left = self.processes()
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            return not left

        for process in self._started:
            process.kill()
        wait_until(none_left)
        for process in self._started:
            with contextlib.suppress(BrokenPipeError), process:
                pass

    def _wrap(self, command, host, variables):
        assert host == "submit", "only a cluster has other hosts"
        settings = [f"{name}={value}" for name, value in variables.items()]
        return ["env", *settings, *command] if settings else command
