"""Random pipelines: their text, and the jobs that the manual says they have."""

import json
from string import Template

from tests.oracle.study import Job, Step, Study, matching, some

_ROOTS = ["sheet", "sheet", "sheet", "documents", "values", "range", "single"]
# For each source of items: how a command names an item, and the item's own input.
_ITEMS = {
    "sheet": ("$sample-$lane", "raw/$sample-$lane.txt"),
    "documents": ("$stem", "$item"),
    "values": ("$item", None),
    "range": ("$item", None),
    "single": ("all", None),
    "files": ("$stem", None),
}
_FOLLOWING = ("follow", "trust", "group")
_LABELS = {
    "variable": "$QUALITY",
    "parameter": "$depth",
    "init": "$prepared",
    "tool": "$(sh tool.sh)",
    "index": "$index",
    "container": "$image",
}


class Pipeline(Study):
    """A step's `link` to its source is one of these.

    follow      `{step = ...}`, and it declares the files that it reads
    trust       `{step = ...}`, and it does not
    group       `{step = ..., by = ...}`, and it reads `${inputs[@]}`
    files       only its `inputs` tie it to the source
    folder      the same, and they name the source's whole folder
    after       `after` and `inputs`
    barrier     `after` alone
    fan         `after`, and a `foreach` over the source's files
    """

    leaves_jobs_behind = has_keys = False

    def __init__(self, random):
        super().__init__(random)
        self._sets_depth = random.random() < 0.5  # With --set, and not in the file.
        for name in "abcde"[: random.randint(2, 5)]:
            tied = self.steps and random.random() < 0.85
            source = random.choice(self.steps[-2:]) if tied else None
            items, link = _tie(random, source) if source else (random.choice(_ROOTS), "")
            output = random.choice(["file"] * 4 + ["directory", "chunks", "undeclared"])
            traits = some(random, variable=0.2, tool=0.2, retries=0.3, parameter=0.2, init=0.1)
            traits |= some(random, reference=0.3 * (link != "group"), named=0.5)
            if output == "file":
                traits |= some(random, noisy=0.15, large=0.07)
            if output != "undeclared" and not traits & {"noisy", "large"}:
                traits |= some(random, temporary=0.15)
            step = Step(name, items, source, link, output, traits)
            step.shape = _shape(random, step)
            if items in ("sheet", "values") and not source and not step.shape:
                traits |= some(random, index=0.1)
            self.steps.append(step)
        self._has_defaults, self.has_final = random.random() < 0.3, random.random() < 0.3
        for step in self.steps:
            step.traits |= some(random, container=0.1, growing=0.15)
        self.share_folders(random, {"follow", "files", "folder", "after"})

    @property
    def command(self):
        depth = ["--set", f"depth=d{self.quality}"] * self._sets_depth
        return ["pilotage", "run", "pipeline.toml", "--run", "run", "--site", "site.toml", *depth]

    def variables(self):
        return {"QUALITY": f"q{self.quality}"}

    def texts(self):
        depth = f'[vars]\ndepth = "d{0 if self._sets_depth else self.quality}"\n'
        final = """finally = 'echo "ended $PILOTAGE_STATUS" >> ../control/log.final'\n"""
        defaults = f'[defaults]\nretries = 1\ninit = "export prepared=i{self.tool}"\n'
        head = [*[final] * self.has_final, depth, *[defaults] * self._has_defaults]
        return {
            "pipeline.toml": "\n".join([*head, *map(self._table, self.live)]),
            "image.sif": f"export image=c{self.tool}\n",
            "samples.csv": self.sheet(),
            "tool.sh": f"echo t{self.tool}\n",
        }

    def globs(self):
        return [step.source.written("*") for step in self.live if step.link == "fan"]

    def jobs(self, step, files, earlier):
        found = []
        settings = self.variables() | {"depth": f"d{self.quality}", "prepared": f"i{self.tool}"}
        settings["image"] = f"c{self.tool}"
        for index, (variables, members) in enumerate(self._items(step, files), 1):
            if "index" in step.traits:
                variables = variables | {"index": index}
            id = _fill(_id(step), variables)
            label = _fill(
                _label(step).replace("$(sh tool.sh)", f"t{self.tool}"), variables | settings
            )
            reads, inputs = ([_fill(each, variables) for each in part] for part in _reading(step))
            ids = sorted(_fill(_id(step.source), member) for member in members)
            behind = [f"{step.source.name}:{each}" for each in ids]
            if step.link == "group":
                reads = inputs = [step.source.written(each) for each in ids]
            elif step.link in ("after", "barrier", "fan"):
                behind = [job.name for job in earlier if job.step is step.source]
            recipe = label, step.remark, sorted(variables.items())
            paths = reads, inputs, step.declared(id), step.writes(id)
            found.append(Job(f"{step.name}:{id}", label, recipe, *paths, behind, [], step))
        return found

    def word_for(self, job):
        """`STEP:NAME`, if the job's name is plain to see."""
        root = job.step
        while root.link in _FOLLOWING:
            root = root.source
        if not _shapes(job.step) and root.items in ("values", "range"):
            return job.name
        if not _shapes(job.step) and root.items == "sheet" and _is_named(root):
            return job.name.replace("-", ".")

    def _items(self, step, files):
        """Each item's variables, and those of the source's items that it follows."""
        if step.link in _FOLLOWING:
            items = [(each, [each]) for each, _ in self._items(step.source, files)]
        else:
            items = [(each, []) for each in self._listed(step, files)]
        match step.shape:
            case "where":
                return [item for item in items if item[0]["dose"] != "1"]
            case "cross":
                return [(each | {"region": v}, led) for each, led in items for v in self.values]
            case "by":
                groups = {}
                for each, _ in items:
                    groups.setdefault(each["sample"], []).append(each)
                agreed = [set.intersection(*({*m.items()} for m in ms)) for ms in groups.values()]
                return list(zip(map(dict, agreed), groups.values(), strict=True))
        return items

    def _listed(self, step, files):
        match step.items:
            case "sheet":
                return [dict(zip(("sample", "lane", "dose"), r, strict=True)) for r in self.rows]
            case "values":
                return [{"item": value} for value in self.values]
            case "range":
                return [{"item": number + 1} for number in range(len(self.values))]
            case "single":
                return [{}]
        pattern = step.source.written("*") if step.items == "files" else "docs/*.txt"
        paths = matching([pattern], files)
        return [{"item": path, "stem": path.split("/")[1].removesuffix(".txt")} for path in paths]

    def _foreach(self, step):
        if step.link in _FOLLOWING:
            keys = [f'step = "{step.source.name}"']
        elif step.items == "sheet":
            keys = ['csv = "samples.csv"', *['name = "$sample.$lane"'] * _is_named(step)]
        elif step.items == "range":
            keys = [f"range = [1, {len(self.values)}]"]
        elif step.items == "single":
            keys = []
        else:
            listed = {"values": self.values, "documents": "docs/*.txt"}.get(step.items)
            return json.dumps(listed or step.source.written("*"))
        shapes = {
            "by": 'by = "sample"',
            "where": 'where = {dose = ["0", "2"]}',
            "cross": f"cross = {{region = {json.dumps(self.values)}}}",
        }
        keys += [shapes[step.shape]] if step.shape else []
        return "{" + ", ".join(keys) + "}" if keys else ""

    def _table(self, step):
        id, foreach = _id(step), self._foreach(step)
        reads, inputs = _reading(step)
        reads = ['"${inputs[@]}"'] if step.link == "group" else reads
        writes = " ".join(step.writes(id))
        noise = "$SRANDOM~" * ("noisy" in step.traits)
        commands = [
            f". ../control/job.sh; begin {step.name}:{id}",
            *[f"take {' '.join(reads)}"] * bool(reads),
            *[f"[[ ! -e {writes} ]] || : > {writes}"] * (step.output == "undeclared"),
            *[f'for file in {writes}; do rm -f "$file"; done'] * (step.output == "shared"),
            f'put "{noise}{_label(step)}" {writes}',
            *[f"truncate -s 1025K {writes}"] * ("large" in step.traits),
        ]
        keys = {
            "after": [step.source.name] if step.link in ("after", "barrier", "fan") else None,
            "init": f"export prepared=i{self.tool}" * ("init" in step.traits),
            "run": "; ".join(commands) + f" # {step.remark}" * bool(step.remark),
            "inputs": inputs,
            "outputs": step.declared(id),
            "temporary": "temporary" in step.traits,
            "optional": "where" in _shapes(step),
            "retries": int("retries" in step.traits),
            "priority": step.priority,
            "container": "image.sif" * ("container" in step.traits),
        }
        if "growing" in step.traits:
            keys |= {"memory": [f"{200 + step.priority}MB", "1GB"], "time": ["10m", "1h"]}
        shown = {key: value for key, value in keys.items() if value}
        if self._has_defaults:  # A step takes a default by leaving its key out, or else undoes it.
            for key in ("init", "retries"):
                if not shown.pop(key, None):
                    shown[key] = keys[key]
        lines = [f"[steps.{step.name}]", *[f"foreach = {foreach}"] * bool(foreach)]
        lines += [f"{key} = {json.dumps(value)}" for key, value in shown.items()]
        return "\n".join([*lines, ""])


def _fill(text, variables):
    return Template(text).substitute(variables)


def _shapes(step):
    """All that was done to the step's items, by it or by the steps that it follows."""
    earlier = _shapes(step.source) if step.link in _FOLLOWING else set()
    return earlier | {step.shape} - {""}


def _is_named(step):
    return "named" in step.traits and step.shape != "cross"


def _has_rows(step):
    return step.items == "sheet" and "by" not in _shapes(step)


def _id(step):
    """How the step's command names its item."""
    if step.shape == "by":
        return "$sample"
    id = _id(step.source) if step.link in _FOLLOWING else _ITEMS[step.items][0]
    return id + "-$region" * (step.shape == "cross")


def _label(step):
    used = [text for trait, text in _LABELS.items() if trait in step.traits]
    return ",".join([f"{step.name}{step.version}", *["$dose"] * _has_rows(step), *used])


def _reading(step):
    """The patterns that it reads, and those that it declares."""
    source, own = step.source, _ITEMS[step.items][1]
    plain = ["reference.txt"] * ("reference" in step.traits)
    if not source or step.link == "group":
        return ([own, *plain] if own and not source else plain,) * 2
    if step.link == "fan":
        return (["$item", *plain],) * 2
    gathers = step.items == "single" and step.link not in _FOLLOWING and _id(source) != "all"
    id = "*" if gathers else _id(source)
    declared = [source.written(id)] if gathers else source.declared(id)
    declared = {"trust": [], "barrier": [], "folder": [source.name]}.get(step.link, declared)
    return [source.written(id), *plain], [*declared, *plain]


def _tie(random, source):
    """The items and the link of a step that reads `source`.

    Nothing reads undeclared files by a glob: Pilotage cannot know which of them a dropped job left.
    Nor does a glob read a step that may have no items.
    """
    declares, shapes = source.output != "undeclared", _shapes(source)
    globbed = declares and "where" not in shapes
    if _id(source) == "all":
        links = ["barrier", *["files", "after"] * declares]
        choices = [(random.choice(_ROOTS), link) for link in links]
    else:
        choices = [(source.items, "trust"), *[(source.items, "follow")] * 2 * declares]
        choices += [("single", link) for link in ("files", "folder", "after")] * globbed
        if declares and not shapes and source.items != "files":
            choices += [(source.items, "files")] * 2
        if _has_rows(source) and source.output in ("file", "directory") and "cross" not in shapes:
            choices += [("sheet", "group")] * 4
    if globbed and source.output != "directory":
        choices.append(("files", "fan"))
    return random.choice(choices)


def _shape(random, step):
    if step.link == "group":
        return "by"
    choices = [""] * 5
    if step.link in _FOLLOWING or (not step.source and step.items in ("sheet", "single")):
        choices += ["cross"] * ("cross" not in _shapes(step) and step.items != "files")
        choices += ["where"] * _has_rows(step)
    return random.choice(choices)
