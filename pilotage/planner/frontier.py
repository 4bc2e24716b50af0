"""Which of a pipeline's jobs may be submitted, given those that are done. No I/O."""

import hashlib
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage.pipeline.model import Item, Pipeline, Step, job_key


class Ready(NamedTuple):
    step: Step
    item: Item
    dependencies: str  # Changes when any job that it builds on runs again.
    after: list[str]  # Keys of finished dependencies: enough to show that it continues work.


@dataclass
class _Stage:
    step: Step
    waits_for: set[str]
    items: dict[str, Item] | None = None  # None until it is opened.
    done: dict[str, str] = field(default_factory=dict)  # Each finished item's job and attempt.
    version: str = ""  # Of all its jobs, once they are done.
    basis: str = ""  # The versions of its `after`.
    after: list[str] = field(default_factory=list)
    dependants: list["_Stage"] = field(default_factory=list)
    followers: list["_Stage"] = field(default_factory=list)


class Frontier:
    """Take steps from `openable` and `open` them; submit what is `ready`; report with `finish`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.openable: deque[Step] = deque()
        self.ready: deque[Ready] = deque()
        self._stages: dict[str, _Stage] = {}
        for name, step in pipeline.steps.items():
            stage = self._stages[name] = _Stage(step, set(step.dependencies))
            for other in step.after:
                self._stages[other].dependants.append(stage)
            if step.follows:
                self._stages[step.follows].followers.append(stage)
            if not stage.waits_for:
                self.openable.append(step)

    def open(self, step: Step, items: list[Item]) -> None:
        stage = self._stages[step.name]
        stage.items = {item.name: item for item in items}
        earlier = [self._stages[name] for name in sorted(step.after)]
        stage.basis = _digest([other.version for other in earlier])
        stage.after = [job_key(s.step.name, min(s.done)).hex() for s in earlier[:1]]
        for item in items:
            if not step.follows or item.name in self._stages[step.follows].done:
                self._release(stage, item)
        for follower in stage.followers:
            if step.name not in follower.step.after:
                self._unblock(follower, step.name)

    def finish(self, step: str, item: str, job: int, attempt: int) -> None:
        stage = self._stages[step]
        assert stage.items is not None
        stage.done[item] = f"{job}.{attempt}"
        for follower in stage.followers:
            if follower.items is not None:
                self._release(follower, follower.items[item])
        if len(stage.done) == len(stage.items):
            stage.version = _digest(sorted(stage.done.values()))
            for dependant in stage.dependants:
                self._unblock(dependant, step)

    def unfinished(self) -> list[str]:
        return [name for name, stage in self._stages.items() if not stage.version]

    def _unblock(self, stage: _Stage, name: str) -> None:
        stage.waits_for.remove(name)
        if not stage.waits_for:
            self.openable.append(stage.step)

    def _release(self, stage: _Stage, item: Item) -> None:
        basis, after = stage.basis, stage.after
        if followed := stage.step.follows:
            basis += self._stages[followed].done[item.name]
            after = [job_key(followed, item.name).hex()]
        self.ready.append(Ready(stage.step, item, basis, after))


def _digest(parts: list[str]) -> str:
    return hashlib.blake2b(" ".join(parts).encode(), digest_size=16).hexdigest()


def built_on(pipeline: Pipeline, unfinished: set[tuple[str, str]]) -> set[tuple[str, str | None]]:
    """What must run again once these (step, item) have: single items, or (step, None) for all."""
    touched: dict[str, set[str | None]] = {name: set() for name in pipeline.steps}
    for name, item in unfinished:
        touched.get(name, set()).add(item)
    stale: set[tuple[str, str | None]] = set()
    for name, step in pipeline.steps.items():
        inherited = set(touched[step.follows]) if step.follows else set()
        if any(touched[other] for other in step.after):
            inherited = {None}
        stale.update((name, item) for item in inherited)
        touched[name] |= inherited
    return stale
