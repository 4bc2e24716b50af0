"""Builds submit descriptions and constraints. No I/O.

HTCondor expands macros even inside quotes, and has no escape for some characters. So no path is
ever written into a description: it is submitted from the allocation's folder, and names the
files there.
"""

import math
import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from pilotage.base.errors import SiteError
from pilotage.providers.outcomes import Handle
from pilotage.rundir.ticket import BUNDLE, KEY, SPOOL, TICKET
from pilotage.site import Site
from pilotage.site.types import without_ranges

NAME = "PilotName"  # The job attribute that holds an allocation's name.
SCRIPT = "sandbox.sh"
# A dispatcher deals with a hold at its next poll. This is for holds that no dispatcher sees.
ABANDONED = "JobStatus == 5 && time() - EnteredCurrentStatus > 3600"

_SIZES = {
    "request_cpus": "cores",
    "request_memory": "memory",
    "request_gpus": "gpus",
    "allowed_job_duration": "walltime",
}
_HOST = re.compile(r"[\w.-]+", re.ASCII)
_OURS = frozenset(
    {
        *("executable", "transfer_executable", "arguments", "args", "queue"),
        *("initialdir", "initial_dir", "iwd", "output", "error"),
        *("should_transfer_files", "when_to_transfer_output", "transfer_output_files"),
        *("output_destination", f"+{NAME.lower()}", f"my.{NAME.lower()}"),
    }
)


def complete(site: Site) -> Site:
    """Raises SiteError for a raw command that would break the description."""
    for command, value in site.htcondor.submit.items():
        where = f"{site.source}: htcondor.submit.{command}"
        if command.lower() in _OURS:
            raise SiteError(f"{where} is set by Pilotage, to start its worker. Remove it.")
        if re.search(r"[\n\r\0]|\\\s*\Z", value):
            raise SiteError(
                f"{where} has a line break, or ends in a backslash, which HTCondor would read "
                "as part of another command. Write the value on one line."
            )
    # A raw command replaces ours, so a range for the same thing would change nothing.
    raw = map(str.lower, site.htcondor.submit)
    fixed = [_SIZES[command] for command in raw if command in _SIZES]
    return without_ranges(site, *fixed) if fixed else site


def unusable(folder: str) -> str:
    """Why HTCondor cannot run a job from this folder, or ""."""
    found = re.search(r"\$\$\(|[\n\r]", folder)
    if not found:
        return ""
    return f"HTCondor cannot use {folder!r}, because of the {found[0]!r}. Rename the run directory."


def describe(site: Site, name: str, files: Sequence[str], exclude: Iterable[str] = ()) -> str:
    """The description of one allocation. `files` travel besides the worker's own three."""
    raw = {command.lower(): (command, value) for command, value in site.htcondor.submit.items()}

    def also(command: str) -> str:
        return raw.pop(command, ("", ""))[1].strip()

    asked = site.allocation
    inputs = [*files, BUNDLE, TICKET, KEY, also("transfer_input_files")]
    stated = site.htcondor.requirements or ""
    ours = {
        "executable": "/bin/bash",
        "transfer_executable": "false",
        "arguments": SCRIPT,
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": ", ".join(filter(None, inputs)),
        "transfer_output_files": SPOOL,
        "output": "stdout.log",
        "error": "stderr.log",
        f"MY.{NAME}": _string(name),
        "batch_name": quote(name, safe=""),
        "request_cpus": asked.cores,
        "request_memory": asked.memory and f"{math.ceil(asked.memory / 2**20)}MB",
        "request_disk": asked.disk and f"{math.ceil(asked.disk / 2**10)}KB",
        "request_gpus": asked.gpus,
        # Not allowed_execute_duration, which 23.9 ignores for a job that starts within a second.
        "allowed_job_duration": asked.walltime and math.ceil(asked.walltime),
        "requirements": _join("&&", stated, also("requirements"), _not_on(exclude)),
        "periodic_remove": _join("||", ABANDONED, also("periodic_remove")),
    }
    commands = [(key, value) for key, value in ours.items() if value and key.lower() not in raw]
    return "".join(f"{key} = {value}\n" for key, value in [*commands, *raw.values()]) + "queue\n"


def starting_with(prefix: str) -> str:
    """A constraint for the allocations whose names start so."""
    text = _string(prefix)
    return f"substr({NAME}, 0, {len(text) - 2}) =?= {text}"


def one_of(handles: Iterable[Handle]) -> str:
    """A constraint for these allocations. It names them too, because a schedd can reuse ids."""
    return " || ".join(
        f"(ClusterId == {int(handle.id)} && {NAME} =?= {_string(handle.name)})"
        for handle in handles
    )


def _string(name: str) -> str:
    # Percent-encoding leaves nothing that a submit file or a ClassAd would interpret.
    return f'"{quote(name, safe="")}"'


def _join(operator: str, *expressions: str) -> str:
    return f" {operator} ".join(f"({text.strip()})" for text in expressions if text.strip())


def _not_on(nodes: Iterable[str]) -> str:
    # A node may know itself by its short name, while the pool knows its full one.
    names = ", ".join(f'"{node}"' for node in nodes if _HOST.fullmatch(node))
    return names and (
        f"!member(TARGET.Machine, {{{names}}}) && "
        f'!member(split(TARGET.Machine, ".")[0], {{{names}}})'
    )
