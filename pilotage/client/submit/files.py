"""Draws the edges that follow a script's `inputs` and `outputs`."""

import itertools
import os
import weakref
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from pilotage.client.futures.future import Future
from pilotage.client.identity import keys
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.wire.messages import Extra

_WARNINGS = 3
_OVERLAPS = 16  # A glob that overlaps this many others is shared, whatever the rest are.


class _Output:
    """One pattern, and the calls that have declared it."""

    __slots__ = ("latest", "writers")

    def __init__(self) -> None:
        # Weak, since the tracker keeps the futures that have not ended, and only those matter.
        self.writers: list[tuple[weakref.ref[Future[Any]], str, Collection[str]]] = []
        self.latest: tuple[bytes, weakref.ref[Future[Any]]] | None = None


class DeclaredFiles:
    """For one thread at a time."""

    def __init__(self, directory: str, warn: Callable[[str], None]) -> None:
        self._directory, self._warn = directory, warn
        self._outputs: dict[str, _Output] = {}
        self._claims: Claims[_Output] = Claims()
        # How many outputs the calls of each step with each input have declared.
        self._declared: Counter[tuple[str, str]] = Counter()
        self._total = 0
        self._found: dict[tuple[str, str], tuple[int, list[weakref.ref[Future[Any]]]]] = {}
        self._warned: set[str] = set()

    def tidy(self, patterns: list[str]) -> list[str]:
        return list(dict.fromkeys(syntax.tidy(each, self._directory) for each in patterns))

    def describe(
        self, future: Future[Any], inputs: list[str], outputs: list[str], extra: Extra
    ) -> None:
        """Add the job's files and edges to `extra`, and note what it writes."""
        if inputs:
            extra["inputs"] = self.tidy(inputs)
            writers = (
                w for pattern in extra["inputs"] for w in self._writers(pattern, future._step)
            )
            if reads := sorted({writer._key.hex() for writer in writers} - {future._key.hex()}):
                extra["reads"] = reads
        if outputs:
            extra["outputs"] = self.tidy(outputs)
            folders = self.tidy([each for each in outputs if each.endswith("/")])
            for pattern in extra["outputs"]:
                self._note_others(future, pattern, pattern in folders, extra)
            for pattern in extra["outputs"]:
                self._declare(future, pattern, extra.get("inputs", ()))
            for pattern in extra.get("inputs", ()):
                self._declared[future._step, pattern] += len(extra["outputs"])

    def _writers(self, pattern: str, step: str) -> list[Future[Any]]:
        """Calls of one function that all read a folder and write into it do not wait in a row."""
        others = self._total - self._declared[step, pattern]
        counted, references = self._found.get((pattern, step), (-1, []))
        if counted != others:
            references = [
                reference
                for _, output in self._claims.overlapping(pattern)
                for reference, its_step, its_inputs in output.writers
                if its_step != step or pattern not in its_inputs
            ]
        references = [each for each in references if _unfinished(each)]
        keys.keep(self._found, (pattern, step), (others, references))
        own = self._outputs.get(pattern)
        if own and own.latest and syntax.literal(pattern) and not self._is_folder(pattern):
            references = [*references, own.latest[1]]
        return [future for each in references if (future := _unfinished(each))]

    def is_wide(self, pattern: str) -> bool:
        """Whether it is a glob, or a folder that exists or that a call writes into."""
        is_in_use = pattern in self._claims.folders_in_use
        return is_in_use or syntax.literal(pattern) is None or self._is_folder(pattern)

    def _is_folder(self, pattern: str) -> bool:
        return os.path.isdir(os.path.join(self._directory, syntax.literal(pattern) or pattern))

    def _note_others(
        self, future: Future[Any], pattern: str, is_folder: bool, extra: Extra
    ) -> None:
        path = syntax.literal(pattern)
        for other, output in itertools.islice(self._claims.overlapping(pattern), _OVERLAPS):
            if output.latest is None or output.latest[0] == future._key:
                continue
            if other != pattern or path is None or is_folder or self._is_folder(pattern):
                # Of a file and the folder or glob around it, only the wider one is shared.
                wider = [each for each in (pattern, other) if _may_hold(each, pattern, other)]
                extra["shared"] = sorted({*extra.get("shared", ()), *wider})
                continue
            key, reference = output.latest
            earlier = reference()
            if earlier and earlier.done() and earlier._unsuccessful():
                continue  # This call is another try.
            extra.setdefault("waits", []).append(key.hex())
            extra.setdefault("inherits", []).append(pattern)
            if "." not in os.path.basename(path):  # It may turn out to be a folder.
                extra.setdefault("shared", []).append(pattern)
            if len(self._warned) < _WARNINGS and pattern not in self._warned:
                self._warned.add(pattern)
                self._warn(
                    f"two calls declare the output {path!r}, so the later waits for the earlier "
                    "and may overwrite it. Give each its own file. If it is a folder, end its "
                    "name with a slash."
                )

    def _declare(self, future: Future[Any], pattern: str, inputs: Collection[str]) -> None:
        if (output := self._outputs.get(pattern)) is None:
            output = self._outputs[pattern] = _Output()
            self._claims.add(pattern, output)
        output.latest = future._key, weakref.ref(future)
        output.writers.append((output.latest[1], future._step, inputs))
        self._total += 1


def _may_hold(pattern: str, one: str, other: str) -> bool:
    return syntax.literal(pattern) is None or (
        len(pattern) == min(len(one), len(other))
        and all(
            syntax.literal(each) is not None or each.startswith(pattern) for each in (one, other)
        )
    )


def _unfinished(reference: "weakref.ref[Future[Any]]") -> Future[Any] | None:
    future = reference()
    return future if future and not future.done() else None
