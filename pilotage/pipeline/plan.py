"""Turns steps into jobs by looking at the files.

Several drivers may plan one run at once, at different stages of its work, and they must agree on
every job's stamp. So a step is planned only from files that are settled by the time it starts:
what its own jobs, later steps or steps beside it declare as outputs is left out.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.base.errors import DataError
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claim, Claims
from pilotage.patterns.finder import Finder
from pilotage.pipeline import items, source, variables
from pilotage.pipeline.model import (
    CommandList,
    Follow,
    Glob,
    Item,
    Pipeline,
    Range,
    Sheet,
    Step,
    Values,
    mistake,
)
from pilotage.text.files import MAX_ITEMS
from pilotage.wire.messages import Extra

_SINGLE = Item("", {})


class Job(NamedTuple):
    payload: bytes
    extra: Extra


class Planner:
    def __init__(self, pipeline: Pipeline, run: str) -> None:
        self.pipeline = pipeline
        self.directory = os.path.dirname(pipeline.path)
        self.known: dict[str, list[Item]] = {}
        self._run = run
        self._items: dict[str, list[Item]] = {}
        self._claims = Claims(self.directory)
        self._claimed: set[str] = set()  # Steps whose outputs are all in `_claims`.
        self._claims_are_current = False
        self._fingerprints: dict[tuple[str, str], str] = {}
        self.look_again()
        # For each step, the steps that are wholly done before any of its jobs starts.
        self._settled: dict[str, set[str]] = {}
        ancestors: dict[str, set[str]] = {}
        for name, step in pipeline.steps.items():
            ancestors[name] = set(step.dependencies).union(
                *(ancestors[other] for other in step.dependencies)
            )
            self._settled[name] = set(step.after).union(
                *(ancestors[other] for other in step.after),
                self._settled.get(step.follows or "", ()),
            )

    def look_again(self) -> None:
        """Forget the directory listings, since jobs have finished."""
        self._finder = Finder(self.directory, self._run)

    def check(self) -> None:
        """Find the mistakes that need no job's output, and the items that are `known` now."""
        known = self.known
        for step in self.pipeline.steps.values():
            root = self._root(step)
            if not self._awaits_files(root):
                known[step.name] = self.items(step)
            elif isinstance(root.foreach, Glob):
                items.check_variables(self.pipeline, step, items.of_values(["item"])[0], None)
        for step in self.pipeline.steps.values():
            for item in () if step.dependencies else known[step.name]:
                self._inputs(step, item)

    def _root(self, step: Step) -> Step:
        while step.follows:
            step = self.pipeline.steps[step.follows]
        return step

    def _awaits_files(self, step: Step) -> bool:
        """Whether an earlier step may make what the step's items come from."""
        if not step.after or not isinstance(step.foreach, Sheet):
            return bool(step.after) and isinstance(step.foreach, Glob)
        name = os.path.basename(step.foreach.path)
        earlier = map(self.pipeline.steps.__getitem__, self._settled[step.name])
        return not os.path.exists(self._finder.absolute(step.foreach.path)) or any(
            name in text for other in earlier for text in (other.run, *other.outputs)
        )

    def open(self, step: Step) -> list[Item]:
        """The step's items, now that its `after` is done."""
        self._claims_are_current = False
        if step.after and isinstance(step.foreach, Sheet):
            self._items.pop(step.name, None)
        return self.items(step)

    def items(self, step: Step) -> list[Item]:
        root = self._root(step)
        if root.name not in self._items:
            found = self._candidates(root)
            if isinstance(root.foreach, Glob):
                found = self._without_outputs(root, root.foreach, found)
            self._items[root.name] = found
        found = self._items[root.name]
        sheet = root.foreach.path if isinstance(root.foreach, Sheet) else None
        items.check_variables(self.pipeline, step, found[0], sheet)
        return found

    def _candidates(self, step: Step) -> list[Item]:
        match step.foreach:
            case None | Follow():
                return [_SINGLE]
            case Values(values):
                return items.of_values(list(values))
            case Range(first, last):
                return items.of_values([str(number) for number in range(first, last + 1)])
            case CommandList(lines):
                return items.of_commands(lines)
            case Sheet(path):
                path = self._finder.absolute(os.path.expanduser(path))
                try:
                    text = source.read(path)
                except DataError as error:
                    raise self._mistake(step, "foreach", str(error)) from None
                return items.of_sheet(self.pipeline, step, path, text)
            case Glob(pattern):
                try:
                    paths = self._finder.matches(variables.expand(pattern, {}))
                except KeyError as name:
                    raise self._mistake(step, "foreach", f"{name} is not set.") from None
                if len(paths) > MAX_ITEMS:
                    problem = f'"{pattern}" matches more than {MAX_ITEMS:,} files. Narrow it.'
                    raise self._mistake(step, "foreach", problem)
                return items.of_values(sorted(paths, key=syntax.natural))

    def _without_outputs(self, step: Step, glob: Glob, candidates: list[Item]) -> list[Item]:
        self._claims_are_current = False
        settled = self._settled[step.name]
        paths = [
            item.variables["item"]
            for item in candidates
            if all(
                claim.step in settled or claim.item == item.name
                for claim in self._claims_on(self._finder.absolute(item.variables["item"]))
            )
        ]
        # When a step edits them all in place, or declares their directory, they are still inputs.
        if candidates and not paths:
            return candidates
        if not paths:
            raise self._mistake(step, "foreach", self._no_match(step, glob.pattern))
        return items.of_values(paths)

    def _no_match(self, step: Step, pattern: str) -> str:
        fix = f"Check what {', '.join(step.dependencies)} wrote." if step.dependencies else ""
        return f'"{pattern}" matches nothing in {self.directory}. ' + (
            fix or "Correct it, or name the step that makes the files in `after`."
        )

    def _claims_on(self, path: str) -> Iterator[Claim]:
        if not self._claims_are_current:
            self._claims_are_current = True
            for step in self.pipeline.steps.values():
                if step.outputs and step.name not in self._claimed:
                    self._claim(step)
        return self._claims.on(path)

    def _claim(self, step: Step) -> None:
        """A step whose turn has not come claims for the items that it would have now."""
        root = self._root(step)
        if root.name in self._items and not isinstance(root.foreach, Sheet):
            self._claimed.add(step.name)
        try:
            for item in self._items.get(root.name) or self._candidates(root):
                own = item.variables.get("item")
                for pattern in step.outputs:
                    expanded = variables.expand(pattern, item.variables)
                    self._claims.add(step.name, item.name, expanded, own)
        except (DataError, KeyError):
            pass  # It is reported when that step's turn comes.

    def job(self, step: Step, item: Item, dependencies: str) -> Job:
        """`dependencies` tells the attempts that the job builds on from any others."""
        command = item.command or step.run
        inputs, fingerprints = self._inputs(step, item)
        outputs = [variables.expand(pattern, item.variables) for pattern in step.outputs]
        # A new item shifts the others' $index, which matters only to a step that uses it.
        stamped = dict(item.variables)
        if not any(variables.mentions(text, "index") for text in (command, *step.outputs)):
            stamped.pop("index", None)
        version = json.dumps([command, stamped, inputs, fingerprints, outputs, dependencies])
        extra = Extra(stamp=hashlib.blake2b(version.encode(), digest_size=16).hexdigest())
        if item.name:
            extra["name"] = item.name
        if inputs:
            extra["inputs"] = inputs
        if outputs:
            extra["outputs"] = outputs
        return Job(json.dumps({"command": command, "variables": item.variables}).encode(), extra)

    def _inputs(self, step: Step, item: Item) -> tuple[list[str], list[str]]:
        patterns = [variables.expand(pattern, item.variables) for pattern in step.inputs]
        for pattern in patterns:
            if (step.name, pattern) not in self._fingerprints:
                self._fingerprints[step.name, pattern] = self._fingerprint(step, pattern)
        return patterns, [self._fingerprints[step.name, pattern] for pattern in patterns]

    def _fingerprint(self, step: Step, pattern: str) -> str:
        named, matches = syntax.literal(pattern), self._finder.matches(pattern)
        if not matches:
            raise self._mistake(step, "inputs", self._no_match(step, named or pattern))
        settled, digest = self._settled[step.name], hashlib.blake2b(digest_size=16)
        for match in sorted(matches):
            for path in self._finder.files(match):
                if named and path == self._finder.absolute(named):
                    # A file that is asked for by name counts, unless the step itself rewrites it.
                    changing = bool(step.outputs) and any(
                        claim.exact and claim.step == step.name for claim in self._claims_on(path)
                    )
                else:
                    changing = any(claim.step not in settled for claim in self._claims_on(path))
                if not changing:
                    digest.update(self._describe(path))
        return digest.hexdigest()

    def _describe(self, path: str) -> bytes:
        try:
            status = os.stat(path)
        except OSError:  # A dangling link.
            return b""
        name = os.fsencode(path.removeprefix(self.directory))
        return b"%s\0%d\0%d\0" % (name, status.st_size, status.st_mtime_ns)

    def outputs_exist(self, step: Step, item: Item, recorded: list[str]) -> bool:
        if recorded:
            return all(os.path.exists(os.path.join(self.directory, path)) for path in recorded)
        return all(self._finder.matches(variables.expand(p, item.variables)) for p in step.outputs)

    def _mistake(self, step: Step, key: str, problem: str) -> DataError:
        return mistake(self.pipeline.path, step.name, key, problem)
