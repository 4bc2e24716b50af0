"""What `run --dry-run` shows."""

import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pilotage import providers
from pilotage.inspection.reasons import count, size, span
from pilotage.pipeline.model import Step
from pilotage.pipeline.plan import Planner
from pilotage.providers.base import Request
from pilotage.rundir.layout import Layout
from pilotage.site import Site

_ITEMS_SHOWN = 10
_UNITS: dict[str, Callable[[Any], str]] = {"memory": size, "time": span}


def describe(planner: Planner, sites: list[Site], run: str) -> Iterator[str]:
    yield f"Jobs would run in {planner.directory}, and be recorded in {run}."
    for step in planner.pipeline.steps.values():
        yield ""
        yield from _step(planner, step)
    allocations = Path(Layout(run).allocations)
    for site in sites:
        yield f'\nThe site "{site.name}" would be asked for up to {site.allocation.max} of these:\n'
        yield providers.load(site, allocations).render(Request("pilotage-RUN-1", allocations / "1"))


def _step(planner: Planner, step: Step) -> Iterator[str]:
    items = planner.known.get(step.name)
    facts = ["its jobs are not known yet"]
    if items:
        facts = [count(len(items), "job")]
    if step.after:
        facts.append(f"after {', '.join(step.after)}")
    if step.follows:
        facts.append(f"following {step.follows} item by item")
    facts += [f"{key} = {_UNITS.get(key, str)(value)}" for key, value in step.options.items()]
    yield f"{step.name}: {'; '.join(facts)}"
    if step.run:
        yield textwrap.indent(step.run.strip(), "  | ")
    for item in (items or [])[:_ITEMS_SHOWN] if step.foreach else ():
        values = " ".join(f"{name}={value!r}" for name, value in sorted(item.variables.items()))
        yield f"  - {item.command or values}"
    if items and len(items) > _ITEMS_SHOWN:
        yield f"  … and {len(items) - _ITEMS_SHOWN:,} more"
