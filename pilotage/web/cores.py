"""A plot of the cores that a run was billed for, against those that its jobs took."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, pairwise
from xml.etree.ElementTree import Element

from pilotage.inspection.bill import Span
from pilotage.web.axis import Axis
from pilotage.web.markup import tag

_COLUMNS = 1600  # Fine enough for the timeline's first few zoom levels.


def means(spans: Iterable[Span], edges: list[float]) -> list[float]:
    """The mean number of cores between each two of these moments."""
    changes: dict[float, float] = defaultdict(float, {edges[0]: 0.0})
    for span in spans:
        changes[span.start] += span.cores
        changes[span.end] -= span.cores
    moments = sorted(changes)
    levels = list(accumulate(changes[moment] for moment in moments))
    stretches = zip(levels, pairwise(moments), strict=False)
    areas = [0.0, *accumulate(level * (end - start) for level, (start, end) in stretches)]

    def area(moment: float) -> float:
        at = bisect_right(moments, moment) - 1
        return areas[at] + levels[at] * (moment - moments[at])

    return [
        max(0.0, (area(end) - area(start)) / (end - start or 1)) for start, end in pairwise(edges)
    ]


def plot(billed: list[Span], used: list[Span], axis: Axis) -> list[Element]:
    edges = [axis.moment(100 * column / _COLUMNS) for column in range(_COLUMNS + 1)]
    held, taken = means(billed, edges), means(used, edges)
    # Attempts that were summed together can seem to overlap for a moment.
    taken = [min(cores, most or cores) for cores, most in zip(taken, held, strict=True)]
    series = {"billed": held, "used": taken}
    top = max(1, round(max(max(values) for values in series.values())))
    areas = [_area(values, top, name) for name, values in series.items()]
    keys = [tag("span", tag("i", css=name), name) for name in series]
    return [
        tag("p", tag("span", f"Cores, from 0 to {top:,}"), *keys, css="lane legend"),
        tag(
            "svg",
            *areas,
            viewBox=f"0 0 {_COLUMNS} 100",
            preserveAspectRatio="none",
            height=80,
            css="cores",
            role="img",
            aria_label="Cores billed and used over time",
        ),
    ]


def _area(values: list[float], top: int, name: str) -> Element:
    heights = [round(100 - 100 * value / top) for value in values]
    changes = (f"H{x}V{y}" for x, (was, y) in enumerate(pairwise([100, *heights])) if y != was)
    return tag("path", d=f"M0 100{''.join(changes)}H{_COLUMNS}V100Z", css=name)
