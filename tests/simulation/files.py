"""Simulated files, and the pipeline jobs that read and write them."""

import json
from dataclasses import dataclass, field
from hashlib import blake2b

from pilotage.traces.states import MADE
from pilotage.wire import messages as m
from tests.simulation.script import Task


class Files(dict):
    """Content by path. It also stands in for `traces.states.Survey`, so the real judge decides."""

    def state(self, path):
        return [1, 0, 0, self[path]] if path in self else None

    output_state = state

    def listing(self, pattern, ignored):
        return {pattern: self.state(pattern)} if pattern in self else {}

    def current(self, path, old, now):
        return now if now == old else None

    def complete(self, path, now):
        return now


@dataclass(eq=False)
class Step(Task):
    """It writes one file, from its inputs and from the files of the jobs that it comes after.

    Only the first letter of its stamp affects what it writes, so some edits change no file.
    """

    output: str = ""
    inputs: tuple = ()
    undeclared: tuple = ()
    edges: dict = field(default_factory=dict)  # Other steps, by the kind of edge.
    temporary: bool = False

    def __post_init__(self):
        super().__post_init__()
        self.payload = json.dumps({"command": f"{self.name}@{self.stamp}"}).encode()
        lists = {kind: [each.key.hex() for each in some] for kind, some in self.edges.items()}
        lists |= {"inputs": list(self.inputs), "temporary": self.temporary, "stamp": self.stamp}
        lists["outputs"] = self.output and [self.output]
        self.extra = {name: value for name, value in lists.items() if value}

    @property
    def dependencies(self):
        return [each for kind, some in self.edges.items() if kind != "waits" for each in some]

    def content(self, files, inputs):
        read = [files.get(path) for path in (*inputs, *self.undeclared)]
        return blake2b(repr((self.name, self.stamp[:1], read)).encode(), digest_size=8).hexdigest()

    def begin(self, files, job):
        inputs = job.extra.get("inputs", ())
        seen = {path: files.listing(path, None) for path in inputs}
        content = self.content(files, inputs)
        files.pop(self.output, None)

        def end():
            files[self.output] = content
            outputs = [[self.output, self.output, MADE, files.state(self.output)]]
            return m.Detail(
                observed=m.Observed(
                    inputs=seen,
                    outputs=outputs,
                    cleared=[],
                    doubtful=[],
                    notes=[],
                    contents=content * self.temporary,
                )
            )

        return end
