"""What runs on a node: the guard, the agent and the job processes. It needs only Python 3.9."""

from typing import Any

from pilotage.base.errors import limit_reached


def main(ticket_path: str) -> int:
    """Be a worker until told to stop, and return the exit code. It forks, so start no threads."""
    from pilotage.worker.guard import supervisor

    try:
        return supervisor.main(ticket_path, _run_agent)
    except OSError as error:
        if not limit_reached(error):
            raise
        raise SystemExit(f"The worker cannot start: {limit_reached(error)}.") from None


def _run_agent(guard: Any) -> int:
    from pilotage.worker.agent.main import run  # Only after the fork, to keep the guard small.

    return run(guard)
