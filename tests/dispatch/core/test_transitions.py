from pathlib import Path

import pytest

from pilotage.dispatch.core import Core, transitions
from pilotage.dispatch.core.graph import jobs
from pilotage.dispatch.core.pools import allocations, sites
from pilotage.wire.messages import Spec
from tests.simulation.world import make_site

MANUAL = Path(__file__).parents[3] / "docs" / "architecture.md"


def changes_in_manual(heading):
    section = MANUAL.read_text().partition(f"{heading}\n")[2].partition("\n#")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")][2:]
    return {
        (before.strip(), after.strip())
        for befores, _, afters in rows
        for before in befores.split(",")
        for after in afters.split(",")
    }


@pytest.mark.parametrize(
    ("heading", "table"),
    [("A job's states", transitions.JOB), ("An allocation's states", transitions.ALLOCATION)],
)
def test_the_manual_lists_exactly_the_changes_that_the_core_allows(heading, table):
    allowed = {(before, after) for before, afters in table.items() for after in afters}

    assert changes_in_manual(heading) == {("", next(iter(table))), *allowed}


def test_a_job_cannot_run_without_a_lease():
    state = Core("run", 1, 0.0).state
    job = jobs.create(state, Spec("spec", "context", "step"))

    with pytest.raises(AssertionError, match="from waiting to running"):
        transitions.move_job(state, job, "running")

    assert state.changes.jobs[job.id].state == "waiting"


def test_an_allocation_that_ended_cannot_run_again():
    state = Core("run", 1, 0.0).state
    allocation = allocations.add(state, sites.add(state, "cpu", make_site()), 1, "first")
    transitions.move_allocation(state, allocation, "ended")

    with pytest.raises(AssertionError, match="from ended to running"):
        transitions.move_allocation(state, allocation, "running")
