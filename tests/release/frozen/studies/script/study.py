"""Submits a job of every kind whose key is computed, and prints the results."""

import dataclasses
import enum
import functools
import json
import math
import random
from pathlib import Path
from random import gauss

import model
from model import note

import pilotage
from pilotage import DataError, JobError, report

OFFSET = 100


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: int

    def length(self):
        note(f"length {self.x} {self.y}")
        return math.hypot(self.x, self.y)


class Rejected(Exception):
    pass


def prepare():
    return {"base": 7}


def shifted(number, by=1):
    note(f"shifted {number}")
    return number + by + OFFSET


def multiplier(factor):
    def multiply(number):
        note(f"multiply {number}")
        return number * factor

    return multiply


def mirrored(point, colour, tags):
    note("mirrored")
    return Point(point.y, point.x), colour.name, sorted(tags)


def looked_up(table, name):
    note(f"looked_up {name}")
    return table[name]


def measured(data):
    note("measured")
    return data + data


def total(label, parts):
    note(f"total {label}")
    return sum(parts)


def squared(number):
    note(f"squared {number}")
    return number * number


def streamed(number):
    note(f"streamed {number}")
    return -number


def reporting():
    note("reporting")
    report(0.5)
    pilotage.report(1.0)
    print("half way")
    return pilotage.context().setup["base"]


def careful():
    note("careful")
    try:
        raise DataError("no data")
    except (JobError, pilotage.SiteError, pilotage.Tempfail, pilotage.PilotageError) as error:
        return error


def drawn(seed):
    note("drawn")
    random.seed(seed)
    return round(gauss(0, 1), 6)


def importing():
    import model as imported

    note("importing")
    return imported.SCALE


def repeated():
    note("repeated")
    return "again"


def rejecting():
    note("rejecting")
    raise Rejected("not this one")


def upper(source, target):
    note(f"upper {source}")
    Path(target).write_text(Path(source).read_text().upper())


def joined(label, folder, pattern):
    note(f"joined {label}")
    return "".join(path.read_text() for path in sorted(Path(folder).glob(pattern)))


def held(number):
    note("held")
    model.wait_for_gate()
    return number + 1


Path("out").mkdir(exist_ok=True)
with pilotage.Executor("site.toml", run="run", setup=prepare) as pool:
    table = pool.share({"a": 1, "b": 2, "padding": "x" * 100_000})
    jobs = {
        "function": pool.submit(shifted, 1),
        "keyword": pool.submit(shifted, 2, by=5),
        "partial": pool.submit(functools.partial(shifted, by=9), 3),
        "closure": pool.submit(multiplier(4), 5),
        "lambda": pool.submit(lambda: note("lambda") or OFFSET),
        "method": pool.submit(Point(3, 4).length),
        "classes": pool.submit(mirrored, Point(1, 2), Colour.BLUE, {"b", "a", "c"}),
        "share a": pool.submit(looked_up, table, "a"),
        "share b": pool.submit(looked_up, table, "b"),
        "module": pool.submit(model.scaled, 7),
        "module's class": pool.submit(model.deepen, model.Sample("s1", 30)),
        "import": pool.submit(importing),
        "report": pool.submit(reporting),
        "exceptions": pool.submit(careful),
        "random": pool.submit(drawn, 1),
        "first": pool.submit(repeated),
        "second": pool.submit(repeated),
        "named": pool.options(key="named").submit(shifted, 4),
        "library": pool.submit(math.factorial, 5),
        "large": pool.submit(len, pool.submit(measured, b"z" * 200_000)),
        "shell": pool.shell('echo "shell $word" >> ../executions; echo "$word"', word="hello"),
        "program": pool.shell(["sh", "-c", "echo program >> ../executions; echo listed"]),
        "failed": pool.submit(rejecting),
    }
    jobs["cancelled"] = pool.submit(shifted, jobs["failed"])
    jobs["total"] = pool.submit(total, "early", [jobs["function"], jobs["module"]])
    writers = [
        pool.options(inputs=[f"data/{name}"], outputs=[f"out/{name}"]).submit(
            upper, f"data/{name}", f"out/{name}"
        )
        for name in ("a.txt", "b.txt")
    ]
    jobs["glob"] = pool.options(inputs=["out/*.txt"], after=writers).submit(
        joined, "glob", "out", "*.txt"
    )
    jobs["directory"] = pool.options(inputs=["data"]).submit(joined, "directory", "data", "*")
    jobs["shell files"] = pool.options(
        inputs=["out/b.txt"], outputs=["out/b.count"], after=writers[1:]
    ).shell("echo counted >> ../executions; wc -c < out/b.txt > out/b.count")
    results = {
        "map": list(pool.map(squared, range(7), chunksize=3)),
        "imap": list(pool.imap(streamed, range(3), ordered=True)),
    }
    # The recorder kills the script while `held` runs, and every other job so far has ended.
    for job in list(jobs.values()):
        job.exception()
    jobs["held"] = pool.submit(held, jobs["total"])
    jobs["late"] = pool.submit(total, "late", [jobs["held"], jobs["share b"]])
    jobs["late module"] = pool.submit(model.scaled, jobs["late"])
    jobs["late share"] = pool.options(after=[jobs["held"]]).submit(looked_up, table, "b")
    jobs["late files"] = pool.options(
        inputs=["out/a.txt"], outputs=["out/a.copy"], after=[jobs["held"]]
    ).shell("echo copied >> ../executions; cp out/a.txt out/a.copy")
    for name, job in jobs.items():
        error = job.exception()
        results[name] = type(error).__name__ if error else repr(job.result())
print(json.dumps(results, indent=1))
