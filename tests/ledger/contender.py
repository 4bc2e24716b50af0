"""A process that does to a run what each line of its input says, and answers with a line."""

import os
import sys

from pilotage.ledger import copies, hold
from pilotage.ledger.records import Changes, Definition, JobRow
from pilotage.rundir.layout import Layout


def die_in_mid_copy(source, target):
    with open(source, "rb") as whole, open(target, "wb") as part:
        part.write(whole.read(5000))
    os._exit(9)


def add(job):
    changes = Changes(definitions=[Definition(job, job.to_bytes(16), b"x" * 500, None)])
    changes.jobs[job] = JobRow(job, "step", "waiting", 0, 0, None, None)
    changes.counts["step", "waiting"] += 1
    held.open_ledger().write(changes)


for line in sys.stdin:
    verb, *arguments = line.split()
    answer = "ok"
    if verb == "acquire":
        held = hold.acquire(Layout(sys.argv[1]), float(arguments[0]))
        answer = held and held.epoch
    elif verb in ("write", "commit"):
        add(int(arguments[0]))
        if verb == "commit":
            held.open_ledger().commit()
    elif verb == "churn":
        for job in range(1, 10**9):
            add(job)
            held.open_ledger().commit()
            if job % 50 == 1:
                print(job, flush=True)
    elif verb == "publish":
        held.publish(["127.0.0.1"], 1)
    elif verb == "held":
        answer = held.held()
    elif verb == "release":
        held.release()
    elif verb == "die-in-mid-copy":
        copies.copy = die_in_mid_copy
        held.open_ledger()
    print(answer, flush=True)
