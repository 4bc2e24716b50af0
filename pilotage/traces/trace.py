"""A trace: what one successful attempt of a job was given, and what it left. No I/O.

Other jobs know a finished job by two versions. Its *content* covers its result and the files that
it wrote, and counts for the jobs that take those. Its *work* also covers its recipe and all that it
read, and counts for jobs that only come `after` it, since they may read files that nobody declared.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple, TypedDict, Union

from pilotage.traces.states import Listing, State, Summary, digest, identity, text_digest

Inputs = dict[str, Union[Listing, Summary]]

# A command's result, a pickled None, a path, or a text that looks like a file's name.
_SAYS_LITTLE = re.compile(
    rb"\A\Z|CompletedProcess|\A.{0,12}N\.\Z|pathlib"
    rb"|\x8c.[ -~]{0,200}(/[ -~]{0,99}|\.[A-Za-z]\w{0,4})\x94",
    re.DOTALL,
)


class Versions(NamedTuple):
    content: str
    work: str


class Basis(NamedTuple):
    """The versions of a job's dependencies, as two digests. Each is empty if there are none."""

    always: str = ""  # Of `needs`, `uses` and `after`.
    sources: str = ""  # Of `reads`. It counts only when their files are gone on purpose.


class Trace(TypedDict):
    stamp: str
    basis: list[str]
    inputs: Inputs  # By pattern.
    declared: list[str]  # The patterns of its outputs.
    outputs: Listing
    unsure: list[str]  # The outputs that other jobs may have written. They only have to exist.
    edited: list[str]  # The outputs that are also inputs, which it changed in place.
    result: str  # A digest of its result, or of its attempt if its effects are not declared.
    contents: str  # As in `Observed`. It tells whether remade outputs are the same as before.
    versions: list[str]


def combine(contents: Iterable[str], works: Iterable[str]) -> str:
    """`Basis.always`, from the contents that a job takes, in order, and the work before it."""
    parts = [*contents, *sorted(works)]
    return digest(*parts) if parts else ""


def result_of(job: int, attempt: int, result: bytes, *, declares: bool) -> str:
    """`Trace.result`. An equal result proves nothing if it only points to undeclared files."""
    if not declares and attempt > 1 and _SAYS_LITTLE.search(result):
        return digest(job, attempt)
    return hashlib.blake2b(result, digest_size=8).hexdigest()


def without_files(job: int, attempt: int, result: bytes) -> Versions:
    """The versions of a job that has no trace."""
    return Versions(
        digest(result_of(job, attempt, result, declares=False), []), digest(job, attempt)
    )


def of_group(members: list[Versions]) -> Versions:
    return Versions(*(digest(*sorted(each[side] for each in members)) for side in (0, 1)))


def _identities(recorded: Union[Listing, Summary]) -> object:
    if isinstance(recorded, list):
        return recorded[3] or recorded[2]
    return sorted((path, identity(state)) for path, state in recorded.items())


def versions_of(trace: Trace) -> Versions:
    content = digest(trace["result"], _identities(trace["outputs"]))
    read = sorted(map(str, map(_identities, trace["inputs"].values())))
    return Versions(content, digest(content, trace["stamp"], trace["basis"][0], *read))


def seal_row(path: str, state: State) -> str:
    return f"{path} {state[0]} {state[1]} {state[2]}"


def seal(stamp: str, basis: str, rows: Iterable[str]) -> str:
    """Equal for a job and its trace only if no file was even touched. Inputs come first."""
    return text_digest("\0".join([stamp, basis, *rows]))


def summary(trace: Trace) -> str:
    """The seal and the two versions, in a row."""
    listings = [*trace["inputs"].values(), trace["outputs"]]
    rows = (seal_row(*row) for each in listings if isinstance(each, dict) for row in each.items())
    return seal(trace["stamp"], trace["basis"][0], rows) + "".join(trace["versions"])


def versions_in(text: str) -> Versions:
    return Versions(text[16:32], text[32:48])
