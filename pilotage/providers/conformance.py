"""Checks that a provider keeps its contract, against the scheduler that a site file names.

    python -m pilotage.providers.conformance SITE [FOLDER]

It asks for three short allocations, one after another, and runs a stand-in for the worker in each.
"""

import argparse
import contextlib
import secrets
import shutil
import sys
import time
import traceback
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pilotage import providers, site
from pilotage.base.errors import PilotageError
from pilotage.providers.base import Provider, Request
from pilotage.providers.outcomes import Ended, Granted, Handle, Rejected, Running, Status, Unknown
from pilotage.rundir.ticket import BUNDLE, KEY, SPOOL, TICKET, Ticket

__all__ = ["check"]

# Legal in a file name, and special to a shell, a submit file or a list of files.
_AWKWARD = 'it\'s a "run", $(HOME) %j; é'
_SECRET = "the-run's-private-key"

# It stays for the ticket's `idle`, then exits with the ticket's `port`. Where it sees the
# allocation's folder, it shows that it is alive by adding to a file there.
_STAND_IN = f"""\
import json, os, sys, time

here = os.path.dirname(os.path.abspath(sys.argv[1]))
ticket = json.load(open(sys.argv[1]))
assert open(os.path.join(here, {KEY!r})).read() == {_SECRET!r}
print("stdout of", ticket["allocation"], flush=True)
print("stderr of", ticket["allocation"], file=sys.stderr, flush=True)
os.makedirs(os.path.join(here, {SPOOL!r}), exist_ok=True)
open(os.path.join(here, {SPOOL!r}, "result"), "w").close()
for _ in range(int(ticket["idle"] * 10)):
    with open(os.path.join(here, "beats"), "a") as beats:
        beats.write(".")
    time.sleep(0.1)
sys.exit(ticket["port"])
"""


def check(name: str | Path, folder: str | Path = ".", *, wait: float = 600) -> None:
    """Run every check on the site `name`, and print each verdict.

    Raises AssertionError if any fails. Files go in a new folder under `folder`, which is kept on
    failure. `wait` is how many seconds the scheduler may take over each step.
    """
    loaded = site.load(str(name))
    root = Path(folder).resolve() / f"conformance-{secrets.token_hex(4)}"
    failed = []
    for one in _CHECKS:
        title = one.__name__.strip("_").replace("_", " ")
        trial = _Trial(loaded, root / _AWKWARD, wait)
        try:
            one(trial)
        except Exception as error:
            why = str(error) if isinstance(error, AssertionError) else traceback.format_exc()
            failed.append(f"{title}: {why}")
            print(f"FAILED  {failed[-1]}", flush=True)
        else:
            print(f"ok      {title}", flush=True)
        finally:
            trial.clear()
    if failed:
        raise AssertionError("\n".join([*failed, f"The allocations' files are in {root}"]))
    shutil.rmtree(root, ignore_errors=True)


class _Trial:
    """A provider, and the steps that checks are made of."""

    def __init__(self, site: site.Site, run: Path, wait: float) -> None:
        self.site, self.wait = site, wait
        self.prefix = f"pilotage-{secrets.token_hex(4)}-"
        self.allocations = run / self.prefix / "allocations"
        self.provider = self.successor()
        self.allocations.mkdir(parents=True)
        self.granted: list[Handle] = []

    def successor(self) -> Provider:
        return providers.load(self.site, self.allocations)

    def request(self, *, stay: float = 0, status: int = 0) -> Request:
        request = Request(f"{self.prefix}1", self.allocations / "1")
        request.folder.mkdir()
        with zipfile.ZipFile(request.folder / BUNDLE, "w") as bundle:
            bundle.writestr("__main__.py", _STAND_IN)
        ticket = Ticket(str(self.allocations.parent), "", request.name, [], status, 0, stay)
        (request.folder / TICKET).write_text(ticket.to_json())
        (request.folder / KEY).touch(0o600)
        (request.folder / KEY).write_text(_SECRET)
        return request

    def submit(self, request: Request) -> Handle:
        answer = self.provider.submit(request)
        if not isinstance(answer, Granted):
            raise AssertionError(f"submit answered {answer}")
        self.granted.append(answer.handle)
        _expect(answer.handle.name == request.name, f"{answer.handle} lacks the request's name")
        return answer.handle

    def poll(self, known: Sequence[Handle], prefix: str = "") -> Mapping[Handle, Status]:
        answer = self.provider.poll(prefix or self.prefix, known)
        if isinstance(answer, Unknown):
            raise AssertionError(f"poll answered {answer}")
        return answer

    def reach(self, handle: Handle, state: type[Running | Ended]) -> Status | None:
        """Poll until then. An allocation that is left out counts as ended."""
        status: Status | None = None

        def reached() -> bool:
            nonlocal status
            status = self.poll([handle]).get(handle)
            return status is None or isinstance(status, (state, Ended, Rejected))

        self.eventually(reached)
        fine = isinstance(status, state) or (status is None and state is Ended)
        _expect(fine, f"expected {state.__name__}, but the allocation is {status or 'not listed'}")
        return status

    def eventually(self, condition: Callable[[], bool], limit: float | None = None) -> bool:
        deadline, pause = time.monotonic() + min(self.wait, limit or self.wait), 0.2
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(pause)
            pause = min(pause * 1.3, self.site.allocation.poll)
        return True

    def clear(self) -> None:
        with contextlib.closing(self.provider):
            if self.granted:
                self.provider.cancel(self.granted)


def _expect(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def _rendering_submits_nothing_and_shows_no_secret(trial: _Trial) -> None:
    text = trial.provider.render(trial.request(stay=5))
    _expect(text.strip(), "render returned nothing")
    _expect(_SECRET not in text, "render shows the run's key")
    _expect(not trial.poll([]), "poll lists an allocation although none was submitted")


def _a_worker_runs_and_its_output_comes_back(trial: _Trial) -> None:
    request = trial.request()
    status = trial.reach(trial.submit(request), Ended)
    finished = status is None or (isinstance(status, Ended) and status.reason == "finished")
    _expect(finished, f"a worker that exits 0 ended as {status}")

    def missing() -> list[str]:
        logs = "".join(log.read_text(errors="replace") for log in request.folder.glob("*.log"))
        absent = [name for name in ("stdout", "stderr") if f"{name} of {request.name}" not in logs]
        return absent if (request.folder / SPOOL / "result").exists() else [*absent, SPOOL]

    # A shared file system can take a minute to show new files.
    trial.eventually(lambda: not missing(), 90)
    _expect(not missing(), f"the worker's {' and '.join(missing())} did not reach its folder")


def _a_failing_worker_ends_its_allocation(trial: _Trial) -> None:
    handle = trial.submit(trial.request(status=3))
    trial.reach(handle, Ended)
    answer = trial.provider.cancel([handle])
    _expect(answer is None, f"cancelling an ended allocation answered {answer}")


def _a_successor_finds_an_allocation_by_name_and_cancels_it(trial: _Trial) -> None:
    request = trial.request(stay=3 * trial.wait + 60)
    handle = trial.submit(request)
    trial.reach(handle, Running)
    beats = request.folder / "beats"
    trial.eventually(beats.exists, 3)  # It never shows where no files are shared.
    trial.provider.close()
    trial.provider = trial.successor()

    found = trial.poll([])
    _expect(list(found) == [handle], f"a poll by prefix found {list(found)}, not {handle}")
    _expect(isinstance(found[handle], Running), f"after close it is {found[handle]}")
    _expect(not trial.poll([], f"{trial.prefix}other-"), "poll ignores the prefix")

    for attempt in ("first", "second"):
        answer = trial.provider.cancel([handle])
        _expect(answer is None, f"the {attempt} cancel answered {answer}")
    status = trial.reach(handle, Ended)

    def still() -> bool:
        size = beats.stat().st_size
        time.sleep(1)
        return beats.stat().st_size == size

    if beats.exists():
        proven = isinstance(status, Ended) and status.dead
        _expect(not proven or still(), f"the worker is alive, although poll said {status}")
        _expect(trial.eventually(still), "the worker outlives its allocation")


_CHECKS = (
    _rendering_submits_nothing_and_shows_no_secret,
    _a_worker_runs_and_its_output_comes_back,
    _a_failing_worker_ends_its_allocation,
    _a_successor_finds_an_allocation_by_name_and_cancels_it,
)


def _main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m pilotage.providers.conformance", description="Check a site's provider."
    )
    parser.add_argument("site", help="a site file, or a site's name")
    parser.add_argument("folder", nargs="?", default=".", help="where a run directory could be")
    parser.add_argument("--wait", type=float, default=600, help="seconds allowed for each step")
    arguments = parser.parse_args()
    try:
        check(arguments.site, arguments.folder, wait=arguments.wait)
    except (AssertionError, OSError, PilotageError) as error:
        print(error, file=sys.stderr)
        return error.exit_code if isinstance(error, PilotageError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())
