"""Says which job made a file, and what a job was given."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from pilotage.inspection.wording import some
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.provenance import Made, Recipe
from pilotage.ledger.queries.shapes import JobDetails

_SECRET = re.compile(
    r"(?i)(^|_)(token|secret|passw(or)?d|passphrase|credentials?|(api|access|private)_?key)($|_)"
)


def is_secret(name: str) -> bool:
    """Whether a variable's name suggests that its value must stay out of what people pass on."""
    return _SECRET.search(name) is not None


def without_secrets(variables: dict[str, str]) -> dict[str, str]:
    return {name: "(withheld)" if is_secret(name) else text for name, text in variables.items()}


def recipes(query: Query, ids: Sequence[int]) -> Iterator[Recipe]:
    """In the order of their ids."""
    left = sorted(ids)
    while left and (found := query("recipes", ids=left)):
        yield from found
        left = [job for job in left if job > found[-1]["id"]]


def facts(job: JobDetails) -> list[str]:
    shown = without_secrets(job["variables"])
    parts = {
        "Variables": " ".join(f"{name}={shlex.quote(text[:200])}" for name, text in shown.items()),
        "Before it": job["init"].strip(),
        "Container": job["container"],
        "Inputs": some(job["inputs"], 20),
        "Outputs": some(job["outputs"], 20),
    }
    return [f"  {name}: {text}" for name, text in parts.items() if text]


def maker(query: Query, path: str) -> tuple[int, str] | None:
    """The job that wrote a file, and a sentence about it. The path is from here or the project."""
    folders = query("directories")
    places = [os.path.abspath(path), *(os.path.join(folder, path) for folder in folders[:1])]
    # A link among the folders is followed. The file itself may be a link that a job made.
    places += [os.path.join(os.path.realpath(p + "/.."), os.path.basename(p)) for p in places[:1]]
    for place in dict.fromkeys(map(os.path.normpath, places)):
        for folder in folders:
            names = _with_parents(os.path.relpath(place, folder)) + _with_parents(place)
            if made := query("maker", paths=names):
                return made["job"], _about(path, os.path.join(folder, made["path"]), place, made)
        if os.path.lexists(place):
            break  # The user means this file, and not one of the same name in the project.
    return None


def _with_parents(path: str) -> list[str]:
    parent = os.path.dirname(path)
    return [path, *_with_parents(parent)] if parent not in ("", "/") else [path]


def _about(shown: str, recorded: str, place: str, made: Made) -> str:
    if os.path.normpath(recorded) != place:
        return f"{shown} is not on record itself. Job {made['job']} made its folder {made['path']}."
    said = f"{shown} was made by job {made['job']}."
    try:
        now = os.stat(place)
    except OSError:
        return f"{said} It is no longer there."
    left = made["size"], made["changed"]
    if made["size"] not in (None, -1) and (now.st_size, now.st_mtime_ns) != left:
        return f"{said} Its size or time has changed since."
    return said
