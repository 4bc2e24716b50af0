"""Calls the providers, off the loop, and brings their answers back to the core."""

import contextlib
import os
import shutil
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pilotage import launcher, providers
from pilotage.base.errors import SiteError
from pilotage.base.loop import Loop
from pilotage.dispatch.core import events
from pilotage.dispatch.core.instructions import Ask, GiveBack, Poll
from pilotage.dispatch.net import network
from pilotage.ledger.directory import Run
from pilotage.ledger.records import Size
from pilotage.providers.base import Provider, Request
from pilotage.providers.outcomes import Busy, Rejected, Submitted, Unknown
from pilotage.rundir import ticket
from pilotage.rundir.holder import LOOPBACK
from pilotage.site import Site, traits
from pilotage.site.types import Least
from pilotage.worker import bundle

_T = TypeVar("_T")
_TAIL_BYTES = 2000


class Schedulers:
    def __init__(self, run: Run, report: Callable[[events.Event], None], loop: Loop) -> None:
        self.port = 0  # Where workers are told to connect.
        self._run, self._report, self._loop = run, report, loop
        self._folders = Path(run.layout.allocations)
        self._providers: dict[str, Provider] = {}
        self._bundle: Path | None = None
        self._lock = threading.Lock()

    def start(self, effect: Ask | Poll | GiveBack) -> None:
        self._loop.in_thread(partial(self._perform, effect), self._report)

    def _perform(self, effect: Ask | Poll | GiveBack) -> events.Event:
        if isinstance(effect, Ask):
            return events.AskAnswered(effect.name, self._ask(effect))
        if isinstance(effect, GiveBack):
            outcome = self._call(effect, lambda provider: provider.cancel(effect.handles))
            return events.GiveBackAnswered(effect.site, effect.handles, outcome)
        listing = self._call(effect, lambda provider: provider.poll(effect.prefix, effect.known))
        logs = {number: _tail(self._folders / str(number)) for number in effect.unheard}
        return events.PollAnswered(effect.site, listing, logs)

    def close(self) -> None:
        for provider in list(self._providers.values()):
            provider.close()

    def _provider(self, name: str, config: Site) -> Provider:
        with self._lock:
            provider = self._providers.get(name)
            if provider is None or provider.site != config:
                provider = self._providers[name] = providers.load(config, self._folders)
            return provider

    def _call(self, effect: Ask | Poll | GiveBack, call: Callable[[Provider], _T]) -> _T | Unknown:
        try:
            return call(self._provider(effect.site, effect.config))
        except Exception as error:  # A provider's bug says nothing about the allocations.
            traceback.print_exc()
            return Unknown(f"the {effect.config.provider} provider raised {error!r}")

    def _ask(self, effect: Ask) -> Submitted:
        sized = _sized(effect.config, effect.size)
        request = Request(effect.name, self._folders / str(effect.number), effect.exclude, sized)
        try:
            self._provider(effect.site, effect.config)
            self._fill_folder(request, effect.config, effect.size)
        except SiteError as error:
            return Rejected(str(error))
        except OSError as error:
            return Busy(f"cannot write {request.folder}: {error.strerror}")
        return self._call(effect, lambda provider: provider.submit(request))

    def _fill_folder(self, request: Request, config: Site, size: Size) -> None:
        """Put the worker, its key and its ticket in the allocation's folder."""
        folder = request.folder
        folder.mkdir(exist_ok=True)  # Not its parents: a deleted run must stay deleted.
        with self._lock:
            if self._bundle is None:
                self._bundle = Path(bundle.install(self._run.layout.bundles))
        _link(self._bundle, folder / ticket.BUNDLE)
        _link(Path(self._run.layout.peer_key), folder / ticket.KEY)
        (folder / ticket.TICKET).write_text(self._ticket(request.name, config, size).to_json())

    def _ticket(self, name: str, config: Site, size: Size) -> ticket.Ticket:
        """Its cores and memory are the site's most, since a scheduler may round a request up."""
        asked, local = config.allocation, traits(config).local
        return ticket.Ticket(
            run=self._run.layout.root,
            run_id=self._run.id,
            allocation=name,
            addresses=[LOOPBACK] if local else network.addresses([config]),
            port=self.port,
            lease=config.worker.lease,
            idle=asked.idle,
            cores=asked.cores,
            memory=asked.memory,
            gpus=size.gpus,
            walltime=size.walltime,
            local=local,
            affinity=config.worker.affinity,
            shared=config.worker.shared_filesystem,
            launcher=launcher.name(config),
            transport=config.network.transport,
        )


def _sized(config: Site, size: Size) -> Site:
    """The site as if its file had asked for just this."""
    least = Least(size.least_nodes, walltime=size.least_walltime, poll=config.allocation.least.poll)
    chosen = {key: getattr(size, key) for key in ("nodes", "cores", "memory", "gpus", "walltime")}
    return replace(config, allocation=replace(config.allocation, **chosen, least=least))


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        target.unlink(missing_ok=True)
        shutil.copy(source, target)


def _tail(folder: Path) -> str:
    """The last lines of an allocation's logs."""
    lines: list[str] = []
    for path in sorted(folder.glob("*.log")):
        with contextlib.suppress(OSError), path.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines += log.read().decode(errors="replace").splitlines()
    return "\n".join(f"  {line}" for line in lines[-20:] if line.strip())
