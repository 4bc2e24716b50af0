"""Summaries for notebooks."""

from collections.abc import Iterable


def table(title: str, rows: Iterable[tuple[str, object]]) -> str:
    from html import escape

    cells = "".join(
        f'<tr><th>{escape(name)}</th><td style="text-align:left">{escape(str(value))}</td></tr>'
        for name, value in rows
    )
    return f"<table><caption>Pilotage: {escape(title)}</caption>{cells}</table>"
