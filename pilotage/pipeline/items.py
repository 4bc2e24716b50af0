"""What a step's `foreach` stands for: its items, and the variables of each."""

import os
import re
from collections import Counter
from collections.abc import Iterable

from pilotage.pipeline import variables
from pilotage.pipeline.model import Item, Pipeline, Step, mistake
from pilotage.text import sheet
from pilotage.text.spelling import suggestion


def _unique(names: Iterable[str]) -> list[str]:
    """A repeated name gets its occurrence number."""
    seen: Counter[str] = Counter()
    result: dict[str, None] = {}
    for name in names:
        # The ledger stores text, and a file's name may be in no known encoding.
        unique = name = name.encode(errors="backslashreplace").decode()
        while unique in result:
            seen[name] += 1
            unique = f"{name} #{seen[name] + 1}"
        result[unique] = None
    return list(result)


def of_values(values: list[str]) -> list[Item]:
    items = []
    for index, (value, unique) in enumerate(zip(values, _unique(values), strict=True), 1):
        name = os.path.basename(value.rstrip("/"))
        seen = {"item": value, "name": name, "stem": os.path.splitext(name)[0], "index": str(index)}
        items.append(Item(unique, seen))
    return items


def of_commands(lines: tuple[str, ...]) -> list[Item]:
    """A line is known by its text, so that adding or moving lines reruns no other."""
    return [Item(name, {}, line) for name, line in zip(_unique(lines), lines, strict=True)]


def of_sheet(pipeline: Pipeline, step: Step, path: str, text: str) -> list[Item]:
    """`$item` is the first column. A column may replace it, or `$name`, `$stem` or `$index`."""
    users = {step.name}
    for other in pipeline.steps.values():
        if other.follows in users:
            users.add(other.name)
    used = " ".join(
        part
        for s in map(pipeline.steps.__getitem__, users)
        for part in (s.run, *s.inputs, *s.outputs)
    )
    table = sheet.parse(path, text, frozenset(re.findall(rf"\$\{{?({variables.NAME})", used)))
    for name in table.withheld:
        if variables.mentions(used, name):
            problem = (
                f'the column "{name}" of {path} must not replace the shell\'s own ${name}. '
                f"Write ${name.lower()} for the column, or rename it."
            )
            raise mistake(pipeline.path, step.name, "foreach", problem)
    items = of_values([row[table.first] for row in table.rows])
    for item, row in zip(items, table.rows, strict=True):
        item.variables.update({name: row[at] for name, at in table.variables.items()})
    return items


def check_variables(pipeline: Pipeline, step: Step, item: Item, sheet_path: str | None) -> None:
    """Refuse a step that uses a variable which its items do not have."""
    missing = [
        (key, name)
        for key, patterns in (("inputs", step.inputs), ("outputs", step.outputs))
        for pattern in patterns
        for name in variables.referred_to(pattern)
        if name not in item.variables and name not in os.environ
    ]
    if sheet_path:
        missing += [("run", name) for name in variables.surely_unset(step.run, item.variables)]
    if not missing:
        return
    key, name = missing[0]
    if sheet_path:
        problem = f'{sheet_path} has no column "{name}". {suggestion(name, list(item.variables))}'
    elif item.variables:
        problem = f"${name} is not set. {suggestion(name, list(item.variables))}"
    else:
        problem = f"${name} is not set. Add a foreach, or write $$ for a dollar sign."
    raise mistake(pipeline.path, step.name, key, problem)
