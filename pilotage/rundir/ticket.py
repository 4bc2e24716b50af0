"""What a worker is told when it starts: `python worker.zip ticket.json`."""

import json
from typing import NamedTuple, Optional

# An allocation's folder holds these three. Without shared files they travel together.
TICKET = "ticket.json"
BUNDLE = "worker.zip"
KEY = "peer.pem"
# A worker that shares no files leaves what it could not deliver in this folder beside its ticket,
# and the scheduler brings it back to the allocation's folder.
SPOOL = "spool"


class Ticket(NamedTuple):
    run: str  # The run directory, as the submitting host sees it.
    run_id: str  # Tells that directory from another at the same path.
    allocation: str  # Its name, or "" for a worker added by hand.
    addresses: list[str]
    port: int
    lease: float
    idle: float
    cores: Optional[int] = None  # As asked for. None: whatever was granted.
    memory: Optional[int] = None
    gpus: Optional[int] = None
    walltime: Optional[float] = None
    local: bool = False  # On the submitting host: use loopback, and do not check `cores`.
    affinity: bool = False
    shared: Optional[bool] = None  # Whether the node sees the run directory. None: find out.
    launcher: str = "single"  # Decides a multi-node job's $PILOTAGE_LAUNCH.
    transport: str = "auto"  # "tls", "files", or "auto": files if no address answers.

    def to_json(self) -> str:
        return json.dumps(self._asdict(), indent=2)

    @classmethod
    def from_json(cls, text: str) -> "Ticket":
        return cls(**json.loads(text))
