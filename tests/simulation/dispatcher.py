"""The dispatcher's process: the real runner and core, with a model of the loop around them."""

import copy

from pilotage.dispatch.core import Core, events
from pilotage.dispatch.core.instructions import HangUp, ReadSpool, StartPlanner, StopPlanner
from pilotage.dispatch.turn import TurnRunner
from pilotage.wire import messages as m
from tests.simulation import accounts
from tests.simulation.ledger import MemoryLedger
from tests.simulation.planner import Planner
from tests.simulation.timeline import Process, Violation

POINTS = "before its commit", "after its commit", "while it acts"
_AUDITED = 20
_MAX_TURNS = 20  # In a row, without an event between them.


def _as_sent(message):
    """The dispatcher takes results' details apart, and the worker may have to send them again."""
    return copy.deepcopy(message) if type(message) is m.Results else message


class _Crash(Exception):
    pass


class Dispatcher(Process):
    def __init__(self, world, epoch):
        super().__init__(world, f"dispatcher-{epoch}")
        world.say(self, "takes the hold")
        self.epoch = epoch
        self.ends = []
        self.ended = False  # It released the hold, or is provably dead.
        self.silent_since = None  # When its counter stopped.
        self.mishap = None  # A point of the next turn that commits, and what happens there.
        self.planner = None
        self._links = {}
        self._read_to = {}
        self._acts = []
        self._turn_due = False
        self._stirred = True  # Whether more than heartbeats and time came since the last turn.
        self.core = Core("0" * 8, epoch, self.clock(), stay=world.stay, seed=epoch)
        ledger = MemoryLedger(world.db, epoch, self._step, self._committed)
        self.runner = TurnRunner(self.core, ledger, self._held, self, lambda: int(world.now * 1e9))
        self.core.handle(events.SitesChosen(world.sites))
        self.later(0, self._tick)

    # --- Its life

    def _held(self):
        since = self.silent_since
        return since is None or self.world.now - since < self.world.period / 2

    def freeze(self, seconds):
        self.world.say(self, f"is frozen for {seconds:.1f} s")
        if self.silent_since is None:
            self.silent_since = self.world.now
        self.pause(seconds)

    def woke(self):
        if self._held():
            self.silent_since = None
            self._act()
        else:
            self._act()  # It had checked its hold before it froze.
            self.exit("finds its hold lapsed")

    def exit(self, why="is killed"):
        self.world.say(self, why)
        self.alive, self.ended = False, True
        for end in self.ends:
            end.close()

    def lose_host(self):
        """Nobody is told, and nobody can prove it."""
        self.world.say(self, "dies with its host")
        self.alive = False
        if self.silent_since is None:
            self.silent_since = self.world.now

    def _step(self, point):
        if self.mishap and self.mishap[0] == point:
            raise _Crash

    def _committed(self, written):
        self._stirred = True
        self.world.promises.committed(written)

    # --- Events

    def receive(self, end, messages):
        self.core.state.now = self.clock()
        for message in messages or ():
            if not end.open:
                break
            if type(message) is not m.Heartbeat:
                self._stirred = True
                self.world.say(self, "hears", end.other.owner, message)
            if end.is_worker:
                self.runner.from_worker(end.peer, _as_sent(message))
            elif end.peer:
                self.runner.from_client(end.peer, message)
            else:
                self._greet(end, message)
        if messages is None:
            self._drop(end)
        self._turn_soon()

    def _greet(self, end, hello):
        peer = self.runner.hello(hello)
        if peer is None:
            end.close()
            return
        if peer in self._links:
            self._links[peer].close()
        end.peer, end.is_worker = peer, isinstance(hello, m.WorkerHello)
        self._links[peer] = end

    def _drop(self, end):
        end.close()
        if self._links.get(end.peer) is end:
            self._stirred = True
            del self._links[end.peer]
            self.runner.disconnected(end.peer, "the connection closed")

    def tell(self, call, *arguments):
        """Bring an effect's answer back to the core."""
        self.core.state.now = self.clock()
        call(*arguments)
        self._turn_soon()

    def _turn_soon(self):
        """Some events have a turn to themselves, and some share one."""
        if self._turn_due:
            return
        if self._stirred and self.world.chance(0.3):
            self._turn_due = True
            self.later(0.002, self._turn)
        else:
            self._turn()

    def _tick(self):
        self._turn()
        self.later(self.world.tick, self._tick)

    # --- Turns

    def _turn(self):
        state, self._turn_due = self.core.state, False
        state.now = self.clock()
        for _ in range(_MAX_TURNS):
            try:
                self.runner.turn()
            except _Crash:
                self._suffer(len(self._acts))
                return
            if self._stirred:
                # A long queue is audited now and then, or the audit would be most of the work.
                if len(state.graph.jobs) <= _AUDITED or self.world.chance(
                    2 / len(state.graph.jobs)
                ):
                    accounts.check(state, self.world.promises.rows)
                if self.mishap and self.mishap[0] == "while it acts" and self._acts:
                    self._suffer(self.world.random.randrange(len(self._acts)))
                    return
            self._stirred = False
            self._act()
            if state.closed:
                self.world.promises.closed(state)
                self.exit("closes")
            if state.closed or not (state.pools.review or self.core.next_wake() <= state.now):
                return
        raise Violation("the dispatcher spins")

    def _suffer(self, acts):
        """The mishap strikes, when this many of the turn's acts are done."""
        (point, seconds), self.mishap = self.mishap, None
        self._acts, rest = self._acts[:acts], self._acts[acts:]
        self._act()
        if seconds:
            self._acts = rest
            self.freeze(seconds)
        else:
            self.exit(f"is killed {point}")

    def _act(self):
        acts, self._acts, packets, hang_ups = self._acts, [], {}, []
        world = self.world
        for end, act in acts:
            if type(act) is not m.Heartbeat and type(act) is not ReadSpool:
                world.say(self, *(("tells", end.peer) if end else ("does",)), act)
                world.promises.acted(self, end and end.peer, act)
            if isinstance(act, HangUp):
                hang_ups.append(end)
            elif end:
                packets.setdefault(end, []).append(act)
            elif isinstance(act, ReadSpool):
                self._read_spool(act.worker)
            elif isinstance(act, StartPlanner | StopPlanner):
                if self.planner:
                    self.planner.exit()
                self.planner = Planner(self, act.name) if isinstance(act, StartPlanner) else None
            else:
                world.schedulers[act.site].call(self, act)
        for end, messages in packets.items():
            end.send(messages)
        for end in hang_ups:
            self._drop(end)

    def _read_spool(self, worker):
        spool = self.world.spools.get(worker, ())
        messages, self._read_to[worker] = spool[self._read_to.get(worker, 0) :], len(spool)
        self.later(self.world.random.uniform(0, 0.2), self.tell, self._replay, worker, messages)

    def _replay(self, worker, messages):
        for message in messages:
            self.world.say(self, "reads in the spool of", worker, message)
            self.runner.from_worker(worker, _as_sent(message))
        self.core.handle(events.SpoolRead(worker))

    # --- The runner's edge

    def send(self, peer, message):
        if end := self._links.get(peer):
            self._acts.append((end, message))

    def run(self, effect):
        if not isinstance(effect, HangUp):
            self._acts.append((None, effect))
            return
        worker = self.core.state.workers.by_id.get(effect.peer)
        if not (worker and worker.connected):
            self.send(effect.peer, effect)

    def inspect(self, inquiries):
        """The files are looked at now, and the answer may be overtaken on its way back."""
        for inquiry in inquiries:
            inquiry.answer("", {inquiry.directory: self.world.files})
        delay = self.world.random.uniform(0, 2 if self.world.chance(0.1) else 0.2)
        self.later(delay, self._checked, inquiries)

    def _checked(self, inquiries):
        self._stirred = True
        self.tell(self.runner.checked, inquiries)
