"""What starts a worker on each node of an allocation."""

from pilotage.launcher.shell import LOG, SCRIPT, name, script, srun, write

__all__ = ["LOG", "SCRIPT", "name", "script", "srun", "write"]
