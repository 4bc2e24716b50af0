"""What `run` or `resubmit` asks a dispatcher to see through. The ledger keeps it."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from pilotage.patterns.variables import describes_host, mentioned
from pilotage.pipeline import source
from pilotage.pipeline.model import Pipeline
from pilotage.traces.states import digest
from pilotage.wire.messages import Plan

FACT = "plan"


class Request(NamedTuple):
    """Jobs are chosen as `STEP` or `STEP:NAME`, and those of a script by their ids."""

    retry: bool = False  # Whether jobs that had failed get a new attempt.
    targets: tuple[str, ...] = ()  # Only these jobs, and what they need.
    again: tuple[str, ...] = ()
    accept: tuple[str, ...] = ()

    def message(
        self, pipeline: Pipeline | None, values: Mapping[str, str], *, detach: bool, age: float
    ) -> Plan:
        """With no pipeline, the jobs that a script recorded are finished."""
        fact = source.as_fact(pipeline, values) if pipeline else ""
        used = recipe_variables(pipeline) if pipeline else {}
        signature = digest(fact, sorted(used.items()), self.targets, self.again, self.accept)
        facts = {"variables": used, "environment": dict(os.environ)}
        request = json.dumps({**self._asdict(), **facts, "vars": pipeline.vars if pipeline else {}})
        final = pipeline.final if pipeline else ""
        return Plan(fact, request, signature, final, self.retry, detach, age)


def recipe_variables(pipeline: Pipeline) -> dict[str, str | None]:
    """The environment's variables that the file mentions. None stands for one that is not set."""
    return {n: os.environ.get(n) for n in mentioned(pipeline.text) if not describes_host(n)}


def recall(facts: Mapping[str, str]) -> tuple[Request, dict[str, str | None]]:
    """The last request, less what is meant for one time only, and the variables that it had."""
    if FACT not in facts:
        return Request(), {}
    recorded = json.loads(json.loads(facts[FACT])["request"])
    return Request(targets=tuple(recorded["targets"])), recorded["variables"]
