"""Summaries for notebooks."""

from collections.abc import Iterable


def table(
    title: str, rows: Iterable[tuple[str, object]], progress: tuple[int, int] = (0, 0)
) -> str:
    """`progress` is how many jobs have ended, and of how many."""
    from html import escape

    cells = "".join(
        f'<tr><th>{escape(name)}</th><td style="text-align:left">{escape(str(value))}</td></tr>'
        for name, value in rows
    )
    if progress[1]:
        bar = '<progress value="{0}" max="{1}"></progress> {0:,} of {1:,}'.format(*progress)
        cells += f'<tr><th>ended</th><td style="text-align:left">{bar}</td></tr>'
    return f"<table><caption>Pilotage: {escape(title)}</caption>{cells}</table>"
