"""A module of the user's."""

import dataclasses
import os
import time

SCALE = 3


def note(name):
    with open("../executions", "a") as log:
        log.write(f"{name}\n")


def wait_for_gate():
    while not os.path.exists("../gate"):
        time.sleep(0.05)


@dataclasses.dataclass
class Sample:
    name: str
    depth: int


def scaled(number):
    note(f"scaled {number}")
    return number * SCALE


def deepen(sample):
    note(f"deepen {sample.name}")
    return Sample(sample.name, sample.depth + 1)
