"""A provider whose scheduler is tmux: each allocation is a session on this machine."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from pilotage import SiteError
from pilotage.providers import (
    Busy,
    Granted,
    Handle,
    Provider,
    Request,
    Running,
    Site,
    Status,
    Submitted,
    Unknown,
    worker_script,
)

# What tmux says when there is no session, or not the one named.
ABSENT = ("no server running", "No such file", "no current target", "can't find session")


class TmuxProvider(Provider):
    def __init__(self, site: Site, allocations: Path) -> None:
        super().__init__(site, allocations)
        # The site file's [tmux] table arrives unchecked.
        if unknown := site.plugin.keys() - {"server"}:
            raise SiteError(f"{site.source}: tmux.{min(unknown)}: the only key here is server.")
        if not shutil.which("tmux"):
            raise SiteError(f"{site.source}: provider: tmux is not on the path. Install it.")
        self.tmux = ["tmux", "-f", "/dev/null", "-L", str(site.plugin.get("server", "pilotage"))]

    def render(self, request: Request) -> str:
        command = shlex.join([*self.tmux, *self.new_session(request)])
        return f"{command}\n\n{worker_script(self.site, request.folder)}"

    def submit(self, request: Request) -> Submitted:
        script = worker_script(self.site, request.folder)
        try:
            (request.folder / "start.sh").write_bytes(os.fsencode(script))
        except OSError as error:
            return Busy(str(error), ambiguous=True)
        reply = self.ask(*self.new_session(request), cwd=request.folder)
        if isinstance(reply, Unknown):
            return reply  # The session may exist. If so, a poll finds it by its name.
        if reply.returncode != 0:
            return Busy(reply.stderr.strip(), ambiguous=True)
        return Granted(Handle(request.name, reply.stdout.strip()))

    def poll(self, prefix: str, known: Sequence[Handle]) -> Mapping[Handle, Status] | Unknown:
        reply = self.ask("list-sessions", "-F", "#{session_id} #{session_name}")
        if isinstance(reply, Unknown):
            return reply
        if reply.returncode != 0 and not any(words in reply.stderr for words in ABSENT):
            return Unknown(reply.stderr.strip())  # An empty answer would say that all have ended.
        sessions = (line.split(" ", 1) for line in reply.stdout.splitlines())
        # tmux forgets a session when it ends, so those are left out.
        return {Handle(name, id): Running() for id, name in sessions if name.startswith(prefix)}

    def cancel(self, handles: Sequence[Handle]) -> Unknown | None:
        for handle in handles:
            # By name, because tmux reuses ids when its server restarts.
            reply = self.ask("kill-session", "-t", f"={handle.name}")
            if isinstance(reply, Unknown):
                return reply
            if reply.returncode != 0 and not any(words in reply.stderr for words in ABSENT):
                return Unknown(reply.stderr.strip())
        return None

    def new_session(self, request: Request) -> list[str]:
        # It starts in the allocation's folder, so that no path has to be quoted.
        start = "exec bash start.sh >tmux.log 2>&1"
        return ["new-session", "-dP", "-F", "#{session_id}", "-s", request.name, "sh", "-c", start]

    def ask(
        self, *arguments: str, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str] | Unknown:
        command = [*self.tmux, *arguments]
        try:
            reply = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            return Unknown(str(error))
        if "server exited" in reply.stderr:  # It was leaving with its last session: ask anew.
            return self.ask(*arguments, cwd=cwd)
        return reply
