"""Turn the tables of site files into a Site, or say which key is wrong. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import msgspec

from pilotage import text
from pilotage.base.errors import SiteError
from pilotage.site import keys
from pilotage.site.provider_traits import BUILT_IN, traits
from pilotage.site.types import (
    Allocation,
    Dispatcher,
    HTCondor,
    Least,
    Network,
    Site,
    Slurm,
    Worker,
)

_TOP = ("provider", "extends", "only_when_named")


@dataclass(frozen=True)
class Layer:
    """One file. Those that extend it come after it, and their keys win."""

    path: str
    tables: dict[str, Any]


def refuse(path: str, key: str, why: str) -> NoReturn:
    raise SiteError(f"{path}: {key}: {why}")


def provider(layers: Sequence[Layer]) -> tuple[str, str]:
    """The provider's name, and the file that gives it."""
    for layer in reversed(layers):
        if "provider" in layer.tables:
            name = _read(layer, "provider", keys.line, layer.tables["provider"])
            return (name.lower() if name.lower() in BUILT_IN else name), layer.path
    return "local", layers[-1].path


def parse(layers: Sequence[Layer], name: str, source: str) -> Site:
    if not layers[-1].tables:
        refuse(source, "provider", 'the file is empty. Start with provider = "slurm", or another.')
    chosen, _ = provider(layers)
    found: dict[str, dict[str, Any]] = {table: {} for table in keys.TABLES}
    plugin: dict[str, Any] = {}
    for layer in layers:
        for table, given in layer.tables.items():
            if table in _TOP:
                continue
            if table not in keys.TABLES and (table != chosen or chosen in BUILT_IN):
                refuse(layer.path, table, _unknown(table, None))
            if not isinstance(given, dict):
                refuse(layer.path, table, f"this is a table. Put its keys under one [{table}].")
            if table in keys.TABLES:
                _merge(found[table], layer, table)
            else:
                plugin |= given
    found["allocation"].setdefault("max", max(1, found["allocation"].get("min", 0)))
    site = Site(
        name=name,
        source=source,
        provider=chosen,
        allocation=_allocation(found["allocation"]),
        slurm=Slurm(**found["slurm"]),
        htcondor=HTCondor(**found["htcondor"]),
        worker=Worker(**found["worker"]),
        network=Network(**found["network"]),
        dispatcher=Dispatcher(**found["dispatcher"]),
        only_when_named=_only_when_named(layers),
        # As the dispatcher will see it, once it has travelled as JSON.
        plugin=msgspec.json.decode(msgspec.json.encode(plugin)),
    )
    if not any("provider" in layer.tables for layer in layers):
        # Otherwise work that was meant for a cluster would run on its login node.
        for table in BUILT_IN:
            if found.get(table):
                refuse(source, "provider", f'it is missing. Start with provider = "{table}".')
    _cross_check(site, layers[-1].path)
    return site


def _only_when_named(layers: Sequence[Layer]) -> bool:
    key = "only_when_named"
    stated = [_read(one, key, keys.switch, one.tables[key]) for one in layers if key in one.tables]
    return bool(stated and stated[-1])


def _allocation(values: dict[str, Any]) -> Allocation:
    ranges = {key: value for key, value in values.items() if isinstance(value, keys.Range)}
    least: dict[str, Any] = {key: value.least for key, value in ranges.items()}
    most: dict[str, Any] = {key: value.most for key, value in ranges.items()}
    return Allocation(**values | most, least=Least(**least))


def _merge(found: dict[str, Any], layer: Layer, table: str) -> None:
    for key, given in layer.tables[table].items():
        if key not in keys.TABLES[table]:
            refuse(layer.path, f"{table}.{key}", _unknown(key, table))
        value = _read(layer, f"{table}.{key}", keys.TABLES[table][key], given)
        found[key] = found.get(key, {}) | value if isinstance(value, dict) else value


def _read(layer: Layer, key: str, reader: keys.Reader, value: object) -> Any:
    try:
        return reader(value)
    except ValueError as error:
        raise SiteError(f"{layer.path}: {key}: {error}") from None


def _unknown(key: str, table: str | None) -> str:
    here = list(keys.TABLES[table]) if table else [*_TOP, *keys.TABLES]
    tables = reversed(keys.TABLES.items())  # Of two tables that have a key, the first is named.
    homes = {name: f"under [{home}]" for home, names in tables for name in names}
    homes |= dict.fromkeys(_TOP, "at the top of the file, before any [table]")
    word = key.lower().replace("-", "_")
    meant = word if word in homes else keys.SYNONYMS.get(word)
    meant = meant or text.nearest(word, here) or text.nearest(word, homes)
    if meant is None:
        return f"unknown key. The keys here are: {', '.join(here)}."
    if meant in here:
        return f'unknown key. Did you mean "{meant}"?'
    return f'unknown key. Did you mean "{meant}"? It belongs {homes[meant]}.'


def _cross_check(site: Site, path: str) -> None:
    allocation, worker = site.allocation, site.worker
    if allocation.min > allocation.max:
        why = f"{allocation.min} is more than max, {allocation.max}. Lower min or raise max."
        refuse(path, "allocation.min", why)
    if (allocation.nodes or 1) > 1:
        if traits(site).one_node:
            why = f"a {site.provider} allocation has one node. Leave nodes out, and raise max."
            refuse(path, "allocation.nodes", why)
        if worker.launcher == "single":
            refuse(path, "worker.launcher", '"single" would use only one node. Write "srun".')
    if worker.launcher == "srun" and traits(site).one_node:
        refuse(path, "worker.launcher", '"srun" needs provider = "slurm". Leave the key out.')
    if site.dispatcher.batch and not traits(site).runs_dispatcher:
        why = 'it needs HTCondor, or SLURM with submit = "sbatch". Leave the key out.'
        refuse(path, "dispatcher.batch", why)
    if site.network.transport == "files" and worker.shared_filesystem is False:
        why = '"files" needs a shared file system, but worker.shared_filesystem is false.'
        refuse(path, "network.transport", f"{why} Remove one of them.")
