"""Attempts on nodes over time, as SVG. Its positions are percentages, so CSS alone zooms it."""

import time
from collections import defaultdict
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pilotage.inspection import bill
from pilotage.inspection.bill import Span
from pilotage.ledger.reader import Reader
from pilotage.web import cores, figures
from pilotage.web.axis import Axis
from pilotage.web.markup import section, tag

_MOST_BARS = 3000
_COLOURS = 8
_ZOOMS = (1, 4, 16, 64)  # page.css has a rule for each.
_TICKS = 3  # In view at once. More would overlap on a telephone.


class Bar(NamedTuple):
    start: float
    end: float
    job: int
    step: str
    name: str
    node: str
    verdict: str


def view(picture: Element) -> Element:
    zooms = []
    for zoom in _ZOOMS:
        chosen = "" if zoom == 1 else None
        zooms.append(tag("input", type="radio", name="zoom", id=f"zoom{zoom}", checked=chosen))
        zooms.append(tag("label", f"{zoom}\N{MULTIPLICATION SIGN}", **{"for": f"zoom{zoom}"}))
    return section(
        "Timeline", tag("span", "Zoom", css="quiet"), *zooms, tag("div", picture, id="timeline")
    )


class Timeline:
    """It remembers the attempts that it has summed, so each drawing reads only the new ones."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._used: list[Span] = []
        self._last = 0

    def draw(self, *, live: bool) -> Element:
        reader, now = self._reader, time.time()
        for load in reader.items("load", after=self._last):
            seconds = load["end"] - load["start"]
            self._used.append(
                Span(load["start"], load["end"], load["core_seconds"] / (seconds or 1))
            )
            self._last = max(self._last, load["last"])
        every = -(-self._last // _MOST_BARS) or 1
        bars = [
            Bar(
                a["start"],
                a["start"] + a["duration"],
                a["job"],
                a["step"],
                a["name"],
                a["node"],
                a["verdict"],
            )
            for a in reader.items("attempts", every=every)
            if a["node"]
        ]
        used = self._used.copy()
        for number, job in enumerate(reader.items("jobs", state="running") if live else ()):
            used.append(Span(job["changed"], now, job["all_cores"]))
            if number < _MOST_BARS:
                bars.append(
                    Bar(
                        job["changed"],
                        now,
                        job["id"],
                        job["step"],
                        job["name"],
                        job["node"],
                        "running",
                    )
                )
        if not used:
            return tag("p", "No job has started yet.", css="quiet")
        end = now if live else max(span.end for span in used)
        billed = bill.billed(list(reader.items("allocations")), list(reader.items("workers")), end)
        moments = [moment for span in (*used, *billed) for moment in span[:2]]
        axis = Axis((span[:2] for span in used), min(moments), max(moments))
        steps = [step["step"] for step in reader.query("steps")]
        colours = {step: f"c{index % _COLOURS}" for index, step in enumerate(steps)}
        parts = [_ticks(axis), *cores.plot(billed, used, axis), *_lanes(bars, colours, axis)]
        others = sorted({_style(bar.verdict) for bar in bars if bar.verdict != "done"})
        keys = [*islice(colours.items(), 24), *((style, style) for style in others)]
        notes = [f"One in every {every:,} attempts is drawn."] * (every > 1)
        if axis.folds:
            idle = ", ".join(figures.seconds(fold.seconds) for fold in axis.folds[:10])
            notes.append(f"Shaded stretches, in which no job ran, are folded up: {idle}.")
        return tag(
            "div",
            tag("div", tag("div", _folds(axis), *parts, css="zoomed"), css="scroll", tabindex=0),
            tag("p", *(tag("span", tag("i", css=css), name) for name, css in keys), css="legend"),
            tag("p", " ".join(notes), css="quiet"),
        )


def _ticks(axis: Axis) -> Element:
    levels = []
    for zoom in _ZOOMS:
        marks, spacing = [], 100 / _TICKS / zoom
        for at in (number * spacing for number in range(_TICKS * zoom)):
            marks.append(tag("line", x1=f"{at:.3f}%", x2=f"{at:.3f}%", y1=2, y2=20))
            marks.append(tag("text", axis.label(at, spacing), x=f"{at:.3f}%", dx=4, y=14))
        levels.append(tag("g", *marks, css=f"ticks{zoom}"))
    return tag("svg", *levels, height=20, css="axis")


def _folds(axis: Axis) -> Element:
    bands = (
        tag(
            "rect",
            tag("title", f"No job ran for {figures.seconds(seconds)}"),
            x=f"{left:.3f}%",
            width=f"{right - left:.3f}%",
            height="100%",
        )
        for left, right, seconds in axis.folds
    )
    return tag("svg", *bands, css="folds")


def _lanes(bars: list[Bar], colours: dict[str, str], axis: Axis) -> list[Element]:
    nodes = defaultdict(list)
    for bar in bars:
        nodes[bar.node].append(bar)
    stacks = {node: _stack(nodes[node]) for node in sorted(nodes)}
    depths = {node: 1 + max(row for row, _ in stack) for node, stack in stacks.items()}
    height = max(2, min(14, 400 // (sum(depths.values()) or 1)))
    lanes = []
    for node, stack in stacks.items():
        shapes = []
        for row, bar in stack:
            told = f"job {bar.job}, {bar.step} {bar.name or ''}: {bar.verdict}"
            left, right = axis.position(bar.start), axis.position(bar.end)
            shapes.append(
                tag(
                    "rect",
                    tag("title", f"{told}, {figures.seconds(bar.end - bar.start)}"),
                    x=f"{left:.3f}%",
                    y=row * height,
                    width=f"{max(0.002, right - left):.3f}%",
                    height=height - 1,
                    css=colours.get(bar.step, "c0")
                    if bar.verdict == "done"
                    else _style(bar.verdict),
                    data_job=bar.job,
                )
            )
        picture = tag(
            "svg",
            *shapes,
            height=depths[node] * height,
            css="bars",
            role="img",
            aria_label=f"Attempts on {node}",
        )
        lanes += [tag("p", node, css="lane"), picture]
    return lanes


def _stack(bars: list[Bar]) -> list[tuple[int, Bar]]:
    """Give each bar the lowest row that is free when it starts."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    placed = []
    for bar in sorted(bars):
        while busy and busy[0][0] <= bar.start:
            heappush(free, heappop(busy)[1])
        row = heappop(free) if free else len(busy)
        heappush(busy, (bar.end, row))
        placed.append((row, bar))
    return placed


def _style(verdict: str) -> str:
    if verdict in ("failed", "out-of-memory", "node-fault", "tempfail"):
        return "failed"
    return "running" if verdict == "running" else "interrupted"
