"""What to type next, for a run that has stopped short."""

import json

from pilotage import site
from pilotage.inspection import ending, pipeline_steps
from pilotage.inspection.provenance import is_secret
from pilotage.inspection.wording import command
from pilotage.ledger.pages import Query
from pilotage.pipeline import source
from pilotage.pipeline.model import Pipeline


def next_step(query: Query, root: str, *, dispatched: bool) -> list[str]:
    """A line with the command that carries the run on, or none if nothing is left to do."""
    jobs, ended = query("status")["jobs"], ending.of_plan(query)
    if dispatched and ending.is_planning(query):
        return []
    if ending.mistakes(query):
        return [f"Once that is fixed: {_run_command(query, root)}"]
    if jobs["failed"]:
        return [f"To run the failed jobs again: {rerun_command(query, root, failed=True)}"]
    if ended:
        unfinished = ended.exit_code or (jobs["waiting"] and not pipeline_steps.steps(query))
    else:
        left = jobs["waiting"] or jobs["running"] or ending.is_planning(query)
        unfinished = not dispatched and (left or pipeline_steps.unstarted(query))
    if not unfinished:
        return []
    return [f"To carry on: {rerun_command(query, root, failed=bool(jobs['cancelled']))}"]


def rerun_command(query: Query, root: str, *, failed: bool) -> str:
    """`resubmit` would use the recorded pipeline, so after an edit it is `run`."""
    recorded = json.loads(query("facts", names=[source.FACT]).get(source.FACT, "{}"))
    if recorded and source.was_edited(Pipeline(recorded["path"], recorded["text"], {})):
        return _run_command(query, root)
    return command("resubmit", root, *["--failed"] * failed)


def _run_command(query: Query, root: str) -> str:
    facts = query("facts", names=[source.FACT])
    words = [f"--site={site.decode(row['site']).source}" for row in query("sites") if row["active"]]
    for name, value in source.remembered_values(facts).items():
        words.append(f"--set={name}={'...' if is_secret(name) else value}")
    return command("run", source.remembered_path(facts) or "FILE", "--run", root, *words)
