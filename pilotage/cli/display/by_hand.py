"""Writes a bash script that repeats one job without Pilotage."""

import os
from shlex import join, quote

from pilotage import site
from pilotage.base.errors import DataError
from pilotage.inspection.provenance import is_secret
from pilotage.inspection.wording import label
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.provenance import Setting
from pilotage.ledger.queries.shapes import JobDetails
from pilotage.patterns import syntax
from pilotage.patterns.variables import describes_host, mentioned
from pilotage.traces.attempt import Attempt
from pilotage.worker.job import container, prelude


def script(query: Query, root: str, number: int) -> str:
    job: JobDetails = query("job", id=number)
    if job["command"] is None:
        raise DataError(
            f"J{label(job)[1:]} is a Python call, and only a command has a script. "
            "Call the function yourself, with the same arguments."
        )
    setting: Setting = query("setting", id=number)
    extra = setting["extra"]
    lines = ["#!/bin/bash", f"# Repeats {label(job)}. It writes the same outputs."]
    lines += [
        f"cd {quote(setting['directory'])} || exit",
        *_exports(job, setting),
        *_of_site(query),
    ]
    paths = filter(None, (syntax.literal(os.path.dirname(p)) for p in extra.get("outputs", ())))
    if (folders := sorted(set(paths))) and not extra.get("makes_folders"):
        lines.append(f"mkdir -p -- {join(folders)}")
    body = [*prelude.functions_for(job["init"]), job["init"]] if job["init"] else []
    arrays = Attempt(setting["directory"], root, number, job["attempt"], extra).arrays()
    body += [f"{name}=({join(paths)})" for name, paths in arrays.items()]
    body += ["set -euo pipefail", job["command"]]
    if job["container"]:
        texts = [*body, *job["variables"].values()]
        words = container.arguments(job["container"], setting["directory"], texts, {})
        end = f"END_OF_JOB_{number}"
        body = [f"apptainer {join(words)} bash -s <<'{end}'", "{", *body, "} </dev/null", end]
    return "\n".join([*lines, *body]) + "\n"


def _exports(job: JobDetails, setting: Setting) -> list[str]:
    login = setting["environment"]
    used = mentioned(f"{job['init']}\n{job['command']}")
    values = {n: login[n] for n in sorted(used & login.keys()) if not describes_host(n)}
    values |= {"PATH": login["PATH"]} if "PATH" in login else {}
    values |= job["variables"]
    ours = {
        "PILOTAGE_JOB": job["id"],
        "PILOTAGE_ATTEMPT": max(1, job["attempt"]),
        "PILOTAGE_CORES": job["cores"],
        "PILOTAGE_MEMORY_MB": job["memory"] >> 20 or "",
        "PILOTAGE_LAUNCH": f"mpiexec -n {job['all_cores']}",
    }
    values |= {name: str(value) for name, value in ours.items() if value}
    return [
        f'export {name}="${{{name}:?Set it first. Its value is not written here.}}"'
        if is_secret(name) and name in used
        else f"export {name}={quote(text)}"
        for name, text in values.items()
        if name in used or not is_secret(name)
    ]


def _of_site(query: Query) -> list[str]:
    """What the site does before any job. Which of several sites suits this host is not known."""
    sites = [site.decode(row["site"]) for row in query("sites") if row["active"]]
    lines = []
    for each in sites:
        if each.worker.container:
            lines.append(f"# Its site runs jobs in the container {each.worker.container!r}.")
        for line in (*prelude.functions_for(each.worker.init), *each.worker.init.splitlines()):
            lines.append(line if len(sites) == 1 else f"# On {each.name!r}: {line}")
    return lines
