"""Draws the edges that follow files, and sees that each file has one writer at a time."""

import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator

from pilotage.base.errors import DataError
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.patterns.finder import Finder
from pilotage.pipeline import commands, graph
from pilotage.pipeline.graph import Node, Stage
from pilotage.pipeline.model import Pipeline, mistake

Claim = tuple[str, Node]  # An output, and the job that declares it.

_GROUP_FROM = 8  # Writers of one pattern. Its readers then wait for one node that stands for them.
_STEP_FROM = 200  # Globs that only might match an input. Its reader then waits for their steps.


def stage_of(node: Node) -> Stage:
    assert node.stage is not None
    return node.stage


def is_too_wide(claim: Claim) -> bool:
    """An output such as `$stem*`, which covers its job's own item, tells nothing about a file."""
    pattern, node = claim
    own = node.item.variables.get("item")
    return bool(own) and pattern != own and syntax.covers(pattern.split("/"), str(own).split("/"))


class Linker:
    def __init__(
        self, pipeline: Pipeline, guessed: Callable[[Stage, str], Iterable[Claim]]
    ) -> None:
        """`guessed` gives the claims on a pattern of steps that have no items yet."""
        self._pipeline, self._guessed = pipeline, guessed
        self.claims: Claims[Node] = Claims()
        self.source_files: set[str] = set()  # Undeclared inputs that were found to be plain files.
        # The steps with an input that may be neither such a file nor a declared path.
        self.with_other_inputs: set[Stage] = set()
        self._unchecked: list[Claim] = []  # Outputs that may overlap others.

    def claim(self, stage: Stage) -> None:
        for node in stage.nodes or ():
            for pattern in node.outputs:
                if not self.claims.add(pattern, node):
                    self._unchecked.append((pattern, node))

    def link(self, stage: Stage, finder: Finder, *, exact: bool) -> None:
        """Inputs that name one file go first: a glob gives way where there would be a cycle."""
        if not exact and not self._has_wide_inputs(stage):
            return
        known: dict[str, tuple[list[Node], list[Node]]] = {}
        # Most jobs read one lasting file, of the job that they follow.
        lasting = {parent for parent in stage.parents if stage.declared & parent.bit}
        lasting = {parent for parent in lasting if not parent.step.temporary}
        for node in stage.nodes or ():
            if lasting and len(node.inputs) == 1 and not (node.rare or node.reads):
                writer = self.claims.sole_owner(node.inputs[0])
                if writer and writer.stage in lasting:
                    node.reads = node.follows if node.follows == (writer,) else (writer,)
                    continue
            found: list[Node] = []
            for pattern in (*node.inputs, *node.get("scripts")) if node.rare else node.inputs:
                if (
                    pattern not in self.claims.folders_in_use
                    and syntax.literal(pattern) is not None
                ) != exact:
                    self.with_other_inputs.add(stage)
                    continue
                if pattern in known:
                    writers, consumed = known[pattern]
                else:
                    writers, consumed = self._writers(stage, node, pattern, finder, exact)
                    if not exact:
                        known[pattern] = writers, consumed
                if pattern not in self.source_files and not self.claims.is_declared(pattern):
                    self.with_other_inputs.add(stage)
                found += writers
                for writer in consumed:
                    node.note("consumes", writer)
            if found:
                node.reads = tuple(
                    dict.fromkeys([*node.reads, *found]) if len(found) > 1 or node.reads else found
                )

    def _has_wide_inputs(self, stage: Stage) -> bool:
        """Whether any of the step's inputs may be a glob or a folder."""
        nodes = stage.nodes or ()
        patterns = [each for node in nodes for each in node.inputs]
        patterns += [each for node in nodes if node.rare for each in node.get("scripts")]
        is_plain = syntax.is_plain("".join(patterns))
        return not (is_plain and self.claims.folders_in_use.isdisjoint(patterns))

    def _writers(
        self, stage: Stage, node: Node, pattern: str, finder: Finder, exact: bool
    ) -> tuple[list[Node], list[Node]]:
        """The jobs that must write an input first, and those of them whose file may not last."""
        claims = list(self.claims.overlapping(pattern))
        if not claims and exact:
            if not (claims := self._behind_link(stage, node, pattern, finder)):
                return [], []
        elif not claims and not stage.parents and not stage.doubts and not finder.matches(pattern):
            raise self._no_match(stage, pattern)
        if not exact:
            claims += self._guessed(stage, pattern)
        writers: dict[Node, None] = {}
        for claim in claims:
            output, writer = claim
            other = stage_of(writer)
            if exact and other is stage:  # Jobs of one step form a chain only by a file's name.
                waits = output == pattern and pattern not in node.outputs
            elif exact:
                waits = not other.declared & stage.bit
            else:
                waits = (
                    other is not stage and other.nodes is not None and not other.comes_after(stage)
                )
            if waits:
                writers[writer] = None
                stage.add_parent(other)
            elif not exact and not is_too_wide(claim) and output not in writer.inputs[:64]:
                stage.ignored.add(output)
        found = list(writers)
        if len(found) >= _GROUP_FROM:
            if sum(syntax.literal(output) is None for output, _ in claims) >= _STEP_FROM:
                found = [self.whole(other) for other in dict.fromkeys(map(stage_of, found))]
            else:
                found = [graph.group(f"{stage.name}\0{pattern}", found)]
        lasting = not any(stage_of(writer).step.temporary for writer in writers)
        return found, [] if lasting else found

    def _behind_link(self, stage: Stage, node: Node, pattern: str, finder: Finder) -> list[Claim]:
        """An input that no job declares has to exist, and may be a link to a file that one does."""
        if pattern in self.source_files:
            return []
        path = finder.absolute(syntax.literal(pattern) or pattern)
        try:
            mode = os.lstat(path).st_mode
        except (OSError, ValueError):
            is_script = pattern not in node.inputs
            if is_script or stage.step.dependencies or stage.doubts or finder.matches(pattern):
                return []
            raise self._no_match(stage, pattern) from None
        if stat.S_ISREG(mode):
            self.source_files.add(pattern)
        if not stat.S_ISLNK(mode):
            return []
        real = syntax.tidy(syntax.escape(os.path.realpath(path)), self._pipeline.directory)
        return list(self.claims.overlapping(real))

    def _no_match(self, stage: Stage, pattern: str) -> DataError:
        problem = no_match(self._pipeline, stage, syntax.literal(pattern) or pattern)
        return mistake(self._pipeline.path, stage.name, "inputs", problem)

    def whole(self, stage: Stage) -> Node:
        if stage.whole is None:
            # A step without items passes on the order of the steps before it.
            members = stage.nodes or [self.whole(parent) for parent in stage.parents]
            stage.whole = graph.group(stage.name, members)
        return stage.whole

    # --- One writer

    def check_writers(self, stages: list[Stage], finder: Finder) -> None:
        """Call this once the stages are linked. Raises DataError for a file with racing writers."""
        unchecked = dict.fromkeys(pattern for pattern, _ in self._unchecked)
        self._unchecked = []
        unchecked.update(dict.fromkeys(self.claims.folders()))
        for pattern in unchecked:
            self._check(pattern, self.claims.overlapping(pattern), finder)
        for stage in stages:
            for node in stage.nodes or () if self._may_be_replaced(stage) else ():
                for pattern in node.outputs:
                    for output, later in self._guessed(stage, pattern):
                        if stage_of(later).comes_after(stage):
                            node.note("replaced", output)

    def _may_be_replaced(self, stage: Stage) -> bool:
        widest = stage.recipe.widest("outputs") if stage.recipe else []
        return any(True for pattern in widest for _ in self._guessed(stage, pattern))

    def _check(self, pattern: str, overlapping: Iterator[Claim], finder: Finder) -> None:
        is_wild = syntax.literal(pattern) is None
        claims = self._nearest(pattern, overlapping) if is_wild else list(overlapping)
        owners: dict[Stage, list[Node]] = {}
        by_stage: dict[Stage, list[Claim]] = {}
        for output, node in claims:
            by_stage.setdefault(stage_of(node), []).append((output, node))
            if output == pattern:
                owners.setdefault(stage_of(node), []).append(node)
        for (stage, nodes), (other, theirs) in itertools.product(owners.items(), by_stage.items()):
            if other.comes_after(stage) and not stage.comes_after(other):
                self._order(pattern, nodes, theirs)
            elif other.comes_after(stage) or not stage.comes_after(other):
                for node in nodes:
                    self._share(pattern, node, theirs, finder)

    def _nearest(self, glob: str, overlapping: Iterator[Claim]) -> list[Claim]:
        """All the paths that a glob matches and all its own jobs, but only some other globs."""
        claims: list[Claim] = []
        others = 0
        for claim in overlapping:  # The paths come first.
            if claim[0] != glob:
                claims.append(claim)
                if (others := others + (syntax.literal(claim[0]) is None)) == _STEP_FROM:
                    break
        return [(glob, node) for node in self.claims.of_glob(glob)] + claims

    def _share(self, pattern: str, node: Node, others: list[Claim], finder: Finder) -> None:
        is_wild = syntax.literal(pattern) is None
        if rival := next((claim for claim in others if claim[1] is not node), None):
            if rival[0] == pattern and not is_wild and self._is_file(pattern, node, finder):
                raise self.two_writers(pattern, node, rival[1])
            if is_wild or rival[0].startswith(pattern) or pattern == ".":
                node.note("shared", pattern)

    def _order(self, pattern: str, owners: list[Node], later: list[Claim]) -> None:
        """A later job may change what an earlier one wrote, and starts from that."""
        for each in owners:
            each.note("replaced", pattern)
        known = set(owners)
        everyone = graph.group(f"{stage_of(owners[0]).name}\0\0{pattern}", owners)
        for output, node in later:
            path = syntax.literal(output)
            is_within = output == pattern or (
                path is not None and syntax.covers(pattern.split("/"), path.split("/"))
            )
            if node.state or not is_within:
                continue
            node.note("inherits", output)
            for earlier in [each for each in node.follows if each in known] or [everyone]:
                node.note("consumes", earlier)
                if earlier not in node.reads:
                    node.reads += (earlier,)

    def _is_file(self, pattern: str, node: Node, finder: Finder) -> bool:
        path, step = syntax.literal(pattern) or pattern, stage_of(node).step
        if found := finder.status(path):
            return not stat.S_ISDIR(found.st_mode)
        is_marked = (
            any(each.endswith("/") for each in step.outputs)
            or pattern in self.claims.folders_in_use
        )
        return not is_marked and commands.takes_for_file(step.run, path)

    def two_writers(self, pattern: str, one: Node, other: Node) -> DataError:
        problem = (
            f'{one.label} and {other.label} both write "{syntax.literal(pattern)}", in no set '
            "order. Put a variable that differs into its name, or order the steps with `after`. "
            "If it is a folder, end its name with a slash."
        )
        return mistake(self._pipeline.path, stage_of(one).name, "outputs", problem)


def no_match(pipeline: Pipeline, stage: Stage, pattern: str) -> str:
    earlier = ", ".join(stage.step.dependencies)
    fix = f"Check what {earlier} wrote." if earlier else ""
    return f'"{pattern}" matches nothing in {pipeline.directory}. ' + (
        fix or "Correct it, or declare it in the `outputs` of the step that makes it."
    )
