"""Run Python functions and shell pipelines on SLURM and HTCondor."""

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "DependencyError",
    "Executor",
    "Future",
    "JobError",
    "PilotageError",
    "SetupError",
    "SiteError",
    "Tempfail",
    "context",
    "open",
    "report",
]

# Every process of ours imports this file, workers too, so each name is loaded on first use.
_HOMES = {
    "Executor": "pilotage.client.api.executor",
    "Future": "pilotage.client.futures.future",
    "open": "pilotage.inspection.results",
    "context": "pilotage.worker.current",
    "report": "pilotage.worker.current",
}

# This cannot wait for first use: it records the user's modules before the script changes them.
__import__("pilotage.client.identity.imports", fromlist=["imports"]).imports.install()

TYPE_CHECKING = False  # Importing `typing` for this would take longer than all the rest.
if TYPE_CHECKING:
    from pilotage.base.errors import (
        DataError,
        DependencyError,
        JobError,
        PilotageError,
        SetupError,
        SiteError,
        Tempfail,
    )
    from pilotage.client.api.executor import Executor
    from pilotage.client.futures.future import Future
    from pilotage.inspection.results import open
    from pilotage.worker.current import context, report
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'pilotage' has no attribute {name!r}")
        module = __import__(_HOMES.get(name, "pilotage.base.errors"), fromlist=[name])
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
