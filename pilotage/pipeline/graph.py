"""A pipeline's steps and jobs, and which wait for which. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from pilotage.patterns.claims import Claims
from pilotage.pipeline.model import Item, Step, job_key
from pilotage.pipeline.recipe import Recipe


@dataclass(slots=True, eq=False)
class Node:
    """One job. With no `stage`, a group: it stands for all its `reads`, and runs nothing."""

    stage: "Stage | None"
    item: Item
    key: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    follows: tuple["Node", ...] = ()  # The jobs of the step in `foreach` that it comes from.
    reads: tuple["Node", ...] = ()  # The jobs whose outputs match its inputs.
    rare: dict[str, Any] | None = None  # Lists that few jobs have, named as in `messages.Extra`.
    # For the planner:
    record: str = ""  # What the run knows of it, until it is decided.
    depth: int = 0  # One more than that of its deepest dependency, once that is worked out.
    state: str = ""
    versions: str = ""  # Its two versions in a row, if it is reused.

    def get(self, name: str) -> list[Any]:
        return self.rare.get(name, []) if self.rare else []

    def note(self, name: str, value: Any) -> None:
        self.rare = self.rare or {}
        values = self.rare.setdefault(name, [])
        if name == "consumes" or value not in values:
            values.append(value)

    @property
    def label(self) -> str:
        step = self.stage.name if self.stage else "an earlier step"
        return f"{step}:{self.item.name}" if self.item.name else step

    @property
    def dependencies(self) -> tuple["Node", ...]:
        """A job may be named twice."""
        direct = self.reads if self.reads is self.follows else self.reads + self.follows
        return direct + self.stage.barriers if self.stage else direct


def group(name: str, members: list[Node]) -> Node:
    """One node for many, so that n jobs which wait for m others cost n + m edges."""
    if len(members) == 1:
        return members[0]
    return Node(None, Item("", "", {}), job_key("", name), reads=tuple(members))


@dataclass(eq=False)
class Stage:
    """One step, on its way from text to jobs."""

    step: Step
    bit: int  # Its place in `ancestors`.
    recipe: Recipe | None = None
    nodes: list[Node] | None = None  # None until its items are known.
    awaits: list["Stage"] = field(default_factory=list)  # What makes the files of its items.
    declared: int = 0  # The steps before it by `after` and `foreach`, as bits.
    ancestors: int = 0  # The same, with those whose files it reads.
    parents: set["Stage"] = field(default_factory=set)
    children: set["Stage"] = field(default_factory=set)
    # Steps without items yet that may write its inputs. It is linked again once they have some.
    doubts: list["Stage"] = field(default_factory=list)
    guess: Claims[Node] | None = None  # Until it has items: its outputs, if it had them now.
    barriers: tuple[Node, ...] = ()
    whole: Node | None = None  # Stands for all its jobs.
    ignored: set[str] = field(default_factory=set)  # Outputs that its jobs' globs leave out.
    ready: bool = False  # Its jobs and all their dependencies are known.
    broken: str = ""  # Its mistake, if it has one.
    done: int = 0

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def finished(self) -> bool:
        if not self.ready or self.nodes is None:
            return False
        return self.done == len(self.nodes) if self.nodes else all(p.finished for p in self.parents)

    def comes_after(self, other: "Stage") -> bool:
        return bool(self.ancestors & other.bit)

    def add_parent(self, parent: "Stage") -> None:
        if parent is self or parent in self.parents:
            return
        self.parents.add(parent)
        parent.children.add(self)
        gained, pending = parent.ancestors | parent.bit, [self]
        while pending:
            stage = pending.pop()
            if gained & ~stage.ancestors:
                stage.ancestors |= gained
                pending += stage.children


def in_order(wanted: list[Node]) -> list[Node]:
    """Those of the nodes and their dependencies that have no depth yet, each after what it needs.

    Raises `Cycle`.
    """
    found = []
    for start in wanted:
        if start.depth:
            continue
        deepest = 0
        for each in start.dependencies:
            if not each.depth:
                break
            if each.depth > deepest:
                deepest = each.depth
        else:
            start.depth = 1 + deepest
            found.append(start)
            continue
        path: dict[Node, Iterator[Node]] = {start: iter(start.dependencies)}
        while path:
            node = next(reversed(path))
            earlier = next((each for each in path[node] if not each.depth), None)
            if earlier is None:
                node.depth = 1 + max((each.depth for each in node.dependencies), default=0)
                found.append(node)
                path.popitem()
            elif earlier in path:
                raise Cycle([*list(path)[list(path).index(earlier) :], earlier])
            else:
                path[earlier] = iter(earlier.dependencies)
    return sorted(found, key=attrgetter("depth"))


class Cycle(Exception):
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = [node for node in nodes if node.stage]
