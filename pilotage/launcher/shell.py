"""The bash script that an allocation runs.

It has two stages. The first runs once and starts the second on every node. The second, which
the argument `node` selects, prepares the node and becomes its worker. Other arguments go to srun.
"""

import os
import re
import sys
from pathlib import Path
from shlex import quote

from pilotage.launcher import container, environment
from pilotage.rundir.ticket import BUNDLE, TICKET
from pilotage.site import Site, traits

SCRIPT = "start.sh"
LOG = "allocation.log"

_FAIL = """\
pilotage_fail() { echo "pilotage: on $HOSTNAME, $*" >&2; exit 78; }"""

# The worker gives jobs what has changed since, on top of their submitter's variables.
_SNAPSHOT = 'export PILOTAGE_BEFORE_INIT="$(env -u PILOTAGE_BEFORE_INIT)"'

# Not `set -e`: what `module` or `conda activate` do inside themselves is their own business.
_INIT = """\
pilotage_check() {
    (($3 > 1)) || pilotage_fail "worker.init failed with status $1 at: $2"
}
trap 'pilotage_check $? "$BASH_COMMAND" ${#BASH_SOURCE[@]}' ERR
eval %s
trap - ERR
set +eu"""


def name(site: Site) -> str:
    """The launcher in effect."""
    return site.worker.launcher or traits(site).launcher


def srun(nodes: str) -> list[str]:
    """The command that runs one task on each node, with all that the allocation has there."""
    return [
        "srun",
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        "--whole",
        "--cpu-bind=none",
        "--overlap",  # Multi-node jobs start steps of their own.
        "--mpi=none",
        "--export=ALL",
        # One node's death, or one worker's leaving, must not end the others.
        "--no-kill",
        "--kill-on-bad-exit=0",
        "--wait=0",
    ]


def script(site: Site, folder: Path | None, *, home: Path | None = None) -> str:
    """The script's text. `folder` holds the worker and its ticket.

    If `folder` is None, they are sent from the folder `home` to where the script starts.
    """
    place = '"$PWD"' if folder is None else quote(os.path.abspath(folder))
    lines = ["#!/bin/bash", _FAIL, f"pilotage_folder={place}"]
    lines.append("unset SLURM_JWT  # srun cannot work with a token.")
    lines += _granted_time(site)
    if name(site) != "single":
        lines += ["if [[ ${1-} != node ]]; then", *_spread(site), "exit", "fi"]
    if site.worker.init or site.worker.environment or site.worker.container:
        lines.append("export PILOTAGE_STARTED=$(date +%s)  # Walltime runs during preparation.")
        if name(site) != "mpiexec":
            lines.append(_SNAPSHOT)
    lines += _init(site)
    lines.append('cd -- "$pilotage_folder" || pilotage_fail "the run directory cannot be reached"')
    return "\n".join([*lines, *_become_worker(site, folder, home), ""])


def write(site: Site, folder: Path) -> Path:
    """Put the script in the allocation's folder. Raises OSError."""
    path = folder / SCRIPT
    path.write_bytes(os.fsencode(script(site, folder)))
    path.chmod(0o700)
    return path


def _granted_time(site: Site) -> list[str]:
    """Tell the workers when an allocation ends whose length the scheduler chose."""
    least, command = site.allocation.least.walltime, traits(site).end_time
    if not (least and command):
        return []
    # SLURM's own variable is missing before 23.02. Without an answer, the workers count on the
    # shortest time that was asked for.
    return [
        "if [[ ${1-} != node ]]; then",
        f"    pilotage_end=$({command} | grep -Ex '[0-9]+')",
        f"    export SLURM_JOB_END_TIME=${{pilotage_end:-$(($(date +%s) + {least:.0f}))}}",
        "fi",
    ]


def _spread(site: Site) -> list[str]:
    nodes = str(site.allocation.nodes or 1)
    if variable := traits(site).node_count:
        nodes = f'"${{{variable}:-{nodes}}}"'
    if name(site) == "srun":
        # Where a site sets OOMKillStep, one job out of memory would end every worker. The option
        # for this is unknown before 24.11.
        before = ["export SLURM_OOM_KILL_STEP=0"]
        command = " ".join([*srun(nodes), '"$@"'])
    else:
        before = [
            _SNAPSHOT,
            *_init(site),  # It may be what provides mpiexec.
            'command -v mpiexec >/dev/null || pilotage_fail "mpiexec was not found." '
            '"Load it in worker.init, or change worker.launcher."',
            "case $(mpiexec --version 2>&1) in",
            "*Open*) pilotage_spread=(--map-by ppr:1:node --bind-to none) ;;",
            "*) pilotage_spread=(-ppn 1) ;;",
            "esac",
        ]
        command = f'mpiexec -n {nodes} "${{pilotage_spread[@]}}"'
    return [
        *before,
        # No exec, and a trap: srun answers SIGTERM by killing its tasks, and so does the end of
        # this script. Either would rob the jobs of their grace period.
        "trap : TERM",
        "export -n HOSTNAME",  # SLURM exports it, and every node would have the first one's name.
        f'{command} bash "$pilotage_folder/{SCRIPT}" node',
    ]


def _init(site: Site) -> list[str]:
    init = os.fsdecode(site.worker.init.encode())  # Bash gets the site file's UTF-8 in any locale.
    if not init:
        return []
    lines = []
    if re.search(r"\b(module|ml)\b", init):  # A function, which only login shells define.
        lines.append("type module >/dev/null 2>&1 || source /etc/profile")
    if os.path.isabs(site.source):  # Its relative paths start where the file's other paths do.
        lines.append(f"cd -- {quote(os.path.dirname(site.source))} 2>/dev/null")
    return [*lines, _INIT % quote(init)]


def _become_worker(site: Site, folder: Path | None, home: Path | None) -> list[str]:
    shipped = folder is None and not site.worker.shared_filesystem
    lines = environment.activate(site, shipped=shipped)
    if site.worker.python:
        lines.append(f"pilotage_python={quote(site.worker.python)}")
    elif site.worker.environment:
        lines.append("pilotage_python=$pilotage_environment/bin/python")
    elif site.worker.container:
        lines.append("pilotage_python=python3")
    else:
        lines.append(f"pilotage_python={quote(sys.executable)}")
        lines.append("[[ -x $pilotage_python ]] || pilotage_python=python3")
    start = f'"$pilotage_python" "$pilotage_folder/{BUNDLE}" "$pilotage_folder/{TICKET}"'
    if site.worker.container:
        lines += container.enter(site, folder or home, shipped=shipped)
        return [*lines, f'exec "${{pilotage_enter[@]}}" {start}']
    return [
        *lines,
        'command -v -- "$pilotage_python" >/dev/null ||',
        '    pilotage_fail "no Python was found at $pilotage_python." \\',
        '        "Set worker.python, or load one in worker.init."',
        f"exec -- {start}",
    ]
