"""Starts a worker inside the image that `[worker] container` names."""

import os
import re
from pathlib import Path
from shlex import quote

from pilotage.site import Site

SHIPPED = "image.sif"  # An image file's name where it travels with the worker.

# An image has its own folders of these names, which a bind must not hide.
_SYSTEM = frozenset({"etc", "opt", "run", "usr", "var"})

_ENGINE = """\
pilotage_engine=$(type -P {engines} | head -n 1)
[[ $pilotage_engine ]] ||
    pilotage_fail "worker.container needs {needs}, which was not found. Load it in worker.init."
pilotage_enter=("$pilotage_engine" {options})
pilotage_bound=/
for pilotage_path in {paths} "$pilotage_folder" "${{pilotage_environment-}}"; do
    [[ -d $pilotage_path && $pilotage_path/ != "$pilotage_bound"/* ]] || continue
    [[ $pilotage_path != *[,:\\"]* ]] ||
        pilotage_fail "a container cannot be given $pilotage_path." \\
            "Use a path without commas, colons and double quotes."
    pilotage_bound=$pilotage_path
    pilotage_enter+=({bind} "$pilotage_path:$pilotage_path")
done"""

# Apptainer passes on the caller's variables, except PATH. It also leaves the job's mount
# namespace. HTCondor's would then vanish, and with it the path by which a relocatable Apptainer
# finds its own files, so an open file keeps it.
_APPTAINER = """\
[[ ! -r /proc/self/ns/mnt ]] || exec 8</proc/self/ns/mnt
[[ ! ${pilotage_environment-} ]] || export APPTAINERENV_PREPEND_PATH=$pilotage_environment/bin"""

# Docker and Podman pass on only the variables that are named. Values stay off the command line,
# which other users can read. An empty PILOTAGE_BEFORE_INIT lets the image's variables win.
_OCI = """\
export PILOTAGE_BEFORE_INIT=
for pilotage_name in $(compgen -e); do
    case $pilotage_name in
    PATH | LD_* | PYTHONHOME | PYTHONPATH | TMP | TEMP | TMPDIR) ;;
    *) pilotage_enter+=(--env "$pilotage_name") ;;
    esac
done
if [[ $pilotage_engine == */podman ]]
then pilotage_enter+=(--userns=keep-id {podman})
else pilotage_enter+=(--user "$UID:$(id -g)" {docker})
fi"""


def to_ship(site: Site) -> str | None:
    """The image's path, if it is a file that nodes without the submitter's files must be sent."""
    path = site.worker.container or ""
    is_file = os.path.isabs(path) and os.path.isfile(path)
    return path if is_file and not path.startswith("/cvmfs/") else None


def escapes(site: Site) -> bool:
    """Whether it is Docker's or Podman's, whose containers can outlive the scheduler's job."""
    image = site.worker.container
    return bool(image and "://" not in image and not os.path.isabs(image))


def enter(site: Site, folder: Path | None, *, shipped: bool) -> list[str]:
    """Lines of the launcher's script. They put the engine's command in `$pilotage_enter`.

    `folder` is the allocation's on the submitting host, which the node may not see.
    """
    image = site.worker.container
    if not image:
        return []
    paths = quote(str(_file_system(folder))) if folder else ""
    gpus = bool(site.allocation.gpus)
    if not escapes(site):
        sent = shipped and to_ship(site)
        word = f'"$pilotage_folder/{SHIPPED}"' if sent else quote(image)
        start = _ENGINE.format(
            engines="apptainer singularity",
            needs="Apptainer",
            options='exec --pwd "$pilotage_folder"' + (" --nv" if gpus else ""),
            paths=paths,
            bind="--bind",
        )
        return [start, _APPTAINER, f"pilotage_enter+=({word})"]
    named = re.match(r"(docker|podman):(.+)", image)
    engines, image = (named[1], named[2]) if named else ("podman docker", image)
    start = _ENGINE.format(
        engines=engines,
        needs=" or ".join(engines.title().split()),
        # The worker needs the node's addresses and name, and something to reap its orphans.
        options='run --rm --init --network=host --uts=host --workdir "$pilotage_folder"'
        " --entrypoint=",
        paths=paths,
        bind="--volume",
    )
    devices = _OCI.format(
        podman="--device=nvidia.com/gpu=all" if gpus else "", docker="--gpus=all" if gpus else ""
    )
    return [start, devices, f"pilotage_enter+=(-- {quote(image)})"]


def _file_system(folder: Path) -> Path:
    """The top of the tree that holds the run, and so most likely the user's code and data."""
    parts = folder.absolute().parts
    return Path(*parts[: 3 if _SYSTEM.intersection(parts[1:2]) else 2])
