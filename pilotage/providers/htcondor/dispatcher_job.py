"""The dispatcher as a job of HTCondor's local universe, which the schedd runs and restarts."""

import os
import re
from pathlib import Path
from shlex import quote

from pilotage import launcher
from pilotage.base.errors import Tempfail
from pilotage.providers.commands import Commands
from pilotage.providers.htcondor import description, replies, schedd
from pilotage.providers.outcomes import Granted, Handle, Rejected, Status, Submitted, Unknown
from pilotage.site import Site

# Of [htcondor.submit], these say who the user is, which a schedd may require of every job.
_KEPT = re.compile(r"\+|my\.|accounting_group|use_oauth_services", re.IGNORECASE)
# These belong to the login session, which the job outlives, or bash sets them itself.
_SESSION = re.compile(r"(TMPDIR|XDG_RUNTIME_DIR|KRB5CCNAME|PWD|OLDPWD|SHELLOPTS|BASHOPTS|_)$")
# It is restarted after a signal, and when it exits 75 to hand the run over.
_FINISHED = f"ExitBySignal =!= true && ExitCode =!= {Tempfail.exit_code}"


class HTCondorJob:
    queues_successor = False

    def __init__(self, site: Site, name: str, folder: Path) -> None:
        self._site, self._name, self._folder = site, name, folder
        self._schedd = schedd.choose(site, Commands())

    def prologue(self) -> list[str]:
        """Many pools forbid `getenv`, so the script brings the environment."""
        return [
            f"export {name}={quote(value)}"
            for name, value in os.environ.items()
            if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not _SESSION.match(name)
        ]

    def check(self) -> Rejected | None:
        problem = description.unusable(str(self._folder.resolve()))
        return Rejected(problem) if problem else None

    def submit(self) -> Submitted:
        """Replace any earlier job, whose dispatcher then hands the run over."""
        if failure := self._schedd.act("", "Remove", description.starting_with(self._name)):
            return failure
        commands = {
            **{key: text for key, text in self._site.htcondor.submit.items() if _KEPT.match(key)},
            "universe": "local",
            "executable": "/bin/bash",
            "arguments": launcher.SCRIPT,
            "output": "$(Cluster).log",
            "error": "$(Cluster).log",
            f"MY.{description.NAME}": f'"{self._name}"',
            "batch_name": self._name,
            "on_exit_remove": _FINISHED,
            "periodic_remove": description.ABANDONED,
        }
        text = "".join(f"{key} = {value}\n" for key, value in commands.items()) + "queue\n"
        answer = self._schedd.submit(text, self._folder)
        return Granted(Handle(self._name, answer)) if isinstance(answer, str) else answer

    def withdraw(self) -> Unknown | None:
        waiting = f"JobStatus == {replies.IDLE} || JobStatus == {replies.HELD}"
        ours = description.starting_with(self._name)
        return self._schedd.act("", "Remove", f"({ours}) && ({waiting})")

    def status(self) -> Status | Unknown | None:
        live = f"({description.starting_with(self._name)}) && JobStatus < {replies.REMOVED}"
        ads = self._schedd.query("", live)
        if isinstance(ads, Unknown):
            return ads
        statuses = (replies.status(ad) for ad in ads)
        return next((one for one in statuses if not isinstance(one, replies.Release)), None)
