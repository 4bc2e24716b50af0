"""Creating and finding run directories."""

import json
import os
from contextlib import suppress
from typing import NamedTuple

from pilotage.base.errors import DataError
from pilotage.base.syncing import sync
from pilotage.ledger import files
from pilotage.ledger.errors import storage_error
from pilotage.rundir.layout import Layout


class Run(NamedTuple):
    layout: Layout
    id: str
    temporary: bool


def find(path: str | os.PathLike[str]) -> Run:
    layout = Layout(os.fspath(path))
    try:
        with open(layout.identity, "rb") as file:
            identity = json.load(file)
        return Run(layout, identity["id"], identity["temporary"])
    except (FileNotFoundError, NotADirectoryError) as error:
        why = "it has no run.json" if os.path.isdir(layout.root) else "there is no such directory"
        why = "it is a file" if os.path.isfile(layout.root) else why
        raise DataError(
            f"{layout.root} is not a Pilotage run: {why}. Name the directory that `--run` or "
            "`run=` was given; a pipeline's default is .pilotage/<name of its file>."
        ) from error
    except OSError as error:
        raise DataError(f"Cannot read the run {layout.root}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{layout.root} is not a Pilotage run: its run.json is damaged, or another "
            "program's. Name another directory."
        ) from error


def create(path: str | os.PathLike[str], *, temporary: bool = False) -> Run:
    """Make a run, or open the one that is there. Any number of hosts may race to do so."""
    layout = Layout(os.fspath(path))
    if not os.path.exists(layout.identity):
        try:
            _build(layout, temporary)
        except OSError as error:
            raise storage_error("create the run", layout.root, error) from error
    run = find(layout.root)
    # The run holds private keys and the user's environment. A read-only one is left as it is.
    with suppress(OSError), open(os.path.join(layout.root, ".gitignore"), "x") as file:
        file.write("*\n")
    return run


def was_deleted(run: Run) -> bool:
    """Whether the run is gone from its path, even if another has been made there since."""
    try:
        return find(run.layout.root).id != run.id
    except DataError as error:
        return isinstance(error.__cause__, FileNotFoundError | NotADirectoryError)


def _build(layout: Layout, temporary: bool) -> None:
    # The race is decided by renaming a whole credentials folder into place. It carries the
    # winner's identity, so anyone can finish the work, even if the winner dies.
    credentials = os.path.dirname(layout.peer_key)
    chosen = os.path.join(credentials, "identity")
    os.makedirs(layout.root, 0o700, exist_ok=True)
    others = sorted(n for n in os.listdir(layout.root) if not n.startswith(files.STAGING))
    if not os.path.exists(chosen):
        if others:
            raise DataError(
                f"{layout.root} is not a Pilotage run, and is not empty: it holds {others[0]!r}. "
                "Give the run a new or empty directory of its own."
            )
        os.chmod(layout.root, 0o700)
        _offer_credentials(layout, chosen, temporary)
    for folder in (layout.hold, layout.blobs, layout.allocations, layout.spool, layout.mail):
        os.makedirs(folder, 0o700, exist_ok=True)
    with open(chosen, "rb") as file:
        files.replace(layout.identity, file.read())


def _offer_credentials(layout: Layout, chosen: str, temporary: bool) -> None:
    from pilotage.ledger.credentials import issue

    run_id = os.urandom(8).hex()
    contents = dict(zip((layout.dispatcher_key, layout.peer_key), issue(run_id), strict=True))
    contents[chosen] = json.dumps({"id": run_id, "temporary": temporary}).encode() + b"\n"
    staged = files.staging_path(layout.root)
    os.mkdir(staged, 0o700)
    try:
        for path, data in contents.items():
            files.write_new(os.path.join(staged, os.path.basename(path)), data)
        sync(staged)
        os.rename(staged, os.path.dirname(chosen))
    except OSError:
        import shutil

        shutil.rmtree(staged, ignore_errors=True)
        if not os.path.exists(chosen):
            raise
