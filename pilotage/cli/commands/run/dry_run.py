"""What `run --dry-run` shows."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pilotage import providers
from pilotage.cli.commands.run.checks import foresee
from pilotage.inspection.wording import count, size, span
from pilotage.pipeline.graph import Stage
from pilotage.planner import forecast
from pilotage.planner.forecast import Decision
from pilotage.planner.past import some
from pilotage.planner.plan import Plan
from pilotage.providers.base import Request
from pilotage.rundir.layout import Layout
from pilotage.site import Site

_JOBS_SHOWN = 10
_UNITS: dict[str, Callable[[Any], str]] = {"memory": size, "time": span}


def describe(plan: Plan, run: str) -> Iterator[str]:
    running = foresee(plan)
    yield f"Jobs would run in {plan.pipeline.directory}, and be recorded in {run}."
    for stage in plan.workflow.stages.values():
        yield ""
        yield from _step(plan, stage, running.get(stage, []))
    notes = [*plan.workflow.expander.notes, *plan.past.notes, *plan.workflow.mistakes]
    if plan.past.gone:
        notes.append(f"No job writes {some(plan.past.gone)} any more. That would be set aside.")
    if any(each.node.state == forecast.MAY_RUN for some_ in running.values() for each in some_):
        notes.append("A job that only follows others is spared if they give the same files again.")
    for note in dict.fromkeys(notes):
        yield f"\n{note}"


def _step(plan: Plan, stage: Stage, running: list[Decision]) -> Iterator[str]:
    step, total = stage.step, plan.wanted.get(stage.name, 0)
    if stage.ready:
        common = Counter(each.reason for each in running).most_common(1)
        reason = f"; {common[0][0]}" if common and common[0][0] else ""
        yield f"{step.name}: {len(running):,} of {total:,} would run{reason}"
    else:
        earlier = [each.name for each in plan.workflow.stages.values() if stage.comes_after(each)]
        awaited = [each.name for each in (*stage.awaits, *stage.doubts)] or earlier[-1:]
        why = "it has a mistake" if stage.broken else f"{', '.join(awaited)} has to run first"
        yield f"{step.name}: its jobs are not known yet; {why}"
    facts = [count(len(stage.nodes), "job")] if stage.nodes is not None else []
    if step.after:
        facts.append(f"after {', '.join(step.after)}")
    if step.follows:
        facts.append(f"following {step.follows} {'in groups' if step.by else 'item by item'}")
    if reads := sorted(each.name for each in stage.parents if each.name not in step.dependencies):
        facts.append(f"reading the files of {', '.join(reads)}")
    for key, value in step.options.items():
        facts.append(f"{key} = {_UNITS.get(key.removeprefix('most_'), str)(value)}")
    if facts:
        yield f"  {'; '.join(facts)}"
    if step.run:
        yield textwrap.indent(step.run.strip(), "  | ")
    for node, reason, _ in running[:_JOBS_SHOWN] if step.foreach else ():
        yield f"  - {node.item.name}: {reason}"
    if step.foreach and len(running) > _JOBS_SHOWN:
        yield f"  … and {len(running) - _JOBS_SHOWN:,} more"


def requests(sites: list[Site], run: str, *, scripts: bool) -> Iterator[str]:
    allocations = Path(Layout(run).allocations)
    for site in sites:
        most = count(site.allocation.max, "allocation")
        asked = f'\nThe site "{site.name}" would be asked for up to {most}'
        if not scripts:
            yield f"{asked}. --show-script shows how."
            continue
        yield f"{asked} like this:\n"
        yield providers.load(site, allocations).render(Request("pilotage-RUN-1", allocations / "1"))
