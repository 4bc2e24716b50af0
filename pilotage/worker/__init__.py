"""The agent on a node, its guard and its job processes. Runs on Python 3.9."""


def main(ticket_path: str) -> int:
    """Be a worker until told to stop, and return the exit code. Forks: call it without threads."""
    from pilotage.worker.guard import supervisor

    return supervisor.main(ticket_path)
