"""HTML built as a tree, so that names and logs can only ever be text."""

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

Content = Element | str | int | float | None
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")


def _text(value: object) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", _COLOURS.sub("", str(value)))


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-`, and `css` for `class`."""
    named = {
        "class" if k == "css" else k.replace("_", "-"): _text(v) for k, v in attributes.items()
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
    styles = [{"css": "number"} if head.startswith(">") else {} for head in heads]

    def line(cell: str, values: Iterable[Content]) -> Element:
        cells = (tag(cell, value, **style) for value, style in zip(values, styles, strict=True))
        return tag("tr", *cells)

    body = [line("td", row) for row in rows]
    if not body:
        return tag("p", empty, css="quiet")
    head = tag("thead", line("th", [head.removeprefix(">") for head in heads]))
    return tag("div", tag("table", head, tag("tbody", *body)), css="scroll")


def section(title: str, *content: Content) -> Element:
    return tag("section", tag("h2", title), *content)


def render(*elements: Element) -> str:
    return "".join(tostring(element, encoding="unicode", method="html") for element in elements)
