"""The agent on a node, its guard and its job processes. Runs on Python 3.9."""


def main(ticket_path: str) -> int:
    """Be a worker until told to stop, and return the exit code. Forks: call it without threads."""
    from pilotage.worker import guard

    return guard.main(ticket_path)
