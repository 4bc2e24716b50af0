"""Attempts on nodes over time, as SVG."""

import time
from collections import defaultdict
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pilotage.ledger.reader import Reader
from pilotage.web import figures
from pilotage.web.markup import tag

_MOST_BARS = 3000
_WIDTH, _LEFT, _TOP = 1100, 110, 22
_COLOURS = 8


class Bar(NamedTuple):
    start: float
    end: float
    job: int
    step: str
    name: str
    node: str
    verdict: str


def read(reader: Reader, steps: list[str], *, live: bool) -> Element:
    every = -(-reader.query("status")["last_attempt"] // _MOST_BARS) or 1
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
    if live:
        now = time.time()
        bars += [
            Bar(job["changed"], now, job["id"], job["step"], job["name"], job["node"], "running")
            for job in islice(reader.items("jobs", state="running"), _MOST_BARS)
        ]
    note = f"One in every {every:,} attempts is shown." if every > 1 else None
    return tag("div", draw(bars, steps), tag("p", note, css="quiet"))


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


def draw(bars: list[Bar], steps: list[str]) -> Element:
    if not bars:
        return tag("p", "No job has started yet.", css="quiet")
    first = min(bar.start for bar in bars)
    span = max(max(bar.end for bar in bars) - first, 1e-3)
    scale = (_WIDTH - _LEFT - 10) / span
    colours = {step: f"c{index % _COLOURS}" for index, step in enumerate(steps)}
    nodes = defaultdict(list)
    for bar in bars:
        nodes[bar.node].append(bar)
    stacks = {node: _stack(nodes[node]) for node in sorted(nodes)}
    depths = {node: 1 + max(row for row, _ in stack) for node, stack in stacks.items()}
    height = max(2, min(14, 400 // sum(depths.values())))
    shapes, top = [], _TOP
    for node, stack in stacks.items():
        shapes.append(tag("text", node[:16], x=0, y=top + 11))
        for row, bar in stack:
            told = f"job {bar.job}, {bar.step} {bar.name or ''}: {bar.verdict}"
            style = colours.get(bar.step, "c0") if bar.verdict == "done" else _style(bar.verdict)
            shapes.append(
                tag(
                    "rect",
                    tag("title", f"{told}, {figures.seconds(bar.end - bar.start)}"),
                    x=f"{_LEFT + (bar.start - first) * scale:.1f}",
                    y=top + row * height,
                    width=f"{max(1.0, (bar.end - bar.start) * scale - 0.5):.1f}",
                    height=height - 1,
                    css=style,
                    data_job=bar.job,
                )
            )
        top += max(14, depths[node] * height) + 8
    picture = tag("svg", *_axis(span, scale, top), *shapes, viewBox=f"0 0 {_WIDTH} {top}")
    picture.attrib |= {"role": "img", "aria-label": "Attempts on nodes over time"}
    others = sorted({_style(bar.verdict) for bar in bars if bar.verdict != "done"})
    keys = [*list(colours.items())[:24], *((style, style) for style in others)]
    legend = (tag("span", tag("i", css=style), name) for name, style in keys)
    return tag("div", picture, tag("p", *legend, css="legend"), css="timeline")


def _style(verdict: str) -> str:
    if verdict in ("failed", "out-of-memory", "node-fault", "tempfail"):
        return "failed"
    return "running" if verdict == "running" else "interrupted"


def _axis(span: float, scale: float, bottom: int) -> list[Element]:
    marks = []
    for fifth in range(6):
        x = f"{_LEFT + span * fifth / 5 * scale:.1f}"
        label = figures.seconds(span * fifth / 5) if fifth else "0"
        marks.append(tag("line", x1=x, x2=x, y1=_TOP - 4, y2=bottom))
        marks.append(tag("text", label, x=x, y=12, text_anchor="end" if fifth else "start"))
    return marks
