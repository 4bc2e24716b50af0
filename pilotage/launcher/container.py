"""Starts a worker inside the image that `[worker] container` names."""

import os
import re
from pathlib import Path
from shlex import join, quote

from pilotage.site import Site

SHIPPED = "image.sif"  # An image file's name where it travels with the worker.

# An image has its own folders of these names, which a bind must not hide.
_SYSTEM = frozenset({"etc", "opt", "run", "usr", "var"})

_ENGINE = """\
pilotage_engine=$(type -P {engines} | head -n 1)
[[ $pilotage_engine ]] ||
    pilotage_fail "worker.container needs {needs}, which was not found. Load it in worker.init."
pilotage_enter=("$pilotage_engine" {options})
pilotage_bound=()
for pilotage_path in {paths} "$pilotage_folder" "${{pilotage_environment-}}"; do
    [[ -d $pilotage_path ]] || continue
    for pilotage_top in "${{pilotage_bound[@]}}"; do
        [[ $pilotage_path/ != "$pilotage_top"/* ]] || continue 2
    done
    [[ $pilotage_path != *[,:\\"]* ]] ||
        pilotage_fail "a container cannot be given $pilotage_path." \\
            "Use a path without commas, colons and double quotes."
    pilotage_bound+=("$pilotage_path")
    pilotage_enter+=({bind} "$pilotage_path:$pilotage_path")
done"""

# /dev/kfd belongs to AMD's driver. Beside NVIDIA's, it is most likely a processor's own graphics.
_GPUS = """\
if [[ -e /dev/kfd && ! -e /dev/nvidiactl ]]
then pilotage_enter+=({amd})
else pilotage_enter+=({nvidia})
fi"""

# Apptainer passes on the caller's variables, except PATH. It also leaves the job's mount
# namespace. HTCondor's would then vanish, and with it the path by which a relocatable Apptainer
# finds its own files, so an open file keeps it.
_APPTAINER = """\
[[ ! -r /proc/self/ns/mnt ]] || exec 8</proc/self/ns/mnt
# SingularityCE reads only the second name.
[[ ! ${pilotage_environment-} ]] ||
    export {APPTAINER,SINGULARITY}ENV_PREPEND_PATH=$pilotage_environment/bin"""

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
then pilotage_enter+=(--userns=keep-id) pilotage_nvidia=--device=nvidia.com/gpu=all
else pilotage_enter+=(--user "$UID:$(id -g)") pilotage_nvidia=--gpus=all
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
    paths = join(_file_systems(folder)) if folder else ""
    if not escapes(site):
        sent = shipped and to_ship(site)
        word = f'"$pilotage_folder/{SHIPPED}"' if sent else quote(image)
        start = _ENGINE.format(
            engines="apptainer singularity",
            needs="Apptainer",
            options='exec --pwd "$pilotage_folder"',
            paths=paths,
            bind="--bind",
        )
        gpus = _gpus(site, amd="--rocm", nvidia="--nv")
        return [start, _APPTAINER, *gpus, f"pilotage_enter+=({word})"]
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
    gpus = _gpus(site, amd="--device=/dev/kfd --device=/dev/dri", nvidia='"$pilotage_nvidia"')
    return [start, _OCI, *gpus, f"pilotage_enter+=(-- {quote(image)})"]


def _gpus(site: Site, *, amd: str, nvidia: str) -> list[str]:
    return [_GPUS.format(amd=amd, nvidia=nvidia)] if site.allocation.gpus else []


def _file_systems(folder: Path) -> list[str]:
    """The tops of the trees that hold the run, and so most likely the user's code and data.

    A project's folder is often a link into another tree, and the container needs both. The run
    may be known by its real path alone, while the user's shell knows the link.
    """
    real, shell = folder.resolve(), Path(os.environ.get("PWD") or folder)
    paths = [folder, real, *([shell] if _top(shell.resolve()) == _top(real) else [])]
    return list(dict.fromkeys(map(_top, paths)))


def _top(path: Path) -> str:
    parts = path.absolute().parts
    return os.path.join(*parts[: 3 if _SYSTEM.intersection(parts[1:2]) else 2])
