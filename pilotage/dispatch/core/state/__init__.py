"""All that the core knows, with a file for each subject. It holds no finished job or payload."""

from dataclasses import dataclass, field
from random import Random

from pilotage.dispatch.core.instructions import Instructions
from pilotage.dispatch.core.state.clients import Clients
from pilotage.dispatch.core.state.graph import Graph
from pilotage.dispatch.core.state.nodes import Nodes
from pilotage.dispatch.core.state.plans import Plans
from pilotage.dispatch.core.state.pools import Pools
from pilotage.dispatch.core.state.queues import Queues
from pilotage.dispatch.core.state.workers import Workers
from pilotage.ledger.records import Changes
from pilotage.wire.messages import Notice


@dataclass(slots=True, eq=False)
class State:
    run_id: str
    epoch: int
    stay: bool  # Keep running without clients.
    temporary: bool  # Delete the run when its client is lost.
    random: Random
    now: float
    began: float

    graph: Graph = field(default_factory=Graph)
    queues: Queues = field(default_factory=Queues)
    workers: Workers = field(default_factory=Workers)
    nodes: Nodes = field(default_factory=Nodes)
    clients: Clients = field(default_factory=Clients)
    pools: Pools = field(default_factory=Pools)
    plans: Plans = field(default_factory=Plans)

    # What this turn has decided so far: first to be committed, and then to be done.
    changes: Changes = field(default_factory=Changes)
    out: Instructions = field(default_factory=Instructions)

    closing: float | None = None  # When the dispatcher began to close.
    abandoned: bool = False  # A temporary run lost its client.
    closed: bool = False

    def notify(self, kind: str, text: str) -> None:
        self.changes.notices.append((kind, text))
        for client in self.clients.by_id.values():
            if client.connected and not client.observer:
                self.out.send(client.id, Notice(text))
