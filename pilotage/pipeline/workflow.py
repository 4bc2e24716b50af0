"""Turns a pipeline's steps into linked jobs, each step as soon as enough is known.

A step is *expanded* once its items are known, which for a glob or a sheet may be only when earlier
steps have finished. It is *ready* once all the jobs that its own may wait for are known too.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Protocol

from pilotage.base.errors import DataError
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.patterns.finder import Finder
from pilotage.patterns.variables import mentioned
from pilotage.pipeline import expansion, linking, model
from pilotage.pipeline.graph import Node, Stage
from pilotage.pipeline.linking import Claim, Linker, stage_of
from pilotage.pipeline.model import Pipeline, job_key, mistake
from pilotage.pipeline.recipe import Recipe
from pilotage.pipeline.shaping import Shaped


class Earlier(Protocol):
    """What the run knows about files that earlier jobs wrote."""

    def leftovers(self, paths: list[str], is_pending: "Pending") -> set[str]:
        """Those of these undeclared files that must not be used, since a job wrote them."""

    def temporary_files(self, nodes: list[Node]) -> list[str]:
        """The files of these finished jobs, which may have been removed."""


class Pending(Protocol):
    def __call__(self, step: str, /) -> bool:
        """Whether a step may still turn out to declare its earlier files."""


class Workflow:
    def __init__(self, pipeline: Pipeline, run: str, earlier: Earlier) -> None:
        self.pipeline, self._run, self._earlier = pipeline, os.path.realpath(run), earlier
        self.stages = {n: Stage(s, 1 << at) for at, (n, s) in enumerate(pipeline.steps.items())}
        self.mistakes: list[str] = []
        self.expander = expansion.Expander(pipeline)
        self.linker = Linker(pipeline, self._guessed)
        self._finder = Finder(pipeline.directory, self._run)
        self._pending = list(self.stages.values())  # Those that are neither ready nor broken.
        self._unlinked: list[Stage] = []  # They have items, but their globs have no edges yet.
        self._strict = True  # At first a mistake stops everything, and later only its own step.
        self._widest: Claims[Stage] = Claims()  # What each step could write, whatever its items.
        for stage in self.stages.values():
            for name in stage.step.dependencies:
                stage.add_parent(self.stages[name])
            stage.declared = stage.ancestors
            for pattern in self._general_recipe(stage).widest("outputs"):
                self._widest.add(pattern, stage)
        for stage in self.stages.values():
            stage.awaits = self._makers_of_items(stage)

    def _general_recipe(self, stage: Stage) -> Recipe:
        """Before the items are known, any variable that nothing else sets may be theirs."""
        step, source = stage.step, expansion.root(self.pipeline, stage.step).foreach
        own = set() if source is None else {"item", "name", "stem", "index"}
        while True:
            own.update(step.cross)
            if not step.follows:
                break
            step = self.pipeline.steps[step.follows]
        if isinstance(source, model.Sheet):
            own |= mentioned(stage.step.text) - self.pipeline.vars.keys() - os.environ.keys()
        return Recipe(self.pipeline, stage.step, own)

    def _makers_of_items(self, stage: Stage) -> list[Stage]:
        step = stage.step
        after = [self.stages[name] for name in step.after]
        if expansion.globs(self.pipeline, step):
            return after
        if not (path := expansion.sheet_path(self.pipeline, step)):
            return []
        name = os.path.basename(path)
        earlier = (each.step for each in self.stages.values() if stage.declared & each.bit)
        if after and (not os.path.exists(path) or any(name in each.text for each in earlier)):
            return after
        makers = self._may_write(stage, syntax.escape(path))
        named = [each for each in makers if any(name in output for output in each.step.outputs)]
        return named if os.path.exists(path) else named or makers

    def _may_write(self, stage: Stage, pattern: str) -> list[Stage]:
        """The steps, other than this one and those after it, whose outputs may match."""
        found = self._widest.overlapping(syntax.tidy(pattern, self.pipeline.directory))
        others = dict.fromkeys(other for _, other in found)
        return [other for other in others if other is not stage and not other.comes_after(stage)]

    def advance(self) -> list[Stage]:
        """The steps that have become ready. The first call raises DataError for any mistake."""
        self._finder = Finder(self.pipeline.directory, self._run)
        fresh: list[Stage] = []
        # Globs come last, so that they can tell what the other steps declare.
        for with_globs in (False, True):
            for stage in self._pending:
                is_glob = bool(expansion.globs(self.pipeline, stage.step))
                if stage.nodes is None and (with_globs or not is_glob) and self._can_expand(stage):
                    with self._reporting(stage):
                        self._expand(stage)
                        fresh += [stage] * (stage.nodes is not None)
        self._link(fresh)
        self._pending = [stage for stage in self._pending if not stage.broken]
        unknown = sum(
            s.bit for s in self.stages.values() if s.nodes is None or s.doubts or s.broken
        )
        ready = [s for s in self._pending if not (s.ancestors | s.bit) & unknown]
        for stage in ready:
            stage.ready = True
            self._add_barriers(stage)
        self._pending = [stage for stage in self._pending if not stage.ready]
        self._strict = False
        self._finder = Finder(self.pipeline.directory, self._run)  # Its listings may be large.
        return ready

    @property
    def can_advance(self) -> bool:
        return any(stage.nodes is None and self._can_expand(stage) for stage in self._pending)

    def unready(self) -> list[Stage]:
        return [stage for stage in self.stages.values() if not stage.ready]

    def may_gain_readers(self, stage: Stage) -> bool:
        """Whether a step that is not ready could turn out to read this one's outputs."""
        for other in self.unready():
            patterns = self._general_recipe(other).widest("inputs")
            patterns += expansion.globs(self.pipeline, other.step)
            if stage in other.parents or any(stage in self._may_write(other, p) for p in patterns):
                return True
        return False

    @contextlib.contextmanager
    def _reporting(self, stage: Stage) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if self._strict:
                raise
            self.refuse(stage, error)

    def refuse(self, stage: Stage, error: DataError) -> None:
        if stage.broken:
            return
        stage.broken = str(error)
        self.mistakes.append(str(error))

    # --- Items

    def _can_expand(self, stage: Stage) -> bool:
        followed = self.stages.get(stage.step.follows or "")
        if followed and (followed.nodes is None or followed.broken):
            return False
        return not stage.broken and all(other.finished for other in stage.awaits)

    def _expand(self, stage: Stage) -> None:
        followed = self.stages.get(stage.step.follows or "")
        sources = (followed.nodes if followed else None) or []
        awaited = len(stage.awaits)
        nodes = self._nodes(stage, sources, partial(self._item_paths, stage))
        if len(stage.awaits) == awaited:
            stage.nodes, stage.guess = nodes, None
            self.linker.claim(stage)

    def _nodes(self, stage: Stage, sources: list[Node], match: expansion.Matcher) -> list[Node]:
        step, name = stage.step, stage.name
        found = self.expander.items(step, [node.item for node in sources], match)
        items = [each.item if isinstance(each, Shaped) else each for each in found]
        if not items:
            return []
        own = set(items[0].variables)
        # Groups differ in the variables on which their members agree.
        if self.pipeline.is_grouped(step):
            own.intersection_update(*(item.variables for item in items))
        sheet = expansion.root(self.pipeline, step).foreach
        path = sheet.path if isinstance(sheet, model.Sheet) else ""
        recipe = stage.recipe = Recipe(self.pipeline, step, own, path)
        leaders: Iterable[tuple[Node, ...]]
        if not step.follows:
            leaders = [()] * len(items)
        elif isinstance(found[0], Shaped):
            leaders = (tuple([sources[place] for place in each.members]) for each in found)
        else:
            leaders = zip(sources)
        files = recipe.inputs(items), recipe.outputs(items), recipe.scripts(items)
        nodes = []
        for item, follows, inputs, outputs, scripts in zip(items, leaders, *files, strict=True):
            if step.by is not None:
                made = (path for member in follows for path in member.outputs)
                inputs = tuple(dict.fromkeys([*made, *inputs]))
            if follows and inputs == follows[0].outputs:
                inputs = follows[0].outputs  # One copy, since there may be millions.
            node = Node(stage, item, job_key(name, item.identity), inputs, outputs, follows)
            if scripts:
                node.rare = {"scripts": [p for p in scripts if p not in (*inputs, *outputs)]}
            if step.varying:
                recipe.options(item)
            nodes.append(node)
        return nodes

    def _item_paths(self, stage: Stage, pattern: str) -> list[str]:
        """What a glob matches, less what this step, a later one or one beside it declares."""
        directory = self.pipeline.directory
        paths = self._finder.matches(pattern)
        tidy = syntax.tidy(pattern, directory)
        for maker in self._may_write(stage, pattern):
            if maker.step.temporary and maker.finished:
                names = tidy.rstrip("/").split("/")
                gone = self._earlier.temporary_files(maker.nodes or [])
                gone = [
                    p
                    for p in gone
                    if syntax.covers(names, p.split("/")) and not self._finder.status(p)
                ]
                deep = [p for p in gone if "**" in tidy or p.count("/") == len(names) - 1]
                paths += ["./" * pattern.startswith("./") + path for path in deep]
        guesses = self._guesses(stage, tidy, again=True, paths=paths)
        claimed = any(True for _ in self._widest.overlapping(tidy))
        kept, undeclared = [], {}
        tidied = syntax.tidy_all(syntax.escape_all(paths), directory)
        for path, plain in zip(paths, tidied, strict=True):
            if not claimed:
                undeclared[syntax.literal(plain) or plain] = path
                kept.append(path)
                continue
            claims = [c for each in (self.linker.claims, *guesses) for c in each.overlapping(plain)]
            claims = [
                claim
                for claim in claims
                if len(claim[0]) <= len(plain) or syntax.literal(claim[0]) is None
            ]
            if not claims:
                undeclared[syntax.literal(plain) or plain] = path
            if all(self._may_be_item(stage, path, claim) for claim in claims):
                kept.append(path)
        left = self._earlier.leftovers(list(undeclared), partial(self._is_pending, stage))
        if left:
            self._finder = Finder(directory, self._run)  # Its listings still have those files.
            unused = {undeclared[path] for path in left}
            kept, paths = (
                [p for p in kept if p not in unused],
                [p for p in paths if p not in unused],
            )
        if kept:
            return kept
        if makers := [each for each in self._may_write(stage, pattern) if not each.finished]:
            # Its `after` was left out, but the step that makes the files can be told.
            stage.awaits = [*stage.awaits, *makers]
            for maker in makers:
                stage.add_parent(maker)
            return []
        if not paths and not stage.step.optional:
            problem = linking.no_match(self.pipeline, stage, pattern)
            raise mistake(self.pipeline.path, stage.name, "foreach", problem)
        # When a step edits them all in place, or declares their folder, they are still its items.
        return [] if stage.step.optional and not self._edits_items(stage) else paths

    def _edits_items(self, stage: Stage) -> bool:
        return bool({"$item", "${item}"} & set(stage.step.outputs))

    def _may_be_item(self, stage: Stage, path: str, claim: Claim) -> bool:
        writer = stage_of(claim[1])
        is_earlier = stage.comes_after(writer) and writer.finished
        return is_earlier or claim[1].item.name == path or linking.is_too_wide(claim)

    def _is_pending(self, expanding: Stage | None, step: str) -> bool:
        stage = self.stages.get(step)
        if stage is None or stage.nodes is not None:
            return False
        return not expanding or expansion.root(self.pipeline, stage.step) is not expanding.step

    def claims_on(self, asking: Stage, pattern: str) -> list[Claim]:
        return [*self.linker.claims.overlapping(pattern), *self._guessed(asking, pattern)]

    def leftovers_in(self, paths: Iterable[str]) -> set[str]:
        """Call this with the files that a ready step's globs match."""
        undeclared = [path for path in paths if not self.linker.claims.covers(path)]
        return self._earlier.leftovers(undeclared, partial(self._is_pending, None))

    # --- Steps that have no items yet

    def _guesses(
        self, asking: Stage, pattern: str, *, again: bool = False, paths: list[str] | None = None
    ) -> list[Claims[Node]]:
        """What the steps without items would declare, if they got their items now."""
        found = []
        for stage in dict.fromkeys(stage for _, stage in self._widest.overlapping(pattern)):
            if stage.nodes is None:
                if stage.guess is None or again:
                    stage.guess = Claims()
                    for node in self._guess_nodes(stage, asking, paths):
                        for output in node.outputs:
                            stage.guess.add(output, node)
                found.append(stage.guess)
        return found

    def _guess_nodes(self, stage: Stage, asking: Stage, paths: list[str] | None) -> list[Node]:
        if stage.nodes is not None:
            return stage.nodes
        followed = self.stages.get(stage.step.follows or "")
        sources = self._guess_nodes(followed, asking, paths) if followed else []

        def match(pattern: str) -> list[str]:
            alone = stage is asking and paths is not None and not stage.step.cross
            return paths or [] if alone else self._finder.matches(pattern)

        try:
            return self._nodes(stage, sources, match)
        except DataError:  # It is reported when that step's turn comes.
            return []

    def _guessed(self, asking: Stage, pattern: str) -> Iterator[Claim]:
        if any(stage.nodes is None for stage in self._pending):
            for guess in self._guesses(asking, pattern):
                yield from guess.overlapping(pattern)

    # --- Edges

    def _link(self, fresh: list[Stage]) -> None:
        stirred = [s for s in self._pending if any(other.nodes is not None for other in s.doubts)]
        for stage in (*fresh, *stirred):
            stage.doubts = self._doubts(stage)
        for stage in (*fresh, *stirred):
            with self._reporting(stage):
                self.linker.link(stage, self._finder, exact=True)
        self._unlinked += fresh
        while True:
            for stage in self._unlinked:  # A step cannot wait for one that turns out to need it.
                stage.doubts = [other for other in stage.doubts if not self._needs(other, stage)]
            if not (sure := [stage for stage in self._unlinked if not stage.doubts]):
                break
            self._unlinked = [stage for stage in self._unlinked if stage.doubts]
            for stage in sure:
                with self._reporting(stage):
                    self.linker.link(stage, self._finder, exact=False)
        for stage in fresh[:1]:
            with self._reporting(stage):
                self.linker.check_writers(fresh, self._finder)

    def _doubts(self, stage: Stage) -> list[Stage]:
        def unknown(patterns: Iterable[str]) -> dict[Stage, None]:
            writers = (other for each in patterns for other in self._may_write(stage, each))
            return dict.fromkeys(other for other in writers if other.nodes is None)

        if not (stage.recipe and stage.nodes):
            return []
        found = unknown(stage.recipe.widest("inputs"))
        if not all(map(stage.comes_after, found)):
            found = unknown(
                {p for node in stage.nodes for p in (*node.inputs, *node.get("scripts"))}
            )
        return [
            other for other in found if stage.comes_after(other) or not self._needs(other, stage)
        ]

    def _needs(self, stage: Stage, other: Stage) -> bool:
        if other.comes_after(stage):
            return False
        seen, pending = {stage}, [stage]
        while pending:
            current = pending.pop()
            more = {*current.parents, *current.awaits, *current.doubts} - seen
            seen |= more
            pending += more
        return other in seen

    def _add_barriers(self, stage: Stage) -> None:
        """Also note whose files may have to be made again before this step's jobs can run."""
        earlier = [self.stages[name] for name in stage.step.after]
        stage.barriers = tuple(map(self.linker.whole, earlier))
        for node in stage.nodes or () if stage.step.follows else ():
            if node.reads == node.follows:
                node.reads = node.follows  # One copy, since there may be millions.
        passing = [other for other in stage.parents if other.step.temporary]
        replaced = any(
            node.rare and node.get("replaced")
            for other in stage.parents
            for node in other.nodes or ()
        )
        is_replaced_later = cache(partial(self._is_replaced_later, reader=stage))
        for node in stage.nodes or () if passing or replaced else ():
            direct = [*node.reads, *node.follows]
            read = {m.stage for each in direct for m in ((each,) if each.stage else each.reads)}
            consumed = [
                *node.get("consumes"),
                *(each for each in node.follows if stage_of(each).step.temporary),
                *(each for each in direct if is_replaced_later(each)),
                # It declares none of that step's files, so it may read any.
                *(self.linker.whole(s) for s in earlier if s.step.temporary and s not in read),
            ]
            if consumed:
                node.rare = (node.rare or {}) | {"consumes": list(dict.fromkeys(consumed))}

    def _is_replaced_later(self, writer: Node, reader: Stage) -> bool:
        return any(
            stage_of(later).comes_after(reader)
            for pattern in writer.get("replaced")
            for output, later in self.linker.claims.overlapping(pattern)
            if output == pattern
        )
