"""Site files, parsed once into frozen types."""

from pilotage.site.files import load, load_all, shipped
from pilotage.site.provider_traits import Traits, traits
from pilotage.site.types import (
    Allocation,
    HTCondor,
    Least,
    Network,
    Site,
    Slurm,
    Worker,
    decode,
    encode,
)

__all__ = [
    "Allocation",
    "HTCondor",
    "Least",
    "Network",
    "Site",
    "Slurm",
    "Traits",
    "Worker",
    "decode",
    "encode",
    "load",
    "load_all",
    "shipped",
    "traits",
]
