"""What generated pipelines and scripts have in common: steps, and the user's own files."""

import dataclasses
import re
from functools import cache
from typing import NamedTuple

SAMPLES = [(sample, lane) for sample in ("s1", "s2", "s3") for lane in ("L1", "L2")]
DOCUMENTS = ["docs/d1.txt", "docs/d2.txt", "docs/d10.txt"]
# Few, so that edits often go back to an earlier version.
VERSIONS = range(3)


class Job(NamedTuple):
    """One job as the model sees it. Patterns have no wildcard but `*`."""

    name: str
    label: str  # It writes this, and then what it has read.
    recipe: tuple  # All that may make it run again, apart from what it reads.
    reads: list[str]
    inputs: list[str]  # As declared.
    outputs: list[str]  # As declared.
    writes: list[str]
    behind: list[str]  # The jobs that it comes after, or follows.
    takes: list[str]  # The jobs whose results are its arguments.
    step: "Step"


@dataclasses.dataclass
class Step:
    name: str
    items: str  # Where its items come from, which each kind of study defines.
    source: "Step | None"  # The step whose work it reads.
    link: str  # How it is tied to that step.
    output: str  # file, directory, chunks, shared, undeclared, or none.
    traits: set[str]
    version: int = 0  # An edit that changes what it writes.
    remark: int = 0  # An edit that does not.
    priority: int = 0
    removed: bool = False
    shape: str = ""  # by, where or cross, if a pipeline's step does that to its items.

    def writes(self, id):
        match self.output:
            case "directory":
                return [f"{self.name}/{id}/part.txt"]
            case "chunks" | "shared":
                return [f"{self.name}/{id}.{n}.txt" for n in range(2 - self.version % 2)]
        return [] if self.output == "none" else [f"{self.name}/{id}.txt"]

    def written(self, id):
        """The pattern by which readers find the files of the item `id`, which may be `*`."""
        if self.output in ("chunks", "shared"):
            return f"{self.name}/{id}.*.txt"
        return self.writes(id)[0]

    def declared(self, id):
        if self.output in ("undeclared", "none"):
            return []
        if self.output == "shared":  # Chunks, in a folder that all the step's jobs declare.
            return [f"{self.name}/"]
        return [f"{self.name}/{id}" if self.output == "directory" else self.written(id)]


class Study:
    """A kind of study adds `command`, `texts`, `jobs` and `globs`."""

    has_final = False  # Whether it has a `finally`, which notes how each run ended.

    def __init__(self, random):
        self.steps = []
        self.rows = [[*row, "0"] for row in random.sample(SAMPLES, random.randint(2, 3))]
        self.values = random.sample(["x", "y", "z"], 2)
        self.quality = 0  # A variable of the environment, or a setting in a module.
        self.tool = 0  # The version of a script or module that steps use.
        raw = [f"raw/{sample}-{lane}.txt" for sample, lane in SAMPLES]
        self.data = dict.fromkeys([*raw, *DOCUMENTS[:2], "reference.txt"], "data0#0\n")
        if random.random() < 0.15:
            self.data["reference.txt"] += "\0"

    @property
    def live(self):
        return [step for step in self.steps if not step.removed]

    @property
    def leaves(self):
        return [step for step in self.live if all(s.source is not step for s in self.live)]

    def share_folders(self, random, links):
        """Pilotage can answer for a shared folder only to readers that have one of these links."""
        for step in self.steps:
            readers = {each.link for each in self.steps if each.source is step}
            is_plain = step.output in ("chunks", "directory") and "temporary" not in step.traits
            if is_plain and readers <= links and random.random() < 0.5:
                step.output = "shared"

    def sheet(self):
        return "".join(f"{','.join(row)}\n" for row in [["sample", "lane", "dose"], *self.rows])


def some(random, **chances):
    return {name for name, chance in chances.items() if random.random() < chance}


@cache
def _expression(pattern):
    return re.compile(re.escape(pattern.rstrip("/")).replace(r"\*", "[^/]*") + "(/.*)?")


def matching(patterns, paths):
    """The paths that the patterns match or hold, pattern by pattern."""
    return [
        path for each in patterns for path in sorted(filter(_expression(each).fullmatch, paths))
    ]
