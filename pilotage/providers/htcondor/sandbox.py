"""What travels to an HTCondor job's scratch folder besides the worker, its key and its ticket."""

from pathlib import Path

from pilotage import launcher
from pilotage.launcher import container, environment
from pilotage.providers.htcondor.description import SCRIPT
from pilotage.rundir.ticket import SPOOL
from pilotage.site import Site

_PROLOGUE = f"""\
#!/bin/bash
# HTCondor holds a job whose output is missing, and gives a job no PATH, HOME or USER.
mkdir -p {SPOOL}
printenv PATH >/dev/null || PATH=/usr/local/bin:/usr/bin:/bin
export PATH HOME=${{HOME:-$PWD}} USER=${{USER:-$(id -un 2>/dev/null)}}
exec /bin/bash {launcher.SCRIPT}
"""


def scripts(site: Site, folder: Path) -> dict[str, str]:
    """The texts of the scripts that start the worker, by file name."""
    return {SCRIPT: _PROLOGUE, launcher.SCRIPT: launcher.script(site, None, home=folder)}


def site_files(site: Site) -> dict[str, str]:
    """The paths of the site's own files, by the names that they travel under."""
    if site.worker.shared_filesystem:
        return {}
    files = {}
    if archive := site.worker.environment:
        files[environment.SHIPPED] = archive
    if image := container.to_ship(site):
        files[container.SHIPPED] = image
    return files
