"""The dispatcher's process: `python -m pilotage.dispatch RUN [--stay] [--carry-on]`.

Its standard input is one line, a JSON list of encoded sites. It answers with one line on standard
output: `holding`, `lost`, or `error <exit code> <JSON text>`. With `--batch` a scheduler has
started it, and it reads nothing.
"""

import contextlib
import gc
import json
import os
import resource
import signal
import socket
import sys
import time
from functools import partial

from pilotage import site
from pilotage.base.errors import PilotageError, Tempfail, limit_reached
from pilotage.dispatch import batch
from pilotage.dispatch.core import Core, events
from pilotage.dispatch.net import network
from pilotage.dispatch.server import Server
from pilotage.dispatch.turn import HoldLapsed
from pilotage.ledger import directory, hold
from pilotage.ledger.directory import Run
from pilotage.rundir import holder, logs, removal
from pilotage.site import Site
from pilotage.wire.messages import Halt

_SHORTEST_PERIOD = 2.0
_MAX_FILES = 2**16


def _answer(line: str) -> None:
    """Answer the starting process. Later answers go to /dev/null."""
    with contextlib.suppress(OSError):
        os.write(1, f"{line}\n".encode())
    _discard(1)


def _discard(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


def _log(text: str) -> None:
    stamp = time.strftime("%Y-%m-%d %H:%M:%S")
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"{stamp} {socket.gethostname()}[{os.getpid()}] {text}\n"))


def _period(run: Run, sites: list[Site]) -> float:
    """A takeover must fit well inside a lease, or running jobs would not survive it."""
    if not sites:
        previous = holder.read(run.layout)
        return previous.period if previous else holder.LONGEST_PERIOD
    lease = min(config.worker.lease for config in sites)
    return max(_SHORTEST_PERIOD, min(holder.LONGEST_PERIOD, lease / 3))


def _previous_port(run: Run, epoch: int) -> int:
    earlier = (holder.read_epoch(run.layout, number) for number in range(epoch - 1, 0, -1))
    return next((record.port for record in earlier if record and record.port), 0)


def _dispatch(run: Run, held: hold.Hold, sites: list[Site], stay: bool, carry_on: bool) -> None:
    seed = int.from_bytes(os.urandom(8))
    core = Core(run.id, held.epoch, time.monotonic(), stay=stay, temporary=run.temporary, seed=seed)
    server = Server(run, held, core)

    def on_sigterm() -> None:
        if batch.is_in_care(run):
            batch.hand_over()
        core.handle(events.StopRequested())

    signal.signal(signal.SIGTERM, lambda *_: server.loop.call_soon(on_sigterm))
    try:
        recorded = [known.config for known in core.state.pools.by_name.values() if known.active]
        sites = sites or recorded or [site.load(None)]
        core.handle(events.SitesChosen(sites))
        in_care = batch.is_in_care(run)
        if carry_on or in_care:
            core.handle(events.CarryOn())
        if in_care or any(each.dispatcher.batch for each in sites):
            batch.yield_to_the_job(run, held.epoch, partial(server.loop.call_soon, batch.hand_over))
        listener = network.listen(sites, _previous_port(run, held.epoch))
        server.listen(listener)
        held.publish(network.addresses(sites), listener.getsockname()[1])
        logs.point_at_this_host(run.layout)
        _log(f"holds the run as epoch {held.epoch}")
        _answer("holding")
        gc.freeze()
        server.serve()
        batch.end(run, _log)
    except PilotageError as error:
        # The allocations stay: their workers keep what is not committed, for a successor.
        if held.held():
            server.halt_clients(Halt(error.exit_code, str(error)))
        raise
    finally:
        server.stop_listening()
        held.release()
        server.flush_and_close()
    if core.state.abandoned:
        _discard(2)  # NFS cannot remove a file that is open.
        removal.remove(run.layout)


def _compete(run: Run, sites: list[Site], stay: bool, carry_on: bool) -> bool:
    """Returns False if another dispatcher holds the run."""
    while held := hold.acquire(run.layout, _period(run, sites)):
        try:
            _dispatch(run, held, sites, stay, carry_on)
            return True
        except HoldLapsed:
            _log(f"epoch {held.epoch} lapsed")
            sites, carry_on = [], True  # A client may have changed the sites since.
            if not os.path.exists(run.layout.identity):
                return True
        finally:
            held.release()
    _answer("lost")
    return False


def main(arguments: list[str]) -> int:
    # Jobs hold few cycles, and there may be millions of them to walk.
    gc.set_threshold(100_000, 50, 100)
    with contextlib.suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _MAX_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    try:
        in_job = "--batch" in arguments[1:]
        sites = [site.decode(text) for text in json.loads("[]" if in_job else sys.stdin.readline())]
        run = directory.find(arguments[0])
        if in_job or "--open-log" in arguments[1:]:
            with open(run.layout.log, "ab") as log:
                os.dup2(log.fileno(), 2)
        if in_job:
            return batch.serve(run, partial(_compete, run, [], False, True), _log)
        _compete(run, sites, "--stay" in arguments[1:], "--carry-on" in arguments[1:])
    except batch.HandedOver:
        _log("has handed the run over")
    except PilotageError as error:
        _log(str(error))
        _answer(f"error {error.exit_code} {json.dumps(str(error))}")
        return error.exit_code
    except (OSError, RuntimeError) as error:
        if not (limit := limit_reached(error)):
            raise
        _log(text := f"The dispatcher cannot go on: {limit}.")
        _answer(f"error {Tempfail.exit_code} {json.dumps(text)}")
        return Tempfail.exit_code
    return 0


if __name__ == "__main__":
    # Skip Python's clean-up: a long queue takes seconds to free, and a thread may be stuck in NFS.
    os._exit(main(sys.argv[1:]))
