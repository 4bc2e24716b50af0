"""Random scripts: their text, and the jobs that the manual says they have."""

from pathlib import Path

from tests.oracle.study import Job, Step, Study, some

_KIT = (Path(__file__).parent / "kit/job.py").read_text()
_IMPORTS = "import os\n\nimport job\nimport settings\nimport tool\n"
_ITEMS = {
    "sheet": '[(f"{sample}-{lane}", dose) for sample, lane, dose in rows]',
    "single": '[("all", "")]',
}
_START = """
rows = [line.split(",") for line in open("samples.csv").read().split()[1:]]
futures = {}
with pilotage.Executor("site.toml", run="run") as pool:"""
_END = """\
    results = {name: None if f.exception() else f.result() for name, f in futures.items()}
with open("../control/results", "w") as file:
    json.dump({name: result and result.rstrip("x") for name, result in results.items()}, file)
raise SystemExit(None in results.values())
"""


class Script(Study):
    """A step's `link` to its source is one of these.

    future      it takes the source's futures as arguments
    value       the script waits for them, and passes their results
    files       only its `inputs` tie it to the source
    glob        the same, with one glob for all the source's files
    after       `after` and `inputs`
    barrier     `after` alone
    """

    command = ("python", "study.py")
    has_keys = True
    leaves_jobs_behind = True  # Those of a script that was stopped may run beside a later one's.

    def __init__(self, random):
        super().__init__(random)
        for name in "abcd"[: random.randint(2, 4)]:
            source = (
                random.choice(self.steps[-2:]) if self.steps and random.random() < 0.85 else None
            )
            items = random.choice(["sheet", "sheet", "values", "single"])
            link = ""
            if source:
                links = ["future", "future", "value"]
                links += ["barrier"] * (source.output != "none")
                links += ["files", "after"] * bool(source.declared(""))
                link = random.choice(links)
                if source.items != "single":
                    items = random.choice([source.items, source.items, "single"])
            output = random.choice(["none"] * 3 + ["file"] * 3 + ["directory", "chunks"])
            traits = some(random, variable=0.25, tool=0.25, reference=0.3, retries=0.3)
            traits |= some(random, module=0.5, documents=0.15, stored=0.15)
            if output == "file":
                traits |= some(random, noisy=0.25, large=0.07)
            self.steps.append(Step(name, items, source, link, output, traits))
        self.sets_quality = random.random() < 0.3  # The script assigns it in the module.
        for step in self.steps:
            gathers = step.items == "single" and step.source and step.source.declared("")
            if gathers and random.random() < 0.5:
                step.link = "glob"
        self.share_folders(random, {"future", "value", "files", "after", "glob"})

    def variables(self):
        return {}

    def texts(self):
        inside = [step for step in self.live if "module" in step.traits]
        script = [f"import json\n{_IMPORTS}import model\nimport pilotage\n"]
        script += [f'settings.QUALITY = "q{self.quality}"\n'] * self.sets_quality
        script += [_function(step) for step in self.live if step not in inside]
        script += [_START, *map(self._submission, self.live), _END]
        return {
            "study.py": "\n".join(script),
            "model.py": "\n".join([_IMPORTS, *map(_function, inside)]),
            "settings.py": f'QUALITY = "q{0 if self.sets_quality else self.quality}"\n',
            "tool.py": f'def version():\n    return "t{self.tool}"\n',
            "job.py": _KIT,
            "samples.csv": self.sheet(),
        }

    def globs(self):
        return []

    def jobs(self, step, files, earlier):
        found = []
        for id, dose in self._items(step):
            parts = {"variable": f"q{self.quality}", "tool": f"t{self.tool}"}
            used = [text for trait, text in parts.items() if trait in step.traits]
            label = ",".join([f"{step.name}{step.version}", dose, *used])
            ids = [id] if _is_paired(step) else [each for each, _ in self._items(step.source)]
            sources = [f"{step.source.name}:{each}" for each in ids]
            reads = inputs = _own_inputs(step, id)
            if step.link in ("files", "after", "barrier"):
                reads = reads + [step.source.written(each) for each in ids]
            if step.link in ("files", "after"):
                inputs = inputs + [step.source.declared(each)[0] for each in ids]
            if step.link == "glob":
                reads = inputs = [*reads, step.source.written("*")]
            behind = sources if step.link in ("after", "barrier") else []
            takes = sources if step.link in ("future", "value") else []
            recipe = label, step.remark, reads
            files = reads, inputs, step.declared(id), step.writes(id)
            found.append(Job(f"{step.name}:{id}", label, recipe, *files, behind, takes, step))
        return found

    def _items(self, step):
        if step is None:
            return []
        return {
            "sheet": [(f"{sample}-{lane}", dose) for sample, lane, dose in self.rows],
            "values": [(value, "") for value in self.values],
            "single": [("all", "")],
        }[step.items]

    def _submission(self, step):
        def items(step):
            return _ITEMS.get(step.items) or repr(self._items(step))

        def texts(patterns):
            return "[" + ", ".join(f'f"{pattern}"' for pattern in patterns) + "]"

        lines = [f"for id, dose in {items(step)}:"]
        reads = inputs = texts(_own_inputs(step, "{id}"))
        taken, options = "[]", ""
        if source := step.source:
            ids = "[id]" if _is_paired(step) else f"[each for each, _ in {items(source)}]"
            lines += [f"    ids = {ids}"]
            lines += [f'    sources = [futures[f"{source.name}:{{each}}"] for each in ids]']
            if step.link in ("files", "after", "barrier"):
                reads += f' + [f"{source.written("{each}")}" for each in ids]'
            if step.link in ("files", "after"):
                inputs += f' + [f"{source.declared("{each}")[0]}" for each in ids]'
            if step.link == "glob":
                reads = inputs = f'{reads} + ["{source.written("*")}"]'
            options = ", after=sources" * (step.link in ("after", "barrier"))
            waited = "[f if f.exception() else f.result() for f in sources]"
            taken = {"future": "sources", "value": waited}.get(step.link, taken)
        options += ", retries=1" * ("retries" in step.traits)
        options += f", priority={step.priority}" * bool(step.priority)
        function = "model." * ("module" in step.traits) + step.name
        arguments = f"{function}, id, dose, {reads}, {taken}"
        options = f"inputs={inputs}, outputs={texts(step.declared('{id}'))}{options}"
        lines += [f"    options = pool.options({options})"]
        lines += [f'    futures[f"{step.name}:{{id}}"] = options.submit({arguments})']
        return "\n".join(f"    {line}" for line in lines)


def _is_paired(step):
    return step.source is not None and step.items == step.source.items


def _own_inputs(step, id):
    own = [f"raw/{id}.txt"] * (step.items == "sheet" and not step.source)
    shared = {"reference": "reference.txt", "documents": "docs/*.txt"}
    return own + [pattern for trait, pattern in shared.items() if trait in step.traits]


def _function(step):
    parts = {"variable": ",{settings.QUALITY}", "tool": ",{tool.version()}"}
    label = (
        "{os.urandom(4).hex()}~" * ("noisy" in step.traits) + f"{step.name}{step.version},{{dose}}"
    )
    label += "".join(text for trait, text in parts.items() if trait in step.traits)
    lines = [
        f"def {step.name}(id, dose, reads, results):",
        *[f"remark = {step.remark}"] * bool(step.remark),
        f'job.begin(f"{step.name}:{{id}}")',
        "paths = [" + ", ".join(f'f"{path}"' for path in step.writes("{id}")) + "]",
        *["job.remove(paths)"] * (step.output == "shared"),
        f'result = job.put(f"{step.name}:{{id}}", f"{label}" + job.take(reads, results), paths)',
        *["os.truncate(paths[0], 1025 * 1024)"] * ("large" in step.traits),
        "return result" + ' + "x" * 70_000' * ("stored" in step.traits),
    ]
    return "\n    ".join(lines) + "\n"
