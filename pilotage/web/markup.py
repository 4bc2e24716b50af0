"""HTML built as a tree, so that names and logs can only ever be text."""

import itertools
import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlencode
from xml.etree.ElementTree import Element, tostring

Content = Element | str | int | float | None
MOST_ROWS = 200
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")


def _text(value: object) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", _COLOURS.sub("", str(value)))


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-`, and `css` for `class`."""
    named = {
        "class" if k == "css" else k.replace("_", "-"): _text(v)
        for k, v in attributes.items()
        if v is not None
    }
    element = Element(name, named)
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif part is not None and len(element):
            element[-1].tail = (element[-1].tail or "") + _text(part)
        elif part is not None:
            element.text = (element.text or "") + _text(part)
    return element


def table(heads: Sequence[str], rows: Iterable[Sequence[Content]], empty: str) -> Element:
    """A head that starts with `>` makes its column one of numbers."""
    body = [row_of(heads, row) for row in itertools.islice(rows, MOST_ROWS + 1)]
    if not body:
        return tag("p", empty, css="quiet")
    more = (
        tag("p", f"Only the first {MOST_ROWS} are shown.", css="quiet")
        if body[MOST_ROWS:]
        else None
    )
    return tag("div", frame(heads, tag("tbody", *body[:MOST_ROWS])), more)


def frame(heads: Sequence[str], body: Element) -> Element:
    cells = (tag("th", head.removeprefix(">"), css=_alignment(head)) for head in heads)
    return tag("div", tag("table", tag("thead", tag("tr", *cells)), body), css="scroll")


def row_of(heads: Sequence[str], values: Sequence[Content]) -> Element:
    """Its first value tells it from other rows. On a narrow screen each cell shows its own head."""
    cells = [
        tag("td", value, css=_alignment(head), data_head=head.removeprefix(">"))
        for head, value in zip(heads, values, strict=True)
    ]
    return tag("tr", *cells, data_key="".join(cells[0].itertext()))


def _alignment(head: str) -> str | None:
    return "number" if head.startswith(">") else None


def link(text: Content, **view: object) -> Element:
    """Leads to another view of the live page, whose address gains these values."""
    return tag("a", text, href=f"#{urlencode(view, errors='replace')}")


def section(title: str, *content: Content) -> Element:
    return tag("section", tag("h2", title), *content, data_key=title)


def render(*elements: Element | None) -> str:
    return "".join(
        tostring(element, encoding="unicode", method="html")
        for element in elements
        if element is not None
    )
