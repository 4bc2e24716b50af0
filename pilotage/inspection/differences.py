"""Says which part of a call's key differs from that of the most similar earlier call."""

import functools
import io
import itertools
import pickle
from base64 import b64decode
from typing import Any, NamedTuple

from pilotage.ledger import named
from pilotage.ledger.pages import Query, every
from pilotage.ledger.queries.calls import Call
from pilotage.wire import keys
from pilotage.wire.messages import Spec

_COMPARED = 50_000
_SHOWN = 5
_WIDTH = 40
_UNLIKE = "its arguments or its function"  # The two calls are not recorded in the same way.
_OTHER_PARTS = {
    "needs": "the jobs whose results it takes",
    "after": "the jobs that it waits for",
    "inputs": "the names of its `inputs`",
}


class _Parts(NamedTuple):
    function: dict[str, str]
    arguments: dict[str, str]
    plain: bool  # Whether `arguments` holds the values' reprs, and not their digests.
    others: dict[str, Any]


def from_nearest(query: Query, job: int, step: str) -> list[str]:
    """Compares with the calls of earlier starts of the script. No lines if there are none."""
    spec_of = functools.cache(lambda id: named.load(Spec, query("spec", id=id)))
    calls = itertools.islice(every(query, "calls", step=step, after=job + 1), _COMPARED)
    call: Call = next(calls)
    spec = spec_of(call["spec"])
    if keys.named(call["extra"].get("name", "")).hex() == call["key"]:
        return []
    ours = _parts(call, spec)
    found = [
        (_differences(ours, _parts(other, spec_of(other["spec"]))), other["id"])
        for other in calls
        if spec_of(other["spec"]).context != spec.context
    ]
    if not found:
        return []
    differences, nearest = min(found, key=lambda each: (_UNLIKE in each[0], len(each[0])))
    if not differences:
        return [
            f"Job {nearest} is an earlier call with the same arguments. Its key differs in the "
            "state of its `inputs`, in how many equal calls came before it, or in a part "
            "that was not recorded."
        ]
    more = [f"{len(differences) - _SHOWN:,} more parts"] if differences[_SHOWN:] else []
    listed = "; ".join([*differences[:_SHOWN], *more])
    return [f"The nearest earlier call is job {nearest}. This one differs in: {listed}."]


def _differences(ours: _Parts, theirs: _Parts) -> list[str]:
    # Older runs, and calls that carry their function, record no parts of it.
    found = _unequal(ours.function, theirs.function) if ours.function and theirs.function else []
    if ours.plain != theirs.plain:
        found.append(_UNLIKE)
    else:
        for label in _unequal(ours.arguments, theirs.arguments):
            now, then = (each.arguments.get(label, "not given") for each in (ours, theirs))
            found.append(f"{label} ({_cut(now)}, was {_cut(then)})" if ours.plain else label)
    return found + _unequal(ours.others, theirs.others)


def _unequal(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [label for label in one | other if one.get(label) != other.get(label)]


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}…"


def _parts(call: Call, spec: Spec) -> _Parts:
    extra: Any = call["extra"]
    others = {label: extra.get(name) for name, label in _OTHER_PARTS.items()}
    if "parts" in extra:
        return _Parts(spec.parts, extra["parts"], False, others)
    try:
        args, kwargs = _DataUnpickler(io.BytesIO(b64decode(call["payload"]))).load()
    except (pickle.UnpicklingError, ValueError, EOFError):
        return _Parts(spec.parts, {}, False, others)
    given = (*enumerate(args, 1), *kwargs.items())
    return _Parts(spec.parts, {f"argument {n}": repr(value) for n, value in given}, True, others)


class _DataUnpickler(pickle.Unpickler):
    """Loads only numbers, text and containers, so that `why` runs none of a job's code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != ("builtins", "complex"):
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return complex
