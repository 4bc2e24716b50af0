"""Random pipelines: their text, and the jobs that the manual says they have."""

import json
from string import Template

from tests.oracle.study import Job, Step, Study, matching, some

_ROOTS = ["sheet", "sheet", "sheet", "documents", "values", "range", "single"]
# For each source of items: its `foreach`, how a command names an item, and the item's own input.
_FOREACH = {
    "sheet": ('{csv = "samples.csv"}', "$sample-$lane", "raw/$sample-$lane.txt"),
    "documents": ('"docs/*.txt"', "$stem", "$item"),
    "values": (None, "$item", None),
    "range": (None, "$item", None),
    "single": (None, "all", None),
    "files": (None, "$stem", None),
}


class Pipeline(Study):
    """A step's `link` to its source is one of these.

    follow      `{step = ...}`, and it declares the files that it reads
    trust       `{step = ...}`, and it does not
    files       only its `inputs` tie it to the source
    folder      the same, and they name the source's whole folder
    after       `after` and `inputs`
    barrier     `after` alone
    fan         `after`, and a `foreach` over the source's files
    """

    command = ("pilotage", "run", "pipeline.toml", "--run", "run", "--site", "site.toml")
    leaves_jobs_behind = False

    def __init__(self, random):
        super().__init__(random)
        for name in "abcde"[: random.randint(2, 5)]:
            source = (
                random.choice(self.steps[-2:]) if self.steps and random.random() < 0.85 else None
            )
            items, link = _tie(random, source) if source else (random.choice(_ROOTS), "")
            output = random.choice(["file"] * 4 + ["directory", "chunks", "undeclared"])
            traits = some(random, variable=0.25, tool=0.25, reference=0.3, retries=0.3, index=0.1)
            if output == "file":
                traits |= some(random, noisy=0.15, large=0.07)
            if items not in ("sheet", "values") or source:
                traits.discard("index")
            self.steps.append(Step(name, items, source, link, output, traits))

    def variables(self):
        return {"QUALITY": f"q{self.quality}"}

    def texts(self):
        return {
            "pipeline.toml": "\n".join(map(self._table, self.live)),
            "samples.csv": self.sheet(),
            "tool.sh": f"echo t{self.tool}\n",
        }

    def globs(self):
        return [step.source.written("*") for step in self.live if step.link == "fan"]

    def jobs(self, step, files, earlier):
        found = []
        for index, variables in enumerate(self._items(step, files), 1):
            variables |= {"index": index} if "index" in step.traits else {}

            def fill(texts, variables=variables):
                return [Template(text).substitute(variables) for text in texts]

            [id] = fill([_FOREACH[step.items][1]])
            label = self._label(step).replace("$(sh tool.sh)", f"t{self.tool}")
            label = Template(label).substitute(variables, **self.variables())
            behind = []
            if step.link in ("follow", "trust"):
                behind = [f"{step.source.name}:{id}"]
            elif step.link in ("after", "barrier", "fan"):
                behind = [job.name for job in earlier if job.step is step.source]
            recipe = label, step.remark, sorted(variables.items())
            reads, inputs = map(fill, self._reading(step))
            declared, writes = step.declared(id), step.writes(id)
            name = f"{step.name}:{id}"
            found.append(
                Job(name, label, recipe, reads, inputs, declared, writes, behind, [], step)
            )
        return found

    def _items(self, step, files):
        match step.items:
            case "sheet":
                return [
                    dict(zip(("sample", "lane", "dose"), row, strict=True)) for row in self.rows
                ]
            case "values":
                return [{"item": value} for value in self.values]
            case "range":
                return [{"item": number + 1} for number in range(len(self.values))]
            case "single":
                return [{}]
        while step.items == "files" and step.link != "fan":
            step = step.source
        pattern = step.source.written("*") if step.items == "files" else "docs/*.txt"
        paths = matching([pattern], files)
        return [{"item": path, "stem": path.split("/")[1].removesuffix(".txt")} for path in paths]

    def _label(self, step):
        parts = {"variable": "$QUALITY", "tool": "$(sh tool.sh)", "index": "$index"}
        used = [text for trait, text in parts.items() if trait in step.traits]
        return ",".join([f"{step.name}{step.version}", *["$dose"] * (step.items == "sheet"), *used])

    def _reading(self, step):
        """The patterns that it reads, and those that it declares."""
        _, id, own = _FOREACH[step.items]
        plain = ["reference.txt"] * ("reference" in step.traits)
        source = step.source
        if not source:
            return ([own, *plain] if own else plain,) * 2
        if step.link == "fan":
            return (["$item", *plain],) * 2
        id = "all" if source.items == "single" else "*" if step.items == "single" else id
        declared = source.declared(id) if id != "*" else [source.written(id)]
        declared = {"trust": [], "barrier": [], "folder": [source.name]}.get(step.link, declared)
        return [source.written(id), *plain], [*declared, *plain]

    def _table(self, step):
        foreach, id, _ = _FOREACH[step.items]
        if step.link in ("follow", "trust"):
            foreach = f'{{step = "{step.source.name}"}}'
        elif step.link == "fan":
            foreach = f'"{step.source.written("*")}"'
        elif step.items == "values":
            foreach = json.dumps(self.values)
        elif step.items == "range":
            foreach = f"{{range = [1, {len(self.values)}]}}"
        reads, inputs = self._reading(step)
        writes = " ".join(step.writes(id))
        noise = "$SRANDOM~" * ("noisy" in step.traits)
        commands = [
            f". ../control/job.sh; begin {step.name}:{id}",
            *[f"take {' '.join(reads)}"] * bool(reads),
            *[f"[[ ! -e {writes} ]] || : > {writes}"] * (step.output == "undeclared"),
            f'put "{noise}{self._label(step)}" {writes}',
            *[f"truncate -s 1025K {writes}"] * ("large" in step.traits),
        ]
        keys = {
            "after": [step.source.name] if step.link in ("after", "barrier", "fan") else None,
            "run": "; ".join(commands) + f" # {step.remark}" * bool(step.remark),
            "inputs": inputs,
            "outputs": step.declared(id),
            "retries": int("retries" in step.traits),
            "priority": step.priority,
        }
        lines = [f"[steps.{step.name}]", *[f"foreach = {foreach}"] * bool(foreach)]
        lines += [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value]
        return "\n".join([*lines, ""])


def _tie(random, source):
    """The items and the link of a step that reads `source`.

    Nothing reads undeclared files by a glob: Pilotage cannot know which of them a dropped job left.
    """
    if source.items == "single":
        choices = [(random.choice(_ROOTS), "barrier")]
        if source.output != "undeclared":
            choices += [(random.choice(_ROOTS), link) for link in ("files", "after")]
    else:
        choices = [(source.items, "trust")]
        if source.output != "undeclared":
            choices += [(source.items, "follow")] * 2
            choices += [("single", link) for link in ("files", "folder", "after")]
            choices += [(source.items, "files")] * 2 * (source.items != "files")
    if source.output in ("file", "chunks"):
        choices.append(("files", "fan"))
    return random.choice(choices)
