"""A run's steps with their progress, as a table and as a graph."""

from collections import Counter
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from pilotage.inspection.progress import StepProgress
from pilotage.web import figures
from pilotage.web.markup import Content, link, section, table, tag
from pilotage.web.views import STATES, state_name

_MOST_BOXES = 100
_WIDTH, _HEIGHT = 150, 56  # Of a box, in pixels.
_COLUMN, _ROW = 196, 76


def view(steps: list[StepProgress], *, dispatched: bool, links: bool) -> Element:
    rows: Iterable[list[Content]] = (
        [
            link(step.name, search=f"{step.name}:") if links else step.name,
            tag("svg", *_bar(step), css="progress"),
            _fraction(step),
            " ".join(filter(None, [_others(step, dispatched), step.why])),
            figures.seconds(step.duration),
        ]
        for step in steps
    )
    heads = ["Step", "Progress", ">Done", "The rest", ">Mean time"]
    return section("Steps", _graph(steps), table(heads, rows, "The run has no jobs yet."))


def _fraction(step: StepProgress) -> str:
    if step.total:
        return f"{step.jobs['done']:,} of {step.total:,}"
    return "no items" if step.finished else "not started"


def _others(step: StepProgress, dispatched: bool) -> str:
    counts = {state_name(state, dispatched): step.jobs[state] for state in STATES[1:]}
    counts["not started"] = (step.total or 0) - step.jobs["done"] - sum(counts.values())
    said = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    return said and f"{said}."


def _bar(step: StepProgress) -> list[Element]:
    parts, left = [tag("rect", width="100%", height="100%", css="unstarted")], 0.0
    for state in STATES:
        width = 100 * step.jobs[state] / (step.total or 1)
        parts.append(tag("rect", x=f"{left:.2f}%", width=f"{width:.2f}%", height="100%", css=state))
        left += width
    return parts


def _graph(steps: list[StepProgress]) -> Element | None:
    """Each step lies one column to the right of the last that it waits for."""
    if len(steps) > _MOST_BOXES or not any(step.after for step in steps):
        return None
    places: dict[str, tuple[int, int]] = {}
    filled: Counter[int] = Counter()
    arrows, boxes = [], []
    for step in steps:
        before = [places[name] for name in step.after if name in places]
        x = max((left + _COLUMN for left, _ in before), default=1)
        y = 1 + filled[x] * _ROW
        filled[x] += 1
        places[step.name] = x, y
        arrows += [_arrow(start, (x, y)) for start in before]
        boxes.append(_box(step, x, y))
    size = {"width": max(filled) + _WIDTH + 2, "height": max(filled.values()) * _ROW}
    picture = tag("svg", *arrows, *boxes, **size, role="img", aria_label="The order of the steps")
    return tag("div", picture, css="scroll graph", data_key="graph")


def _arrow(start: tuple[int, int], end: tuple[int, int]) -> Element:
    (x, y), (far_x, far_y) = (start[0] + _WIDTH, start[1] + _HEIGHT // 2), end
    far_y, gap = far_y + _HEIGHT // 2, _COLUMN - _WIDTH
    path, half = f"M{x} {y}", gap // 2
    if far_x - x > gap:  # It passes other columns, so it runs between two rows of boxes.
        y += _ROW // 2
        path += f"C{x + half} {y - _ROW // 2} {x + half} {y} {x + gap} {y}H{(x := far_x - gap)}"
    path += f"C{x + half} {y} {x + half} {far_y} {far_x} {far_y}m-6 -4l6 4l-6 4"
    return tag("path", d=path)


def _box(step: StepProgress, x: int, y: int) -> Element:
    name = step.name if len(step.name) <= 16 else f"{step.name[:15]}…"
    return tag(
        "g",
        tag("title", f"{step.name}: {_fraction(step)}. {step.why}"),
        tag("rect", width=_WIDTH, height=_HEIGHT, rx=6, css="box"),
        tag("text", name, x=10, y=18, css="name"),
        tag("text", _fraction(step), x=10, y=35),
        tag("svg", *_bar(step), x=10, y=42, width=_WIDTH - 20, height=6),
        transform=f"translate({x} {y})",
    )
