"""A whole page, with its style and script inside it. It may load nothing from elsewhere."""

from base64 import b64encode
from hashlib import sha256
from importlib import resources
from xml.etree.ElementTree import Element

from pilotage.web.markup import render, tag


def _asset(name: str) -> tuple[str, str]:
    text = resources.files("pilotage.web").joinpath(name).read_text(encoding="utf-8")
    return text, f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def name_of(root: str) -> str:
    """A run's name with its project's, since many runs are called `run` or `pipeline`."""
    return "/".join([part for part in root.split("/") if part != ".pilotage"][-2:])


def document(title: str, *content: Element | None, live: bool = False) -> str:
    style, style_hash = _asset("page.css")
    policy, script = f"default-src 'none'; img-src data:; style-src {style_hash}", None
    if live:
        code, code_hash = _asset("page.js")
        policy += f"; script-src {code_hash}; connect-src 'self'"
        script = tag("script", code)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        tag("style", style),
    )
    body = tag("body", tag("h1", title), *content, script)
    return "<!doctype html>\n" + render(tag("html", head, body, lang="en"))
