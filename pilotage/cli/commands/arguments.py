"""The arguments that several commands take, with their completion."""

import glob
import os
from typing import Annotated

import typer


def _runs(incomplete: str) -> list[str]:
    start = glob.escape(incomplete)
    found = [*glob.glob(f"{start}*/run.json"), *glob.glob(".pilotage/*/run.json")]
    return sorted({os.path.dirname(path) for path in found})


def _sites(incomplete: str) -> list[str]:
    from pilotage import site

    return [*site.shipped(), *glob.glob(f"{glob.escape(incomplete)}*.toml")]


RunPath = Annotated[
    str, typer.Argument(metavar="RUN", help="The run's directory.", autocompletion=_runs)
]
Sites = Annotated[
    list[str] | None,
    typer.Option(
        "--site",
        metavar="SITE",
        help="A site file, or a site's name. Repeat it to use several at once.",
        autocompletion=_sites,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def unwritable(path: str, error: OSError) -> typer.BadParameter:
    problem = f"cannot write {path}: {error.strerror}. Name another file with -o."
    return typer.BadParameter(problem)
