"""Models of `pilotage run` and of the planner that the dispatcher starts for it.

The planner submits every job, where the real one skips those that it knows to be unchanged. So the
dispatcher's own checks decide everything.
"""

from pilotage.dispatch.core import events
from pilotage.wire import messages as m
from tests.simulation.script import Script


class Command(Script):
    """Asks for a version of the pipeline, and watches it unless it detaches."""

    def __init__(self, world, version, detach=False):
        super().__init__(world)
        self.hello = self.hello._replace(values=False)
        self.ending = None
        self._requests["plan"] = m.Plan(str(version), "{}", str(version), "", True, detach, 0.0)
        if detach:
            self._requests["query"] = m.Query(0, "sites", {})

    def _hear(self, message):
        if isinstance(message, m.PlanEnded | m.Answer):
            self.ending = message
            self._requests.clear()
            self.leave()
        super()._hear(message)


class Planner(Script):
    """It dies with its dispatcher, and when its connection is closed."""

    def __init__(self, dispatcher, name):
        world = dispatcher.world
        super().__init__(world)
        world.scripts.remove(self)
        self.name, self._dispatcher = name, dispatcher
        self.hello = m.ClientHello(m.PROTOCOL, name, values=False)
        self._steps = world.versions[int(dispatcher.runner.ledger.fact("pipeline"))]
        self._unsent = list(self._steps)
        self._reported = False
        self.later(0.001, self._drop_the_rest)

    def _tend(self):
        if self.link is None and self._dispatcher.alive:
            self._connect(self._dispatcher)
        self.later(0.5, self._watch)

    def _watch(self):
        if not (self._dispatcher.alive and self.link):
            self.exit("has lost its dispatcher")
        self.later(0.5, self._watch)

    def exit(self, why="is killed"):
        if self.alive:
            super().exit(why)
            report = self._dispatcher.core.handle, events.PlannerExited(self.name, why)
            self._dispatcher.later(0.01, self._dispatcher.tell, *report)

    def _drop_the_rest(self):
        promises, names = self.world.promises, {step.name for step in self._steps}
        gone = [n for n, task in promises.tasks.items() if task.name not in names]
        promises.cancelled.update(gone)
        self._batches += 1
        self._send(m.Cancel(self._batches, gone, force=True, drop=True))

    def _submit_some(self):
        count = self.world.random.randint(1, len(self._unsent))
        batch, self._unsent = self._unsent[:count], self._unsent[count:]
        self.submit(batch)
        if self._unsent:
            self.later(self.world.random.choice((0.001, 0.001, 1.0)), self._submit_some)

    def _hear(self, message):
        super()._hear(message)
        if isinstance(message, m.Cancelled) and message.request == self._batches:
            self._batches += 1  # So that a repeated answer starts nothing twice.
            self.later(0.05, self._drop_the_rest if message.total else self._submit_some)

    def _consider_leaving(self):
        if self._unsent or not self.is_done() or self._reported:
            return
        self._reported = True
        states = {self.end_of(step)[0] for step in self._steps}
        for step in self._steps if states == {m.DONE} else ():
            if step.temporary:
                self.world.files.pop(step.output, None)
        self._send(m.PlanEnded(0 if states == {m.DONE} else 1, ""))
