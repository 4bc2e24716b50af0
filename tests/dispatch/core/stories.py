"""Short stories about the core are told in the simulation's world, which checks every promise."""

from pilotage.wire import messages as m
from tests.simulation.script import Script, Task
from tests.simulation.world import World, make_site

MIB = 2**20


def job(name, seconds=1.0, *, ends=(m.DONE,), needs=(), peak=0, stamp="", **options):
    return Task(name, seconds, ends, tuple(needs), peak, stamp, options)


def many(count, step, seconds=1.0, **options):
    return [job(f"{step}{number}", seconds, step=step, **options) for number in range(count)]


class Story(World):
    """A run with one client so far, on a site with these keys or on the given sites."""

    def __init__(self, *sites, max_workers=0, **keys):
        super().__init__(list(sites) or [make_site(**keys)])
        self.scheduler = self.schedulers[self.sites[0].name]
        self.client = Script(self, max_workers)

    def submit(self, *tasks):
        self.client.submit(tasks)

    def wait_for(self, condition, within=2000):
        assert self.run(within, condition), self.story()

    def wait_until_running(self, *tasks):
        self.wait_for(lambda: all(any(a.since for a in self.attempts(task)) for task in tasks))
        self.run(0.02)

    def finish(self, *tasks, client=None, within=2000):
        """Submit these jobs, if any, and wait for all that the client has submitted."""
        client = client or self.client
        if tasks:
            client.submit(tasks)
        self.wait_for(lambda: client.is_done() or client.halt, within)

    def attempts(self, task):
        return [attempt for attempt in self.promises.attempts if attempt.task is task]

    def began(self, task):
        return self.attempts(task)[0].began

    def order(self):
        return [attempt.task.name for attempt in self.promises.attempts]

    def state(self, task):
        """As the ledger has it."""
        [number] = (n for n, known in self.promises.tasks.items() if known.name == task.name)
        return self.promises.rows[number].state

    def states(self, tasks):
        return {self.state(task) for task in tasks}

    def calls(self, kind):
        return [(when, call) for when, call in self.scheduler.calls if isinstance(call, kind)]

    def most_at_once(self, weight=lambda attempt: 1):
        attempts = self.promises.attempts
        steps = [(a.began, weight(a)) for a in attempts] + [(a.ended, -weight(a)) for a in attempts]
        level = most = 0
        for _, step in sorted(steps):
            level += step
            most = max(most, level)
        return most

    def core_seconds(self, start=0.0, end=float("inf"), which=lambda attempt: True):
        return sum(
            attempt.task.spec.cores * max(0, min(attempt.ended, end) - max(attempt.began, start))
            for attempt in self.promises.attempts
            if which(attempt)
        )
