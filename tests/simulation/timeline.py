"""Simulated time, the story of a run, and connections."""

from heapq import heappop, heappush
from itertools import count
from random import Random

from pilotage.wire import messages as m

_ONCE = m.WorkerHello, m.ClientHello, m.Needs  # All other messages are safe to repeat.


class Violation(AssertionError):
    """A promise was broken."""


class Timeline:
    def __init__(self, seed):
        self.random = Random(seed)
        self.now = 0.0
        self.drift = 0.0  # How far a clock's rate may be off.
        self.slow = 0.0  # The chance that a packet is held up.
        self.repeats = 0.0  # The chance that a packet's messages come twice.
        self._events = []
        self._order = count()
        self._story = []

    def at(self, when, action, *arguments):
        heappush(self._events, (when, next(self._order), action, arguments))

    def after(self, delay, action, *arguments):
        heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def chance(self, probability):
        return self.random.random() < probability

    def run(self, seconds, until=lambda: False):
        """Let this much time pass, or stop early. Says whether `until` came true."""
        end, events = self.now + seconds, self._events
        while not until():
            if not events or events[0][0] > end:
                self.now = end
                return False
            self.now, _, action, arguments = heappop(events)
            action(*arguments)
        return True

    def say(self, *words):
        self._story.append((self.now, words))

    def story(self):
        return "\n".join(f"{at:9.3f} {' '.join(map(str, words))}" for at, words in self._story)


class Process:
    """Has a clock of its own, and can be stopped for a while."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.alive = True
        self.paused_until = 0.0
        self.cut_until = 0.0  # No packet reaches or leaves it before this.
        self.rate = 1 + world.drift * world.random.choice((-1, 0, 1))
        self._offset = world.random.uniform(0, 1000)
        self._backlog = []

    def __str__(self):
        return self.name

    def clock(self):
        return self._offset + self.world.now * self.rate

    @property
    def paused(self):
        return self.paused_until > 0

    def do(self, action, *arguments):
        """Now, or when it wakes, or never if it is dead."""
        if self.paused_until:
            self._backlog.append((action, arguments))
        elif self.alive:
            action(*arguments)

    def later(self, delay, action, *arguments):
        self.world.after(delay, self.do, action, *arguments)

    def pause(self, seconds):
        self.paused_until = max(self.paused_until, self.world.now + seconds)
        self.world.at(self.paused_until, self._wake)

    def _wake(self):
        if self.paused_until and self.world.now >= self.paused_until:
            self.paused_until = 0.0
            backlog, self._backlog = self._backlog, []
            self.do(self.woke)
            for action, arguments in backlog:
                self.do(action, *arguments)

    def woke(self):
        """Called before anything that happened while it was stopped."""


class End:
    """One end of a connection, which delivers in order. None stands for its closing."""

    def __init__(self, owner):
        self.owner = owner
        self.other = None
        self.peer = ""
        self.is_worker = False
        self.open = True
        self.swallows = False  # It drops every packet, and never says so.
        self.due = 0.0  # When the last packet arrives.

    def send(self, messages):
        if not self.open or self.swallows:
            return
        world, other = self.owner.world, self.other
        luck = world.random.random()
        delay = world.random.uniform(0.05, 4) if luck < world.slow else 0.001 + luck / 1000
        if luck > 1 - world.repeats and messages:
            messages = [x for x in messages for _ in range(1 if isinstance(x, _ONCE) else 2)]
        self.due = max(self.due, world.now + delay, self.owner.cut_until, other.owner.cut_until)
        world.at(self.due, other.owner.do, other.arrive, messages)

    def arrive(self, messages):
        if self.open:
            self.owner.receive(self, messages)

    def close(self):
        self.send(None)
        self.open = False

    def reset(self):
        """Break the connection, and lose what is on its way."""
        for end in (self, self.other):
            if end.open:
                end.open = False
                end.owner.later(end.owner.world.random.random(), end.owner.receive, end, None)


def connect(caller, listener):
    near, far = End(caller), End(listener)
    near.other, far.other = far, near
    listener.ends.append(far)
    return near
