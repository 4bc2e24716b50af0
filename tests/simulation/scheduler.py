"""A scheduler, as a provider shows it: with queues, refusals, silences and late submissions."""

from itertools import count
from math import inf
from typing import NamedTuple

from pilotage.dispatch.core import events
from pilotage.dispatch.core.instructions import Ask, Poll
from pilotage.providers import outcomes as o
from tests.simulation.node import Guard

_PROMPT = 0.5  # A submission that lands later than this may have been given up for lost.
_TIMEOUT = 2.0


class Hole(NamedTuple):
    cores: float = inf
    seconds: float = inf  # The longest allocation that fits.
    until: float = inf  # When the cluster empties.


class Grant:
    """An allocation, as the scheduler knows it."""

    def __init__(self, scheduler, handle, ask, late):
        self.scheduler, self.world = scheduler, scheduler.world
        self.handle, self.config, self.exclude, self.late = handle, ask.config, ask.exclude, late
        self.size = ask.size
        self.nodes = ()
        self.guards = []
        self.reason = ""  # Why it ended.
        self.asked = self.world.now
        self.started = self.ended = self._expires = None
        self._suspended_until = 0.0

    def start(self):
        world = self.world
        if self.reason:
            return
        granted = self.scheduler.admit(self.size)
        if granted is None:
            world.after(1.0, self.start)
            return
        self.size = granted
        self.nodes = self.scheduler.free_nodes(granted.nodes or 1, self.exclude)
        self.started = world.now
        world.say("scheduler starts", self.handle.name, "on", *self.nodes)
        if granted.walltime:
            self._expires = world.now + granted.walltime
            world.at(self._expires, self._expire)
        if self.scheduler.without_worker or self.scheduler.deadly.issuperset(self.nodes):
            world.after(0.1, self.end, "failed")
        else:
            self.guards = [
                Guard(world, self, node)
                for node in self.nodes
                if node not in self.scheduler.barren | self.scheduler.deadly
            ]

    def time_left(self):
        known = self._expires is not None and self.scheduler.tells_walltime
        return self._expires - self.world.now if known else None

    def _expire(self):
        if self.world.now >= self._expires:
            self.end("walltime")
        else:
            self.world.at(self._expires, self._expire)

    def suspend(self, seconds):
        if self.world.now < self._suspended_until:
            return
        self.world.say("scheduler suspends", self.handle.name, f"for {seconds:.1f} s")
        self._suspended_until = self.world.now + seconds
        if self._expires:
            self._expires += seconds
        for guard in self.guards:
            guard.suspend(seconds)

    def end(self, reason, warning=True):
        """Nodes that are cut off hear nothing of it, and run on."""
        if self.reason:
            return
        self.world.say("scheduler ends", self.handle.name, reason)
        self.reason, self.ended = reason, self.world.now
        for guard in self.guards:
            if self.world.now < guard.cut_until:
                self.world.at(guard.cut_until + 0.5, guard.end)
            elif warning:
                guard.terminate()
            else:
                guard.end()

    def vacated(self):
        if not any(guard.alive for guard in self.guards):
            self.end("finished")

    def status(self):
        if self.reason:
            dead = [g.node for g in self.guards if not g.alive and self.scheduler.gives_evidence]
            return o.Ended(self.reason, self.reason, self.nodes, tuple(dead))
        if self.started is None:
            return o.Waiting("Priority")
        return o.Running(self.nodes, self.world.now < self._suspended_until)


class Scheduler:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.grants = []
        self.calls = []  # When, and what.
        self.queue_wait = 0.1
        self.limit = None  # On allocations at once.
        self.refusal = None  # The answer to every submission.
        self.down_until = 0.0
        self.landings = []  # For the next submissions, which time out: a delay, or None for never.
        self.memory = 300.0  # How long it lists an allocation that has ended.
        self.gives_evidence = True
        self.tells_walltime = True
        self.without_worker = False
        self.barren = set()  # Nodes on which starting a worker hangs.
        self.deadly = set()  # Nodes on which it fails at once.
        self.hole = None  # All that a busy cluster has free.
        self.in_flight = 0

    def live(self):
        return [grant for grant in self.grants if not grant.reason]

    def admit(self, size):
        """What it grants of a request now, or None if that has to wait."""
        if self.hole is None or self.world.now >= self.hole.until:
            return size
        taken = sum(g.size.cores * len(g.nodes) for g in self.live())
        if taken + size.cores * (size.nodes or 1) > self.hole.cores:
            size = size._replace(nodes=size.least_nodes or size.nodes)
        if (size.walltime or inf) > self.hole.seconds:
            size = size._replace(walltime=size.least_walltime or size.walltime)
        fits = taken + size.cores * (size.nodes or 1) <= self.hole.cores
        return size if fits and (size.walltime or inf) <= self.hole.seconds else None

    def free_nodes(self, wanted, exclude):
        taken = {*exclude, *(node for grant in self.live() for node in grant.nodes)}
        names = (name for n in count(1) if (name := f"{self.name}{n}") not in taken)
        return tuple(next(names) for _ in range(wanted))

    def call(self, dispatcher, effect):
        self.calls.append((self.world.now, effect))
        self.in_flight += 1
        # A frozen dispatcher makes its calls long after it decided on them.
        late = dispatcher.silent_since is not None or dispatcher.core.state.now < dispatcher.clock()
        self.world.after(self.world.random.uniform(0, 0.1), self._serve, dispatcher, effect, late)

    def _serve(self, dispatcher, effect, late):
        world, core = self.world, dispatcher.core
        self.in_flight -= 1
        down = o.Unknown("the controller is down") if world.now < self.down_until else None
        if isinstance(effect, Ask):
            answer = o.Busy(down.said) if down else self._submit(effect, late)
            event = events.AskAnswered(effect.name, answer)
        elif isinstance(effect, Poll):
            answer = down or self._list(effect.prefix)
            event = events.PollAnswered(effect.site, answer, {})
        else:
            answer = down or self._cancel(effect.handles)
            event = events.GiveBackAnswered(effect.site, effect.handles, answer)
        world.say("scheduler answers", answer)
        slow = isinstance(answer, o.Unknown) or world.chance(world.slow)
        dispatcher.later(_TIMEOUT if slow else 0.01, dispatcher.tell, core.handle, event)

    def _submit(self, ask, late):
        if self.refusal:
            return self.refusal
        if self.limit is not None and len(self.live()) >= self.limit:
            return o.Busy("the submit limit is reached", limit=True)
        if not self.landings:
            return o.Granted(self._land(ask, late))
        delay = self.landings.pop(0)
        if delay is not None:
            self.in_flight += 1
            self.world.after(delay, self._land_late, ask, late or delay > _PROMPT)
        return o.Unknown("the submission timed out")

    def _land_late(self, ask, late):
        self.in_flight -= 1
        self._land(ask, late)

    def _land(self, ask, late):
        grant = Grant(self, o.Handle(ask.name, str(len(self.grants) + 1)), ask, late)
        self.grants.append(grant)
        self.world.promises.granted(self, grant)
        self.world.after(self.queue_wait, grant.start)
        return grant.handle

    def _list(self, prefix):
        return {
            grant.handle: grant.status()
            for grant in self.grants
            if grant.handle.name.startswith(prefix)
            and (grant.ended is None or self.world.now - grant.ended < self.memory)
        }

    def _cancel(self, handles):
        for grant in self.live():
            if grant.handle in handles:
                grant.end("cancelled")
