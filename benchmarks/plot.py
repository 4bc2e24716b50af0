"""The peers' figures as an SVG file: a panel of bars for each workload."""

from collections.abc import Iterator

from benchmarks.table import COLUMNS, Medians, Record, number

_WIDTH, _HEIGHT, _ROW = 420, 200, 19  # Of a panel, and of one bar with its gap.
_LABELS, _BAR = 125, 220
_LOWER_IS_BETTER = ("latency", "chain", "cold")


def _panel(title: str, values: dict[str, float], lower: bool) -> Iterator[str]:
    better = "shorter" if lower else "longer"
    yield f'<text x="12" y="20" font-weight="bold">{title} ({better} is better)</text>'
    for row, peer in enumerate(sorted(values, key=values.__getitem__, reverse=not lower)):
        y, length = 30 + row * _ROW, round(_BAR * values[peer] / max(values.values()), 1)
        colour = "#0b6bcb" if peer == "pilotage" else "#a9b1ba"
        yield f'<text x="{_LABELS - 6}" y="{y + 12}" text-anchor="end">{peer}</text>'
        yield f'<rect x="{_LABELS}" y="{y}" width="{length}" height="15" fill="{colour}"/>'
        yield f'<text x="{_LABELS + length + 5:g}" y="{y + 12}">{number(values[peer])}</text>'


def draw(records: list[Record]) -> str:
    """Empty if there is nothing to compare."""
    of = Medians(records)
    titles = [title for title, column in COLUMNS.items() if len(of.column(*column)) > 1]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * _WIDTH}" '
        f'height="{(len(titles) + 1) // 2 * _HEIGHT}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for index, title in enumerate(titles):
        work, name = COLUMNS[title]
        lines.append(f'<g transform="translate({index % 2 * _WIDTH} {index // 2 * _HEIGHT})">')
        lines += [*_panel(title, of.column(work, name), work in _LOWER_IS_BETTER), "</g>"]
    return "\n".join([*lines, "</svg>\n"]) if titles else ""
