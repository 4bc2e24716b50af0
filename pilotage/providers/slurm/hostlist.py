"""SLURM's short form for lists of nodes, such as `n[01-03,7],gpu1`."""

import itertools
import math
import re

_MOST = 1 << 17  # More nodes than any cluster has.


def expand(hostlist: str) -> tuple[str, ...]:
    """Every name in the list. A part that makes no sense stays as it is."""
    names: list[str] = []
    for part in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", hostlist):
        pieces = re.split(r"\[([0-9]{1,9}(?:[-,][0-9]{1,9})*)\]", part)
        choices = [_numbers(piece) if n % 2 else [piece] for n, piece in enumerate(pieces)]
        if 0 < math.prod(map(len, choices)) <= _MOST:
            names += map("".join, itertools.product(*choices))
        else:
            names.append(part)
    return tuple(names)


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        ends = span.split("-")
        wanted = range(int(ends[0]), int(ends[-1]) + 1)
        if len(numbers) + len(wanted) > _MOST:
            return []
        numbers += (str(number).zfill(len(ends[0])) for number in wanted)
    return numbers
