"""How the latest `run` or `resubmit` ended."""

import json

from pilotage.base.errors import DataError, SiteError, Tempfail
from pilotage.inspection import pipeline_steps
from pilotage.ledger.pages import Query
from pilotage.wire.messages import PlanEnded


def of_plan(query: Query) -> PlanEnded | None:
    """None while it works, if it was killed, and for a run that only scripts have used."""
    text = query("facts", names=["ending"]).get("ending")
    return PlanEnded(**json.loads(text)) if text else None


def is_planning(query: Query) -> bool:
    """Whether it has begun and not ended, so that more jobs may come."""
    return bool(query("facts", names=["ending"]).get("ending") == "")


def mistakes(query: Query) -> list[str]:
    """What is wrong with the pipeline, such as a glob that matches nothing."""
    found = [step.mistake for step in pipeline_steps.steps(query).values() if step.mistake]
    ended = of_plan(query)
    return found or ([ended.text] if ended and ended.exit_code == DataError.exit_code else [])


def exit_code(query: Query) -> int:
    """What `run` exits with. A script's run has no code of its own, so its jobs decide."""
    ended = of_plan(query)
    if ended and (ended.exit_code or pipeline_steps.steps(query)):
        return ended.exit_code
    jobs = query("status")["jobs"]
    if jobs["waiting"] or jobs["running"] or is_planning(query):
        latest = query("notices", backwards=True, limit=1)["items"]
        wrong_site = latest and latest[0]["kind"] in ("site-error", "stranded")
        return SiteError.exit_code if wrong_site else Tempfail.exit_code
    return int(
        bool(jobs["failed"] or jobs["cancelled"] or (not ended and pipeline_steps.unstarted(query)))
    )
