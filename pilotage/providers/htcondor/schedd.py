"""The two ways to talk to a schedd. A schedd named "" is the default one."""

import importlib.util
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pilotage.base.errors import SiteError
from pilotage.providers import child
from pilotage.providers.commands import Commands
from pilotage.providers.htcondor import replies
from pilotage.providers.htcondor.replies import ATTRIBUTES, Ad
from pilotage.providers.outcomes import Busy, Rejected, Unknown
from pilotage.site import Site

# A hung schedd fails a query after 20 s, but never a submission.
TIME_LIMIT = 60.0
# The history is one large file, read from its end. What we look for has only just left the queue.
HISTORY_LIMIT = 15.0

Action = Literal["Remove", "Release"]
_log = logging.getLogger(__name__)


class ByCommands:
    submit_line = "condor_submit -terse - < job.sub"  # For people to read.

    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def analyse(self, schedd: str, job: str) -> str:
        command = ["condor_q", *_named(schedd), "-better-analyze", f"{job}.0"]
        return self._commands.run(command, limit=TIME_LIMIT).stdout

    def submit(self, description: str, folder: Path) -> str | Busy | Rejected | Unknown:
        """Returns the new job's id."""
        reply = self._commands.run(
            ["condor_submit", "-terse", "-"], stdin=description, cwd=folder, limit=TIME_LIMIT
        )
        if job := replies.accepted(reply.stdout):
            if reply.stderr.strip():  # A missubmit_line command only warns.
                _log.warning("condor_submit said: %s", reply.stderr.strip())
            return job
        # It reports trouble with credentials on standard output.
        said = f"{reply.stdout}\n{reply.stderr}".strip()[-2000:] or reply.said
        return replies.refusal(said) if reply.exit else Unknown(reply.said)

    def query(self, schedd: str, constraint: str) -> list[Ad] | Unknown:
        return self._ads(["condor_q", *_named(schedd), "-constraint", constraint], TIME_LIMIT)

    def history(self, schedd: str, constraint: str, count: int) -> list[Ad] | Unknown:
        which = ["-constraint", constraint, "-match", str(count)]
        return self._ads(["condor_history", *_named(schedd), *which], HISTORY_LIMIT)

    def _ads(self, command: Sequence[str], limit: float) -> list[Ad] | Unknown:
        command = [*command, "-json", "-attributes", ",".join(ATTRIBUTES)]
        reply = self._commands.run(command, limit=limit)
        return replies.ads(reply.stdout) if reply.exit == 0 else Unknown(replies.gist(reply.said))

    def act(self, schedd: str, action: Action, constraint: str) -> Unknown | None:
        program = {"Remove": "condor_rm", "Release": "condor_release"}[action]
        command = [program, *_named(schedd), "-constraint", constraint]
        reply = self._commands.run(command, limit=TIME_LIMIT)
        if reply.exit == 0:
            return None
        # These words stand for "none is left" and for any other failure alike.
        if "Couldn't find/" in reply.stderr:
            left = self.query(schedd, f"({constraint}) && JobStatus != {replies.REMOVED}")
            if left == []:
                return None
        return Unknown(replies.gist(reply.said))


class ByBindings(ByCommands):
    """The bindings have no analysis, so that still takes condor_q."""

    submit_line = "htcondor2.Schedd().submit(htcondor2.Submit(<job.sub>))"

    def submit(self, description: str, folder: Path) -> str | Busy | Rejected | Unknown:
        answer = self._call("submit", description, cwd=folder)
        if isinstance(answer, child.Returned):
            return str(answer.value)
        if isinstance(answer, Unknown):
            return answer
        if answer.importing:
            return Rejected(f"The htcondor package cannot be loaded: {answer.said}", "htcondor.use")
        return replies.refusal(answer.said)

    def query(self, schedd: str, constraint: str) -> list[Ad] | Unknown:
        return _returned_ads(self._call("query", schedd, constraint, ATTRIBUTES))

    def history(self, schedd: str, constraint: str, count: int) -> list[Ad] | Unknown:
        answer = self._call("history", schedd, constraint, ATTRIBUTES, count, limit=HISTORY_LIMIT)
        return _returned_ads(answer)

    def act(self, schedd: str, action: Action, constraint: str) -> Unknown | None:
        answer = self._call("act", schedd, action, constraint)
        return None if isinstance(answer, child.Returned) else Unknown(answer.said)

    def _call(
        self, function: str, *arguments: object, cwd: Path | None = None, limit: float = 0
    ) -> child.Answer:
        name = f"{__package__}.bindings:{function}"
        return child.call(self._commands, name, *arguments, cwd=cwd, limit=limit or TIME_LIMIT)


def choose(site: Site, commands: Commands) -> ByCommands:
    """The way that the site file names, or else the commands if present. Raises SiteError."""
    use = site.htcondor.use
    if use != "bindings" and shutil.which("condor_submit"):
        return ByCommands(commands)
    if use != "commands" and importlib.util.find_spec("htcondor2"):
        return ByBindings(commands)
    if use == "bindings":
        raise SiteError(
            f'{site.source}: htcondor.use is "bindings", but the htcondor package is missing or '
            'older than 24. Install pilotage[htcondor], or set use = "commands".'
        )
    raise SiteError(
        f'{site.source}: provider is "htcondor", but condor_submit is not on the path. '
        "Run this on one of the pool's access points."
    )


def _named(schedd: str) -> list[str]:
    return ["-name", schedd] if schedd else []


def _returned_ads(answer: child.Answer) -> list[Ad] | Unknown:
    return list(answer.value) if isinstance(answer, child.Returned) else Unknown(answer.said)
