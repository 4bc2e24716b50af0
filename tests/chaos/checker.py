"""Judges a run by the jobs' own records and the script's answers, never by Pilotage's ledger."""

import json
from collections import defaultdict
from typing import NamedTuple


class Findings(NamedTuple):
    """The evidence for each broken promise."""

    overlapping_attempts: list
    false_failures: list
    lost_results: list
    leaked_allocations: list

    def figures(self):
        return {name.replace("_", " "): len(found) for name, found in self._asdict().items()}


def read_answers(path):
    # A kill can cut a write short. The next script writes that answer again.
    lines = (line[line.rfind('{"name"') :] for line in path.read_text().splitlines())
    return [json.loads(line) for line in lines if line.endswith("}")]


def check(names, executions, answers, allocations):
    """`allocations` are those that the scheduler still runs or queues once all has exited."""
    ran, given, failures = defaultdict(list), defaultdict(list), {}
    for execution in executions.all():
        ran[execution.name].append(execution)
    for answer in answers:
        if "error" in answer:  # No job of the storm fails by its own doing.
            failures[answer["name"]] = answer["error"]
        else:
            given[answer["name"]].append(answer)
    unfailed = (name for name in map(str, names) if name not in failures)
    losses = [(name, why) for name in unfailed if (why := _loss(name, ran[name], given[name]))]
    return Findings(executions.overlaps(), list(failures.items()), losses, list(allocations))


def _loss(name, executions, answers):
    if not answers:
        return "the script got no result"
    values = {answer["value"] for answer in answers}
    first = min(answer["at"] for answer in answers)
    if len(values) > 1:
        return f"the script got different results: {sorted(values)}"
    if not (value := values.pop()).startswith(f"{name}/"):
        return f"the script got another job's result: {value}"
    if not any(each.ended and each.last <= first for each in executions):
        return "it had a result before any attempt had run to its end"
    if any(each.start > first for each in executions):
        return "it ran again after the script had its result"
    return None
