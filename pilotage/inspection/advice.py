"""What to type next, for a run that has stopped short."""

from pilotage import site
from pilotage.inspection import pipeline_steps
from pilotage.inspection.wording import command
from pilotage.ledger.pages import Query
from pilotage.pipeline import source


def next_step(query: Query, root: str, *, dispatched: bool) -> list[str]:
    """A line with the command that carries the run on, or none if nothing is left to do."""
    jobs = query("status")["jobs"]
    if jobs["failed"]:
        return [f"To run the failed jobs again: {rerun_command(query, root, failed=True)}"]
    unstarted = pipeline_steps.unstarted(query)
    if dispatched or not (jobs["waiting"] or jobs["running"] or unstarted):
        return []
    failed = bool(unstarted and jobs["cancelled"])
    return [f"To carry on: {rerun_command(query, root, failed=failed)}"]


def rerun_command(query: Query, root: str, *, failed: bool) -> str:
    """`resubmit` would use the recorded pipeline, so after an edit it is `run`."""
    pipeline = source.remembered(query("facts"))
    if pipeline and source.was_edited(pipeline):
        sites = [site.decode(row["site"]).source for row in query("sites") if row["active"]]
        return command("run", pipeline.path, "--run", root, *(f"--site={each}" for each in sites))
    return command("resubmit", root, *["--failed"] * failed)
