"""The items that values, paths, rows and lines stand for. An item is known by its values alone."""

import os
from collections import Counter
from collections.abc import Iterable

from pilotage.pipeline.model import Item
from pilotage.text.sheet import Table


def unique(names: Iterable[str]) -> list[str]:
    """A repeated name gets its occurrence number."""
    names = list(names)
    if "".join(names).isascii() and len(set(names)) == len(names):
        return names
    seen: Counter[str] = Counter()
    result: dict[str, None] = {}
    for name in names:
        if not name.isascii():  # The ledger stores text, and a file's name may be in no encoding.
            name = name.encode(errors="backslashreplace").decode()
        numbered = name
        while numbered in result:
            seen[name] += 1
            numbered = f"{name} #{seen[name] + 1}"
        result[numbered] = None
    return list(result)


def variables_of(value: str, index: int) -> dict[str, str]:
    name = value.rstrip("/").rpartition("/")[2]
    stem = os.path.splitext(name)[0] if name[:1] == "." else name.rpartition(".")[0] or name
    return {"item": value, "name": name, "stem": stem, "index": str(index)}


def of_values(values: list[str]) -> list[Item]:
    return [
        Item(name, name, variables_of(value, index))
        for index, (value, name) in enumerate(zip(values, unique(values), strict=True), 1)
    ]


def of_commands(lines: tuple[str, ...]) -> list[Item]:
    """A line is known by its text, so that adding or moving lines reruns no other."""
    return [Item(name, name, {}, line) for name, line in zip(unique(lines), lines, strict=True)]


def of_table(table: Table) -> list[Item]:
    """`$item` is the first column. A column may replace it, or `$name`, `$stem` or `$index`."""
    by_name = dict(sorted((name.lower(), at) for name, at in table.variables.items()))
    columns = list(by_name.values()) or [table.first]
    identities = unique("\x1f".join(row[at] for at in columns) for row in table.rows)
    items = []
    for index, (row, identity, name) in enumerate(
        zip(table.rows, identities, _row_names(table), strict=True), 1
    ):
        cells = {variable: row[at] for variable, at in table.variables.items()}
        first = row[table.first]
        items.append(Item(identity, name, variables_of(first, index) | cells, first_cell=first))
    return items


def _row_names(table: Table) -> list[str]:
    """A row's first cell. Where that repeats, the cells that tell those rows apart follow it."""
    names = [row[table.first] for row in table.rows]
    for column in sorted(set(table.variables.values()) - {table.first}):
        repeated = {name for name, count in Counter(names).items() if count > 1}
        cells = {
            (n, row[column]) for n, row in zip(names, table.rows, strict=True) if n in repeated
        }
        differing = {
            name for name, count in Counter(name for name, _ in cells).items() if count > 1
        }
        for at, row in enumerate(table.rows if differing else ()):
            if names[at] in differing:
                names[at] += "." + row[column]
    return unique(names)
