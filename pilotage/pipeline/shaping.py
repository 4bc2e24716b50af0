"""Filters, groups, multiplies and names a step's items: `where`, `by`, `cross` and `name`."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pilotage.base.errors import DataError
from pilotage.patterns.syntax import natural
from pilotage.pipeline import items, variables
from pilotage.pipeline.model import Item, Pipeline, Step, mistake
from pilotage.text.files import MAX_ITEMS
from pilotage.text.spelling import suggestion

_OR_OPTIONAL = "Correct it, or set optional = true if the step may have nothing to do."


class Shaped(NamedTuple):
    item: Item
    members: tuple[int, ...]  # The places, among the step's source items, of those it comes from.


def is_shaped(step: Step) -> bool:
    return bool(step.where or step.by is not None or step.cross or step.naming)


def shape(
    pipeline: Pipeline, step: Step, source: Sequence[Item], crossed: Mapping[str, list[str]]
) -> list[Shaped]:
    """`crossed` has the values of each variable of `cross`."""
    # Groups differ in the variables on which their members agree, so every item is checked.
    for item in source:
        _check_names(pipeline, step, item, "where", step.where)
        _check_names(pipeline, step, item, "by", step.by or ())
    wanted = _wanted(pipeline, step)
    rows = [
        Shaped(item, (at,))
        for at, item in enumerate(source)
        if all(item.variables.get(name) in values for name, values in wanted.items())
    ]
    if source and not rows and not step.optional:
        seen = {n: sorted({item.variables.get(n, "") for item in source})[:10] for n in wanted}
        found = "; ".join(f"{name} is {', '.join(values)}" for name, values in seen.items())
        raise _mistake(pipeline, step, f"`where` leaves no item: {found}. {_OR_OPTIONAL}")
    if step.by is not None:
        rows = _group(rows, step.by)
    if step.cross:
        rows = _cross(pipeline, step, rows, crossed)
    return _name(pipeline, step, rows) if step.naming else rows


def doubts(pipeline: Pipeline, step: Step, source: Sequence[Item]) -> Iterator[str]:
    """Values that look like slips, and that would put items in the wrong place without a word."""
    place = f"{pipeline.path}: steps.{step.name}.foreach"
    wanted = _wanted(pipeline, step)
    for name in dict.fromkeys([*wanted, *(step.by or ())]) if source else ():
        seen = {item.variables.get(name, "") for item in source}
        alike: dict[str, list[str]] = {}
        for value in sorted(seen | wanted.get(name, set())):
            alike.setdefault(value.strip().casefold(), []).append(value)
        if pair := next((each for each in alike.values() if len(each) > 1), None):
            yield (
                f'{place}: {name} is spelled both "{pair[0]}" and "{pair[1]}", which count as '
                "different. If they mean the same, spell them alike."
            )
        elif unused := sorted(wanted.get(name, set()) - seen) if not step.optional else []:
            yield f'{place}: where: no item has {name} = "{unused[0]}". Check its spelling.'
        if "" in seen and name not in wanted:
            yield (
                f"{place}: by: some items have an empty {name}, and are grouped together. "
                "Fill it in on every row."
            )


def _wanted(pipeline: Pipeline, step: Step) -> dict[str, set[str]]:
    return {n: {variables.fill(v, pipeline.vars) for v in vs} for n, vs in step.where.items()}


def _mistake(pipeline: Pipeline, step: Step, problem: str) -> DataError:
    return mistake(pipeline.path, step.name, "foreach", problem)


def _check_names(
    pipeline: Pipeline,
    step: Step,
    item: Item,
    key: str,
    names: Sequence[str] | Mapping[str, object],
) -> None:
    for name in names:
        if name not in item.variables:
            if name in step.cross and key != "name":
                advice = f"`cross` adds it only afterwards. Use `{key}` in a step that follows."
            else:
                advice = suggestion(name, list(item.variables)) if item.variables else "Remove it."
            source = step if key == "name" else pipeline.steps.get(step.follows or "")
            if source and pipeline.is_grouped(source):
                advice += (
                    " A group keeps only the variables on which its members agree, so look at "
                    f'those of "{item.name}".'
                )
            raise _mistake(pipeline, step, f'{key}: the items have no "{name}". {advice}')


def _group(rows: list[Shaped], by: tuple[str, ...]) -> list[Shaped]:
    groups: dict[tuple[str, ...], list[Shaped]] = {}
    for row in rows:
        groups.setdefault(tuple(row.item.variables.get(name, "") for name in by), []).append(row)
    # The order of a sheet's rows must not show in a job's inputs.
    ordered = sorted(groups, key=lambda values: natural("\0".join(values)))
    names = items.unique(".".join(values) for values in ordered)
    identities = items.unique("\x1f".join(values) for values in ordered)
    grouped = []
    for index, values in enumerate(ordered):
        members = sorted(
            groups[values], key=lambda row: (natural(row.item.name), row.item.identity)
        )
        first, *others = (row.item.variables for row in members)
        agreed = {
            name: value
            for name, value in first.items()
            if name != "index" and all(other.get(name) == value for other in others)
        }
        own = items.variables_of(names[index], index + 1) | agreed
        own.update(zip(by, values, strict=True))
        item = Item(identities[index], names[index], own)
        grouped.append(Shaped(item, tuple(row.members[0] for row in members)))
    return grouped


def _cross(
    pipeline: Pipeline, step: Step, rows: list[Shaped], crossed: Mapping[str, list[str]]
) -> list[Shaped]:
    for name, values in crossed.items():
        # A group may have the variable by chance, when it has one member. `cross` then replaces it.
        taken = rows[0].item.variables if rows and not pipeline.is_grouped(step) else step.by or ()
        if name in taken:
            raise _mistake(pipeline, step, f"cross: the items have ${name} already. Rename it.")
        if repeated := [value for value, count in Counter(values).items() if count > 1]:
            raise _mistake(pipeline, step, f'cross: {name} has "{repeated[0]}" twice. Remove one.')
    if len(rows) * math.prod(map(len, crossed.values())) > MAX_ITEMS:
        problem = f"cross makes more than {MAX_ITEMS:,} items. Give each job several."
        raise _mistake(pipeline, step, problem)
    pairs = list(itertools.product(rows, itertools.product(*crossed.values())))
    names = items.unique(".".join([s.item.name] * bool(s.item.name) + list(r)) for s, r in pairs)
    product: list[Shaped] = []
    for ((item, members), row), name in zip(pairs, names, strict=True):
        chosen = dict(zip(crossed, row, strict=True))
        identity = "\x1f".join([item.identity, *(f"{n}={chosen[n]}" for n in sorted(chosen))])
        own = {**(item.variables or items.variables_of(name, 0)), **chosen}
        if "index" not in chosen:
            own["index"] = str(len(product) + 1)
        product.append(Shaped(Item(identity, name, own), members))
    return product


def _name(pipeline: Pipeline, step: Step, rows: list[Shaped]) -> list[Shaped]:
    template = string.Template(step.naming)
    for name in variables.referred_to(step.naming):
        if name not in pipeline.vars:
            for row in rows:
                _check_names(pipeline, step, row.item, "name", [name])
    names = [template.safe_substitute(pipeline.vars | row.item.variables) for row in rows]
    if "" in names:
        problem = f'name: it is empty for "{rows[names.index("")].item.name}". Add a variable.'
        raise _mistake(pipeline, step, problem)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        problem = (
            f'name: several items would be called "{repeated[0]}". Add a variable that differs.'
        )
        raise _mistake(pipeline, step, problem)
    return [
        Shaped(Item(item.identity, name, item.variables), members)
        for (item, members), name in zip(rows, items.unique(names), strict=True)
    ]
