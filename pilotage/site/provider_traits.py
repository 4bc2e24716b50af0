"""How providers differ. Other code asks for a trait, and never tests a provider's name."""

from importlib import import_module

from msgspec import Struct

from pilotage.site.types import Site, without_ranges

# Each is a module in `pilotage.providers`, with the functions `traits` and `complete`. They are
# entry points too, but reading every package's metadata would slow each start.
BUILT_IN = {"local": "LocalProvider", "slurm": "SlurmProvider", "htcondor": "HTCondorProvider"}


class Traits(Struct, frozen=True):
    """A provider from another package has these defaults."""

    scheduler: str  # A site can take over another's allocations only if this is the same.
    local: bool = False  # Workers run on the dispatcher's own machine.
    one_node: bool = False  # An allocation never has more than one node.
    launcher: str = "single"  # The default of `worker.launcher`.
    node_count: str = ""  # The variable that tells an allocation how many nodes it was given.
    refuses_impossible: bool = False  # A request that no node could meet is refused, not queued.
    runs_dispatcher: bool = False  # It can run the dispatcher as a job.
    elastic: bool = False  # The scheduler itself picks a time and a node count from a range.
    end_time: str = ""  # A command that prints when its allocation ends, in seconds since 1970.


def traits(site: Site) -> Traits:
    if site.provider not in BUILT_IN:
        return Traits(site.provider)
    stated: Traits = import_module(f"pilotage.providers.{site.provider}").traits(site)
    return stated


def complete(site: Site) -> Site:
    """Let the provider check the site, and add what only this machine knows. Raises SiteError."""
    if site.provider not in BUILT_IN:
        return without_ranges(site)  # A plug-in asks for what its own site says.
    completed: Site = import_module(f"pilotage.providers.{site.provider}").complete(site)
    return completed
