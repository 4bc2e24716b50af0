"""What the ledger keeps of a request from `run` or `resubmit`, for any planner to take up."""

import json
import time

from pilotage.ledger.store import Ledger
from pilotage.wire.messages import Plan


def plan_facts(ledger: Ledger, plan: Plan, epoch: int) -> dict[str, str]:
    began = time.time() - plan.age
    record = {
        "signature": plan.signature,
        "request": plan.request,
        "final": plan.final,
        "has_pipeline": bool(plan.pipeline),
        "detached": plan.detach,
        "began": began,
        "retry": began if plan.retry else 0.0,  # Jobs that failed before then get a new attempt.
        "since": ledger.last_outcome(),  # Later attempts count as this run's.
        "epoch": epoch,
    }
    earlier = json.loads(ledger.fact("plan") or "{}")
    if earlier.get("signature") == plan.signature and not ledger.fact("ending"):
        # It joins work that is under way, which must not be forced or retried twice.
        record["began"] = earlier["began"]
        if earlier.get("epoch") == epoch:  # What ran before a crash counts as reused.
            record["since"] = earlier["since"]
        record["retry"] = began if plan.retry else earlier["retry"]
    return {"plan": json.dumps(record)} | ({"pipeline": plan.pipeline} if plan.pipeline else {})
