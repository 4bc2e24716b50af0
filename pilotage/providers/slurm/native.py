"""The back end for `use = "bindings"`: pyslurm, whose failures have the commands' words."""

import importlib.util
import math
import re
import shutil
from collections.abc import Sequence
from datetime import datetime

from pilotage import launcher
from pilotage.base.errors import SiteError
from pilotage.providers import child
from pilotage.providers.base import Request
from pilotage.providers.commands import Commands, Reply
from pilotage.providers.outcomes import Busy, Granted, Handle, Rejected, Submitted, Unknown
from pilotage.providers.slurm import asking, replies
from pilotage.site import Site

# sbatch's options, by pyslurm's names. Its own reader of them drops unknown ones in silence.
_OPTIONS = {
    "--begin": "begin_time",
    "--comment": "comment",
    "--exclude": "excluded_nodes",
    "--gpus": "gpus",
    "--gres": "gres_per_node",
    "--licenses": "licenses",
    "--mail-type": "mail_types",
    "--mail-user": "mail_user",
    "--mem-per-cpu": "memory_per_cpu",
    "--nice": "nice",
    "--time": "time_limit",
    "--time-min": "time_limit_min",
    "--wckey": "wckey",
}


def wanted(site: Site) -> bool:
    """Whether to use pyslurm: if the site file says so, or if the commands are not on the path."""
    if site.slurm.use or site.slurm.submit != "sbatch":
        return site.slurm.use == "bindings"
    return not shutil.which("sbatch") and importlib.util.find_spec("pyslurm") is not None


def describe(site: Site, request: Request) -> dict[str, object]:
    """The arguments of pyslurm's JobSubmitDescription."""
    asked, slurm, options = (request.site or site).allocation, site.slurm, _options(site)
    omit = asking.omitted(site)
    gres = [options.get("gres_per_node"), "gpus" not in omit and asked.gpus and f"gpu:{asked.gpus}"]
    values = options | {
        "name": request.name,
        "script": asking.script(request),
        "working_directory": str(request.folder.absolute()),
        "standard_output": asking.literal(str(request.folder.absolute() / launcher.LOG)),
        "log_files_open_mode": "append",
        "nodes": asking.node_range(asked),
        **({"ntasks_per_node": 1} if asked.least.nodes else {"ntasks": asked.nodes}),
        "time_limit_min": options.get("time_limit_min") or _minutes(asked.least.walltime),
        "cpus_per_task": "cores" not in omit and asked.cores,
        "memory_per_node": "memory" not in omit and asking.megabytes(asked.memory),
        "gres_per_node": ",".join(part for part in gres if part),
        "temporary_disk_per_node": "disk" not in omit and asking.megabytes(asked.disk),
        "time_limit": options.get("time_limit") or _minutes(asked.walltime),
        "partitions": slurm.partition,
        "account": slurm.account,
        "qos": slurm.qos,
        "constraints": slurm.constraint,
        "reservations": slurm.reservation,
        "required_nodes": slurm.nodelist,
        "excluded_nodes": ",".join(asking.excluded(site, request)),
        "resource_sharing": slurm.exclusive and "exclusive",
    }
    given = {name: value for name, value in values.items() if value}
    return {**given, "is_requeueable": False, "kill_on_node_fail": False}


def refusal(error: child.Raised) -> Busy | Rejected | Unknown:
    if error.errno is None:  # pyslurm itself turned the description down.
        return Rejected(f"pyslurm: {error.said}", "slurm.use" if error.importing else "slurm")
    return replies.refusal(Reply(1, stderr=f"{error.said} (SLURM error {error.errno})"))


class PySlurm:
    """It reaches only the default cluster."""

    def __init__(self, site: Site, commands: Commands) -> None:
        self._site = site
        self._commands = commands
        _options(site)
        if problem := self._unusable():
            raise SiteError(
                f"{site.source}: slurm.use: {problem}. Install the pyslurm release that matches "
                'this SLURM\'s version, or set use = "commands".'
            )

    def render(self, request: Request) -> str:
        arguments = "".join(f"    {k}={v!r},\n" for k, v in describe(self._site, request).items())
        return f"pyslurm.JobSubmitDescription(\n{arguments}).submit()"

    def submit(self, request: Request) -> Submitted:
        answer = self._call("submit", describe(self._site, request))
        if isinstance(answer, child.Returned):
            return Granted(Handle(request.name, answer.value))
        return refusal(answer) if isinstance(answer, child.Raised) else answer

    def queue(self, cluster: str) -> list[replies.Row] | Unknown:
        answer = self._call("queue")
        if not isinstance(answer, child.Returned):
            return Unknown(answer.said)
        return [
            replies.Row(id, state, nodes or "", _date(start), name or "", reason or "None")
            for id, state, nodes, start, name, reason in answer.value
        ]

    def healthy(self, cluster: str, nodes: Sequence[str]) -> set[str] | Unknown:
        answer = self._call("states", nodes)
        if not isinstance(answer, child.Returned):
            return Unknown(answer.said)
        flags = {node: state.lower().split("+") for node, state in answer.value.items()}
        return {node for node in flags if all(map(replies.in_service, flags[node]))}

    def cancel(self, cluster: str, ids: Sequence[str]) -> Unknown | None:
        answer = self._call("cancel", ids)
        return None if isinstance(answer, child.Returned) else Unknown(answer.said)

    def _unusable(self) -> str:
        answer = self._call("version")
        if not isinstance(answer, child.Returned):
            return f"pyslurm cannot be loaded: {answer.said}"
        # After an upgrade of SLURM, an old pyslurm can still load, and then misreads its replies.
        ours = _release(answer.value)
        theirs = _release(self._commands.run(["sinfo", "--version"]).stdout)
        if ours and theirs and ours != theirs:
            return f"pyslurm is for SLURM {ours}, but this is SLURM {theirs}"
        return ""

    def _call(self, function: str, *arguments: object) -> child.Answer:
        return child.call(self._commands, f"{__package__}.bindings:{function}", *arguments)


def _options(site: Site) -> dict[str, str]:
    found = {}
    for word in site.slurm.options:
        option, _, value = word.partition("=")
        if option not in _OPTIONS or not value:
            raise SiteError(
                f"{site.source}: slurm.options: pyslurm cannot be given {word}. It takes "
                f'{", ".join(_OPTIONS)}, each as --name=value. For others, set use = "commands".'
            )
        if word.lower() != "--mail-type=none":  # The default, for which pyslurm has no word.
            found[_OPTIONS[option]] = value
    return found


def _minutes(seconds: float | None) -> int:
    return math.ceil((seconds or 0) / 60)


def _release(text: str) -> str:
    found = re.search(r"(\d+)\.(\d+)\.\d", text)
    return f"{found[1]}.{found[2]:0>2}" if found else ""


def _date(seconds: int | None) -> str:
    return datetime.fromtimestamp(seconds).isoformat() if seconds else ""
