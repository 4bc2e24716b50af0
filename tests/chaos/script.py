"""The user's script. It submits each round's jobs once the storm has finished the round before.

It appends every answer that it gets to `answers`, however often it is killed and run again.
"""

import functools
import importlib.util
import json
import os
import random
import shlex
import sys
import time

import pilotage

HELD = 4  # Jobs in each round that run until its faults are over.
tempfails = []


def load(shelf):
    # Not an import: a copy that travelled to the node would not find the records.
    spec = importlib.util.spec_from_file_location("executions", f"{shelf}/executions.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def be(name, **how):
    job = pilotage.context()
    return f"{job.setup.execute(name, **how)}/{job.attempt}"


# Three steps, since only one that has proved short is prefetched.
def tiny(name):
    return be(name)


def short(name, seconds):
    return be(name, seconds=seconds)


def held(name, gate):
    return be(name, gate=gate)


def submit_round(pool, names, gate, shelf, chance):
    program = shlex.join(["/usr/bin/python3", "-S", f"{shelf}/executions.py"])
    command = f'{program} "$job" "$gate"; printf %s "$job/$PILOTAGE_ATTEMPT"'
    holding = chance.sample(names[: max(HELD, len(names) // 10)], min(HELD, len(names)))
    future = None
    for index, name in enumerate(names):
        if name in holding[::2]:
            yield name, pool.submit(held, name, gate)
        elif name in holding:
            yield name, pool.shell(command, job=str(name), gate=gate)
        elif index % 100 < 25:
            after = [future] if future and index % 5 == 0 else []
            yield name, pool.options(after=after).submit(short, name, chance.uniform(0.05, 0.8))
        else:
            yield name, (future := pool.submit(tiny, name))


def raise_tempfail():
    if tempfails:
        raise tempfails[0]


def write_down(answers, name, future):
    try:
        result = future.result()
        answer = {"value": getattr(result, "stdout", result)}
    except pilotage.Tempfail as error:
        tempfails.append(error)
        return
    except Exception as error:
        answer = {"error": repr(error)}
    os.write(
        answers, json.dumps({"name": str(name), "at": time.monotonic(), **answer}).encode() + b"\n"
    )


def main(jobs, rounds, seed, shelf, sites):
    answers = os.open("answers", os.O_WRONLY | os.O_APPEND)
    chance = random.Random(seed)
    with pilotage.Executor(sites, run="run", setup=functools.partial(load, shelf)) as pool:
        for number in range(rounds):
            while number and not os.path.exists(f"gate-{number - 1}"):
                time.sleep(0.1)
                raise_tempfail()
            names = range(jobs * number // rounds, jobs * (number + 1) // rounds)
            for name, future in submit_round(pool, names, f"gate-{number}", shelf, chance):
                future.add_done_callback(functools.partial(write_down, answers, name))
    raise_tempfail()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
