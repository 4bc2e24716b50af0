"""What a researcher does between runs, and during them.

Each edit takes the world and a generator, and says what it did, or returns None if it could not.
"""

from tests.oracle.model import Change
from tests.oracle.study import DOCUMENTS, SAMPLES, VERSIONS, matching

_LONG_AGO = 1_500_000_000


def _other(random, version):
    return random.choice([each for each in VERSIONS if each != version])


def command(world, random):
    step = random.choice(world.study.live)
    step.version = _other(random, step.version)
    return f"edit step {step.name} to version {step.version}"


def remark(world, random):
    step = random.choice(world.study.live)
    step.remark = _other(random, step.remark)
    return f"edit step {step.name} to remark {step.remark}, which changes no result"


def resources(world, random):
    step = random.choice(world.study.live)
    step.priority = _other(random, step.priority)
    return f"give step {step.name} priority {step.priority}"


def variable(world, random):
    world.study.quality = _other(random, world.study.quality)
    return f"set QUALITY to q{world.study.quality}"


def tool(world, random):
    world.study.tool = _other(random, world.study.tool)
    return f"edit the tool to version {world.study.tool}"


def steps(world, random):
    study = world.study
    removed = [step for step in study.steps if step.removed and step.source in (None, *study.live)]
    if choices := removed or study.leaves * (len(study.live) > 1):
        step = random.choice(choices)
        step.removed = not step.removed
        return f"{'remove' if step.removed else 'put back'} step {step.name}"


def add_row(world, random):
    rows = world.study.rows
    if absent := [row for row in SAMPLES if all(row != tuple(each[:2]) for each in rows)]:
        row, at = random.choice(absent), random.randint(0, len(rows))
        rows.insert(at, [*row, "0"])
        return f"add the row {','.join(row)} at {at}"


def drop_row(world, random):
    rows = world.study.rows
    if len(rows) > 1:
        return f"drop the row {','.join(rows.pop(random.randrange(len(rows))))}"


def sort_rows(world, random):
    random.shuffle(world.study.rows)
    return f"sort the rows as {' '.join(map(','.join, world.study.rows))}"


def cell(world, random):
    row = random.choice(world.study.rows)
    row[2] = str(_other(random, int(row[2])))
    return f"set the dose of {row[0]},{row[1]} to {row[2]}"


def values(world, random):
    world.study.values = random.sample(["x", "y", "z"], random.randint(1, 3))
    return f"make the values {world.study.values}, and the range as long"


def _an_input(world, random):
    read = [pattern for job in world.model.last.jobs.values() for pattern in job.reads]
    paths = sorted(set(matching(read, world.study.data))) or ["reference.txt"]
    return random.choice([path for path in paths if "mine" not in path] or ["reference.txt"])


def _new_text(world, random, path):
    large = "\0" * world.study.data[path].endswith("\0")
    return f"data{random.choice(VERSIONS)}#{random.randrange(2)}\n{large}"


def input_file(world, random):
    path = _an_input(world, random)
    text = world.study.data[path] = _new_text(world, random, path)
    # As `cp -p` or `tar` leaves it: older than the outputs, yet unlike any earlier time.
    time = random.choice([None, _LONG_AGO + world.count()])
    world.files.write(world.path(path), text, time)
    return f"write {text!r} in {path}" + ", with an old time" * bool(time)


def empty_input(world, random):
    path = _an_input(world, random)
    world.study.data[path] = ""
    world.files.write(world.path(path), "")
    return f"empty {path}"


def touch_input(world, random):
    path = _an_input(world, random)
    world.files.touch(world.path(path))
    return f"touch {path}"


def relink(world, random):
    path, number = _an_input(world, random), world.count()
    text = random.choice([world.study.data[path], _new_text(world, random, path)])
    world.study.data[path] = text
    world.files.write(f"{world.root}/store/{number}", text, _LONG_AGO + number)
    world.files.link(world.path(path), f"{world.root}/store/{number}")
    return f"make {path} a link to an old file that holds {text!r}"


def documents(world, random):
    data, path = world.study.data, random.choice(DOCUMENTS[1:])
    if data.pop(path, None) is not None:
        world.files.remove(world.path(path))
        return f"delete {path}"
    data[path] = "data0#0\n"
    world.files.write(world.path(path), data[path])
    return f"add {path}"


def _an_output(world, random):
    """A finished job, and one of its declared files."""
    model, disk = world.model, world.snapshot()
    choices = [
        (job, path)
        for job in model.last.jobs.values()
        for path in job.writes
        if job.outputs and job.name in model.settled and path in disk
    ]
    return random.choice(choices) if choices else (None, None)


def _may_be_claimed(world, step):
    """A file that is left over there counts as the user's once they have touched it."""
    is_globbed = any(each.source is step and each.link == "glob" for each in world.study.steps)
    return is_globbed or step.output == "shared"


def touch_output(world, random):
    job, path = _an_output(world, random)
    if job and not _may_be_claimed(world, job.step):
        world.files.touch(world.path(path))
        return f"touch {path}"


def delete_output(world, random):
    job, path = _an_output(world, random)
    if job:
        path = random.choice([path, path, job.step.name])
        world.files.remove(world.path(path))
        world.model.emptied.add(job.step.name)
        for files in (world.model.changes, world.study.data):
            for gone in matching([path], files):
                del files[gone]
        return f"delete {path}"


def change_output(world, random):
    job, path = _an_output(world, random)
    if job and "noisy" not in job.step.traits and not _may_be_claimed(world, job.step):
        text = random.choice([f"mended{world.count()}\n"] * 3 + [""])
        world.model.changes[path] = Change(text, job.name, world.model.last.results[job.name])
        world.files.write(world.path(path), text)
        return f"write {text!r} in the output {path}"


def own_file(world, random):
    job, path = _an_output(world, random)
    if job:
        folder, id = path.rpartition("/")[0], job.name.partition(":")[2]
        name = {"file": "mine.txt", "chunks": f"{id}.mine.txt"}.get(job.step.output, "mine.md")
        name = random.choice([name, "mine.md"])
        # No promise covers a job that picks the file up by a glob which it does not declare.
        readers = [step.link for step in world.study.steps if step.source is job.step]
        if job.step.output == "chunks" and {"trust", "barrier", "group"} & {*readers}:
            name = "mine.md"
        path = f"{folder}/{name}"
        world.study.data[path] = f"mine{world.count()}\n"
        world.files.write(world.path(path), world.study.data[path])
        return f"put a file of the user's at {path}"


def purge_results(world, random):
    stored = [job.name for job in world.model.last.jobs.values() if "stored" in job.step.traits]
    if stored:
        empty = random.random() < 0.5
        world.files.purge_results(world.folder, empty)
        for name in list(world.model.settled):
            if name.partition(":")[0] in {
                s.name for s in world.study.steps if "stored" in s.traits
            }:
                del world.model.settled[name]
        return f"{'empty' if empty else 'delete'} the stored results"


def copy_project(world, random):
    command = random.choice([("cp", "-a"), ("mv",)])
    world.relocate(command)
    return f"{' '.join(command)} the project, and go on in the new place"


DURING_A_RUN = [
    *[command, input_file] * 3,
    *[
        remark,
        resources,
        variable,
        tool,
        steps,
        values,
        documents,
        relink,
        touch_input,
        empty_input,
    ],
    *[add_row, drop_row, drop_row, sort_rows, cell],
]
BETWEEN_RUNS = [
    *DURING_A_RUN,
    *[delete_output, change_output, own_file] * 2,
    *[touch_output, purge_results, copy_project],
]
