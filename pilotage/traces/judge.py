"""Decides whether a trace still holds, and if not, why the job has to run again."""

from collections.abc import Collection
from typing import NamedTuple, Optional, Union

from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.traces import trace as traces
from pilotage.traces.recipes import recipe_change
from pilotage.traces.states import FOLDER, Listing, State, Summary, Survey, is_link, without
from pilotage.traces.trace import Basis, Inputs, Trace
from pilotage.wire.messages import Extra

EARLIER_JOB_CHANGED = "a job that it depends on changed"
BARRIER_CHANGED = "a job that it comes `after` changed"


class Question(NamedTuple):
    extra: Extra  # The job as it is defined now.
    basis: Basis
    trace: Trace
    ignored: Optional[Claims[None]] = None
    taken: Collection[str] = ()  # Its outputs that another job has written since.
    consumed: Collection[str] = ()  # The files of its dependencies that may be gone on purpose.


class Judgement(NamedTuple):
    reason: str  # Empty if the trace holds.
    trace: Optional[Trace] = None  # As it is now, if it holds.
    edited: tuple[str, ...] = ()  # Outputs that a person has changed, which are kept.


class _Changed(Exception):
    """Holds the reason to run the job again."""


def judge(question: Question, survey: Survey) -> Judgement:
    extra, basis, old = question[:3]
    if extra.get("stamp", "") != old["stamp"]:
        return Judgement(recipe_change(old["stamp"], extra.get("stamp", "")))
    if extra.get("outputs", []) != old["declared"]:
        return Judgement("its declared outputs changed")
    try:
        inputs = _inputs(question, survey)
        outputs, edited = _outputs(question, survey)
    except _Changed as reason:
        return Judgement(str(reason))
    if basis.always != old["basis"][0]:
        others = {*extra.get("needs", ()), *extra.get("uses", ())}
        only_after = "after" in extra and others.issubset(extra["after"])
        return Judgement(BARRIER_CHANGED if only_after else EARLIER_JOB_CHANGED)
    if question.consumed and basis.sources != old["basis"][1]:
        return Judgement("a temporary file that it reads changed")
    new = old.copy()
    new["inputs"], new["outputs"], new["basis"] = inputs, outputs, list(basis)
    if edited:
        new["versions"], new["contents"] = list(traces.versions_of(new)), ""
    return Judgement("", new, tuple(edited))


def read_patterns(extra: Extra) -> list[str]:
    return [*extra.get("inputs", ()), *extra.get("scripts", ())]


def is_read(extra: Extra, path: str) -> bool:
    names = path.split("/")
    return any(
        pattern == "." or syntax.covers(pattern.rstrip("/").split("/"), names)
        for pattern in (*extra.get("inputs", ()), *extra.get("inherits", ()))
    )


def _inputs(question: Question, survey: Survey) -> Inputs:
    old, patterns = question.trace["inputs"], read_patterns(question.extra)
    if set(patterns) != old.keys():
        if added := [pattern for pattern in patterns if pattern not in old]:
            raise _Changed(f"{syntax.literal(added[0]) or added[0]} is a new input")
        gone = min(old.keys() - patterns)
        raise _Changed(f"{syntax.literal(gone) or gone} is no longer an input")
    inputs: Inputs = {}
    for pattern in patterns:
        now = without(survey.listing(pattern, question.ignored), question.trace["outputs"])
        recorded = old[pattern]
        if isinstance(recorded, list):
            inputs[pattern] = _summary(pattern, recorded, now, question, survey)
        else:
            inputs[pattern] = _listing(pattern, recorded, now, question, survey)
    return inputs


def _listing(
    pattern: str, old: Listing, now: Listing, question: Question, survey: Survey
) -> Listing:
    if new := [path for path in now if path not in old and path not in question.consumed]:
        raise _Changed(f"{min(new)} is new")
    listing = {}
    for path, state in old.items():
        if path in question.consumed:
            listing[path] = state
        elif path in now:
            if (current := survey.current(path, state, now[path])) is None:
                raise _Changed(f"{path} changed")
            listing[path] = current
        elif path == syntax.literal(pattern) or not (
            question.ignored and question.ignored.covers(path)
        ):
            raise _Changed(f"{path} is gone")
    return listing


def _summary(
    pattern: str, old: Summary, now: Listing, question: Question, survey: Survey
) -> Union[Listing, Summary]:
    quick = survey.summary(now, contents=False)
    if quick[1] != old[1]:
        full = survey.summary(now, contents=True) if quick[0] == old[0] else quick
        if full[3] != old[3] if old[3] and full[3] else full[2] != old[2]:
            raise _Changed(f"the files of {syntax.literal(pattern) or pattern} changed")
        old = full
    # Once some of them are gone on purpose, only a whole listing can be compared.
    return survey.record(now, whole=True) if question.consumed else old


def _outputs(question: Question, survey: Survey) -> tuple[Listing, list[str]]:
    extra, trace = question.extra, question.trace
    in_place = set(trace["edited"])
    unsure = set(trace["unsure"]) - in_place
    outputs: Listing = {}
    edited = []
    for path, old in trace["outputs"].items():
        outputs[path] = old
        now = _state_now(path, old, survey)
        if now is None:
            if not extra.get("temporary"):
                raise _Changed(f"its output {path} is missing")
        elif path in unsure or old == FOLDER:
            continue
        elif current := survey.current(path, old, now):
            outputs[path] = current
        elif path in question.taken:
            names = path.split("/")
            if not any(syntax.covers(p.split("/"), names) for p in extra.get("replaced", ())):
                raise _Changed(f"another job overwrote its output {path}")
        elif path in in_place:
            raise _Changed(f"{path} changed")
        else:
            outputs[path] = survey.complete(path, now)
            edited.append(path)
    return outputs, edited


def lacks(files: Listing, survey: Survey) -> bool:
    """Whether one of a job's outputs is no longer as the job left it."""
    return any(
        survey.current(path, old, _state_now(path, old, survey)) is None
        for path, old in files.items()
    )


def _state_now(path: str, old: State, survey: Survey) -> Optional[State]:
    return survey.output_state(path) if is_link(old) else survey.state(path)
