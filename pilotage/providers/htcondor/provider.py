"""Submits, watches and removes HTCondor jobs, and deals with their holds."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic

from pilotage.launcher import container
from pilotage.providers.base import Provider, Request
from pilotage.providers.commands import Commands
from pilotage.providers.htcondor import description, replies, sandbox, schedd
from pilotage.providers.htcondor.replies import Ad, Release
from pilotage.providers.outcomes import (
    Busy,
    Ended,
    Granted,
    Handle,
    Rejected,
    Status,
    Submitted,
    Unknown,
    Waiting,
)
from pilotage.site import Site, Traits

DESCRIPTION = "job.sub"
# An analysis fetches every slot of the pool, so it is rare.
ANALYSE_ANOTHER = 60  # Seconds until the next, if an allocation has had none yet.
ANALYSE_AGAIN = 600  # Seconds until the next, if all have had one.


def traits(site: Site) -> Traits:
    return Traits("htcondor", one_node=True, runs_dispatcher=True)


class HTCondorProvider(Provider):
    def __init__(self, site: Site, allocations: Path) -> None:
        super().__init__(site, allocations)
        self._commands = Commands()
        self._schedd = schedd.choose(site, self._commands)
        self._default = ""  # The name of the default schedd, when it last told us.
        self._gone: dict[Handle, Status | None] = {}  # What the history said; it is asked once.
        self._releases: Counter[Handle] = Counter()
        self._analyses: dict[Handle, str] = {}
        self._analysed = float("-inf")

    def render(self, request: Request) -> str:
        parts = [f"cd {shlex.quote(str(request.folder))} && {self._schedd.submit_line}\n"]
        parts += [f"# {name}\n{text}" for name, text in self._files(request).items()]
        return "\n".join(parts)

    def submit(self, request: Request) -> Submitted:
        try:
            if problem := description.unusable(str(request.folder.resolve())):
                return Rejected(problem)
            archive = self.site.worker.environment
            if archive and not self.site.worker.shared_filesystem and not Path(archive).is_file():
                return Rejected(f"There is no archive at {archive}.", "worker.environment")
            files = self._files(request)
            for name, text in files.items():
                (request.folder / name).write_bytes(os.fsencode(text))
            for name, path in sandbox.site_files(self.site).items():
                (request.folder / name).unlink(missing_ok=True)
                (request.folder / name).symlink_to(path)
        except OSError as error:
            return Busy(f"The allocation's files cannot be prepared: {error}", ambiguous=True)
        answer = self._schedd.submit(files[DESCRIPTION], request.folder)
        if not isinstance(answer, str):
            return answer
        # Only a job's ad names its schedd, and some sites move users between schedds.
        handle = Handle(request.name, answer)
        ads = self._schedd.query("", description.one_of([handle]))
        if isinstance(ads, list) and ads:
            self._default = replies.handle(ads[0]).cluster
        return Granted(replace(handle, cluster=self._default))

    def poll(self, prefix: str, known: Sequence[Handle]) -> Mapping[Handle, Status] | Unknown:
        self._gone = {handle: self._gone[handle] for handle in known if handle in self._gone}
        queued = self._queued(prefix, known)
        if isinstance(queued, Unknown):
            return queued
        for cluster, handles in self._by_schedd(
            handle for handle in known if handle not in queued and handle not in self._gone
        ):
            self._read_history(cluster, handles)
        gone = {handle: status for handle, status in self._gone.items() if status}
        self._analyse(queued)
        return {**gone, **self._statuses(queued)}

    def cancel(self, handles: Sequence[Handle]) -> Unknown | None:
        answers = [
            self._schedd.act(cluster, "Remove", description.one_of(some))
            for cluster, some in self._by_schedd(handles)
        ]
        return next(filter(None, answers), None)

    def close(self) -> None:
        self._commands.close()

    def _files(self, request: Request) -> dict[str, str]:
        site = request.site or self.site
        scripts = sandbox.scripts(site, request.folder)
        sent = [*scripts, *sandbox.site_files(site)]
        text = description.describe(site, request.name, sent, request.exclude)
        return {DESCRIPTION: text, **scripts}

    def _queued(self, prefix: str, known: Sequence[Handle]) -> dict[Handle, Ad] | Unknown:
        """Asks the default schedd, and another only for allocations that were not found there."""
        constraint = description.starting_with(prefix)
        ads = self._schedd.query("", constraint)
        if isinstance(ads, Unknown):
            return ads
        answered = {replies.handle(ad).cluster for ad in ads}
        self._default = next(iter(answered), self._default)
        for cluster in {h.cluster for h in known if h not in self._gone} - answered - {""}:
            more = self._schedd.query(cluster, constraint)
            if isinstance(more, Unknown):
                return more
            ads += more
        return _by_handle(ads, known)

    def _read_history(self, cluster: str, handles: Sequence[Handle]) -> None:
        """The history only adds detail: without it, these count as forgotten."""
        ads = self._schedd.history(cluster, description.one_of(handles), len(handles))
        self._gone.update(dict.fromkeys(handles))
        for handle, ad in _by_handle(ads if isinstance(ads, list) else [], handles).items():
            if isinstance(status := self._status(handle, ad), Ended):
                self._gone[handle] = replace(status, lingers=False)

    def _statuses(self, queued: Mapping[Handle, Ad]) -> dict[Handle, Status]:
        statuses: dict[Handle, Status] = {}
        held = []
        for handle, ad in queued.items():
            status = self._status(handle, ad)
            if isinstance(status, Release):
                held.append(handle)
                status = Waiting(f"{status.said}; trying it again")
            elif isinstance(status, Waiting) and self._analyses.get(handle):
                status = Waiting(f"{status.said}; {self._analyses[handle]}")
            statuses[handle] = status
        for cluster, handles in self._by_schedd(held):
            # A release that fails counts too, so that no hold lasts.
            self._releases.update(handles)
            self._schedd.act(cluster, "Release", description.one_of(handles))
        return statuses

    def _status(self, handle: Handle, ad: Ad) -> Status | Release:
        status = replies.status(ad, self._releases[handle])
        if isinstance(status, Ended) and container.escapes(self.site):
            return replace(status, dead=())
        return status

    def _analyse(self, queued: Mapping[Handle, Ad]) -> None:
        idle = [handle for handle, ad in queued.items() if ad.get("JobStatus") == replies.IDLE]
        self._analyses = {h: self._analyses[h] for h in idle if h in self._analyses}
        passed_over = [handle for handle in idle if replies.unmatched(queued[handle])]
        gap = ANALYSE_AGAIN if self._analyses.keys() >= set(passed_over) else ANALYSE_ANOTHER
        if passed_over and monotonic() - self._analysed >= gap:
            self._analysed = monotonic()
            one = passed_over[-1]  # One analysis must serve for all.
            text = self._schedd.analyse(self._address(one), one.id)
            self._analyses = dict.fromkeys(idle, replies.analysis(text))

    def _by_schedd(self, handles: Iterable[Handle]) -> Iterable[tuple[str, list[Handle]]]:
        groups = defaultdict(list)
        for handle in handles:
            groups[self._address(handle)].append(handle)
        return groups.items()

    def _address(self, handle: Handle) -> str:
        # The default schedd is reached without the collector, which can be down.
        return "" if handle.cluster == self._default else handle.cluster


def _by_handle(ads: Iterable[Ad], known: Sequence[Handle]) -> dict[Handle, Ad]:
    # A known handle lacks its schedd if that could not be learned when it was submitted.
    as_known = {(handle.name, handle.id): handle for handle in known}
    found = ((replies.handle(ad), ad) for ad in ads)
    return {as_known.get((handle.name, handle.id), handle): ad for handle, ad in found}
