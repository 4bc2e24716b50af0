"""Tries a site as a run would use it, and says what works and how to mend what does not."""

import concurrent.futures
import platform
import tempfile
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from pilotage import providers, site
from pilotage.base.errors import PilotageError, SiteError, Tempfail
from pilotage.cli.commands.doctor import host
from pilotage.client.api.executor import Executor
from pilotage.client.futures import folders
from pilotage.inspection import reasons as explain
from pilotage.inspection import wording
from pilotage.ledger import directory
from pilotage.ledger.queries.shapes import Worker
from pilotage.ledger.reader import Reader
from pilotage.providers import rehearsal, survey
from pilotage.rundir import holder
from pilotage.site import Site

_WALLTIME = 600.0
_MEMORY = 2**30
_STARTUP = 120.0
_NEVER_MATCHES = "no machines matched"

# In bash, so that it also works where the node's Python cannot load our functions.
_PROBE = """
for address in $addresses; do
    (
        said=$(timeout 5 bash -c ': <>"/dev/tcp/$1/$2"' - "$address" "$port" 2>&1) && said=ok
        said=${said:-no answer}
        echo "$address ${said##*: }"
    ) &
done
wait
"""


class Finding(NamedTuple):
    mark: str  # ok, note or FAIL.
    check: str
    text: str
    exit_code: int = 0


def examine(name: str | None, patience: float) -> Iterator[Finding]:
    """Stops at the first failure, since what follows would only repeat it."""
    check = "site file"
    try:
        config = site.load(name)
        yield Finding("ok", check, f"{config.source}, with the provider {config.provider}")
        for text in rehearsal.environment_notes(config):
            yield Finding("note", "environment", text)
        yield from _host(config)
        check = "commands"
        yield Finding("ok", check, _commands(config))
        if rehearsal.possible(config):
            check = "dry run"
            yield _rehearse(config)
            yield from _sizes(config)
        check = "polls"
        yield _poll(config)
        check = "allocation"
        yield from _try_an_allocation(config, patience)
    except PilotageError as error:
        yield Finding("FAIL", check, str(error), error.exit_code)


def _host(config: Site) -> Iterator[Finding]:
    for text in host.mount_warnings(Path.cwd()):
        yield Finding("note", "mount", text)
    if host.logout_kills() and not config.dispatcher.batch:
        text = "This host kills your processes when you log out, and so would end a detached run."
        if site.traits(config).runs_dispatcher:
            text += (
                f"\nTo let the scheduler run it, set dispatcher.batch = true in {config.source}."
            )
        yield Finding("note", "logout", text)


def _poll(config: Site) -> Finding:
    """A worker connects without any poll, but a run that cannot poll never sees one end."""
    with tempfile.TemporaryDirectory() as folder:
        provider = providers.load(config, Path(folder))
        answer = provider.poll("pilotage-doctor-", [])
        provider.close()
    if isinstance(answer, providers.Unknown):
        raise Tempfail(f"The scheduler's queue cannot be read: {answer.said}")
    return Finding("ok", "polls", "allocations can be listed")


def _commands(config: Site) -> str:
    programs = rehearsal.programs(config)
    providers.load(config, Path(tempfile.gettempdir())).close()
    if programs is None:
        return "the Python bindings load"
    return f"found {', '.join(programs)}" if programs else "none are needed"


def _rehearse(config: Site) -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        outcome = rehearsal.rehearse(config, providers.Request("pilotage-doctor", Path(folder)))
    if isinstance(outcome, providers.Rejected) and config.slurm.submit != "salloc":
        raise SiteError(f"{outcome.said}\nCheck {outcome.key or 'the request'} in {config.source}.")
    if outcome:  # It may be busy now, or accept from salloc what it refuses from sbatch.
        return Finding("note", "dry run", outcome.said)
    return Finding("ok", "dry run", "the scheduler accepts the request")


def _sizes(config: Site) -> Iterator[Finding]:
    """A pool accepts a request of any size, and the tiny allocation does not test the size."""
    try:
        offer = survey.take(config.provider)
    except PilotageError:
        return
    for pool in offer.partitions if offer.pool else []:
        for key, spell in (("cores", str), ("memory", wording.size)):
            asked, least = getattr(config.allocation, key), getattr(pool, key)
            if asked and 0 < least < asked:
                text = (
                    f"allocation.{key} is {spell(asked)}, and the smallest machine has "
                    f"{spell(least)}. If no machine has enough, allocations wait for ever."
                )
                yield Finding("note", "size", text)


def _tiny(config: Site) -> Site:
    asked, slurm = config.allocation, config.slurm
    if slurm.submit == "inside":
        return config
    tiny = replace(
        asked,
        nodes=asked.nodes if slurm.nodelist else asked.nodes and 1,
        cores=asked.cores and 1,
        memory=asked.memory and min(asked.memory, _MEMORY),
        gpus=asked.gpus and 1,
        # A QOS may have a least time, and salloc has no dry run to test the full one.
        walltime=asked.walltime
        if slurm.qos or slurm.submit == "salloc"
        else min(asked.walltime or 0, _WALLTIME) or None,
        min=0,
        max=1,
        patience=min(asked.patience, 10.0),
        poll=min(asked.poll, 5.0),
        least=site.Least(),
    )
    worker = replace(config.worker, startup=min(config.worker.startup, _STARTUP))
    return replace(config, allocation=tiny, worker=worker)


def _try_an_allocation(config: Site, patience: float) -> Iterator[Finding]:
    pool = Executor(_tiny(config))  # type: ignore[arg-type]
    run = directory.find(pool.run)
    try:
        with Reader(run.layout) as reader:
            worker = yield from _await_worker(pool, reader, patience)
        record = holder.read(run.layout)
        assert record is not None
        addresses = [holder.LOOPBACK] if site.traits(config).local else list(record.addresses)
        yield _network(pool, config, worker, addresses, record.port)
        yield _files(config, worker, run.layout.root)
        if config.worker.container:
            yield Finding("ok", "container", f"the worker runs in {config.worker.container}")
        yield from _python(pool, worker)
    finally:
        pool._builder.monitor.stop()
        folders.remove(run.layout)


def _await_worker(
    pool: Executor, reader: Reader, patience: float
) -> Generator[Finding, None, Worker]:
    began, first = time.monotonic(), pool.shell("true")
    told: list[str] = []
    while not concurrent.futures.wait([first], timeout=0.5).done:
        if without_worker := reader.query("notices", kind="worker")["items"]:
            raise SiteError(without_worker[0]["text"])
        allocations = reader.query("status")["allocations"]
        reasons = [row["said"] for row in allocations if row["state"] == "queued" and row["said"]]
        if any(_NEVER_MATCHES in reason.lower() for reason in reasons):
            raise SiteError("\n".join(explain.waiting(reader.query)[1:]))
        if time.monotonic() - began > patience:
            lines = [*explain.waiting(reader.query)[1:], "To wait longer, give --wait."]
            raise Tempfail("\n".join(lines))
        if reasons != told and time.monotonic() - began > 3:
            told = reasons
            yield from (Finding("note", "allocation", f"queued: {reason}") for reason in reasons)
    if isinstance(error := first.exception(), PilotageError):
        raise error
    if error:
        raise SiteError(f"A worker started, but cannot run a command: {error}")
    worker: Worker = reader.query("workers")["items"][0]
    took = wording.span(time.monotonic() - began)
    yield Finding("ok", "allocation", f"a worker started on {worker['node']} after {took}")
    return worker


def _network(
    pool: Executor, config: Site, worker: Worker, addresses: list[str], port: int
) -> Finding:
    if config.network.transport == "files":
        return Finding("ok", "network", "messages travel through files, as the site file says")
    printed = pool.shell(_PROBE, addresses=" ".join(addresses), port=port).result().stdout
    lines = [f"{line.replace(' ', f' port {port}: ', 1)}" for line in sorted(printed.splitlines())]
    if worker["transport"] == "tls":
        return Finding("ok", "network", "\n".join([f"connected by {worker['address']}", *lines]))
    advice = (
        "To connect directly, which is faster, set network.addresses to an address that nodes "
        f"reach, and network.ports to ports that the firewall allows, in {config.source}."
    )
    head = "the node cannot connect to this host, so messages travel through files"
    return Finding("note", "network", "\n".join([head, *lines, advice]))


def _files(config: Site, worker: Worker, root: str) -> Finding:
    folder = Path(root).parent
    folder = folder.parent if folder.name == ".pilotage" else folder
    if worker["shared"]:
        return Finding("ok", "files", f"the node shares {folder}")
    text = f"the node does not share {folder}, so jobs must declare their inputs and outputs"
    return Finding("ok" if config.worker.shared_filesystem is False else "note", "files", text)


def _python(pool: Executor, worker: Worker) -> Iterator[Finding]:
    began = time.monotonic()
    call: concurrent.futures.Future[Any] = pool.submit(lambda number: number + 1, 41)
    versions = f"{worker['python']} on the node, {platform.python_version()} here"
    if error := call.exception():
        text = f"{versions}. Commands run, and functions do not.\n{error}"
        yield Finding("FAIL", "Python", text, SiteError.exit_code)
        return
    yield Finding("ok", "Python", versions)
    took = f"{(time.monotonic() - began) * 1000:.0f} ms"
    if call.result() == 42:
        yield Finding("ok", "round trip", f"a command and a function ran; the function in {took}")
    else:
        yield Finding("FAIL", "round trip", f"41 + 1 came back as {call.result()!r}", 1)
