"""Captures what a call takes from the user's modules and environment, for its job to run with."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from pilotage.base.errors import JobError
from pilotage.client.identity import variables
from pilotage.client.identity.fingerprint import fingerprint
from pilotage.client.identity.imports import imports, is_users
from pilotage.client.identity.keys import keep
from pilotage.client.identity.large import Allowance, LargeValues
from pilotage.client.identity.uses import ABSENT, Uses, Value
from pilotage.client.submit import picklers, versions
from pilotage.client.submit.packages import Package
from pilotage.client.submit.picklers import Roots
from pilotage.client.submit.shared import Shared
from pilotage.pickling.modules import Change
from pilotage.rundir.blobs import BlobStore, is_full
from pilotage.wire.messages import Context

MODULE = "the module"
"""How the parts of a stamp that stand for code begin."""

_IN_PAYLOAD = 2**10  # A changed value with more bytes is stored once, like a share.
_NAMED_IN_STAMP = 8  # Further modules count as one part, since each job records its stamp.


@dataclass(frozen=True, eq=False)
class Capture:
    """What the calls that use the same code have in common, until the script changes any of it."""

    uses: Uses
    modules: dict[str, list[str]]  # For `Spec.modules`.
    variant: list[bytes]  # Calls that differ in this cannot share a process.
    named: list[str]  # For `Spec.named`.
    changes: list[Change]
    stamped: dict[str, Any]  # What counts beside the key, by its description.
    reads_variables: bool
    classes: Roots

    def named_by(self, call: Any, environment: Mapping[str, str]) -> frozenset[str]:
        """The variables that a call's arguments name, if its code reads any."""
        given = (*call[0], *call[1].values()) if self.reads_variables else ()
        return frozenset(variables.that_count((s for s in given if type(s) is str), environment))


class Outdated(Exception):
    """The user's modules have changed, so the fingerprints that were taken no longer hold."""


class Captures:
    """For one executor, and one thread at a time."""

    def __init__(
        self, store: BlobStore, context: Context, packages: Sequence[Package], lasting: bool
    ) -> None:
        self._store = store
        self._context = context
        self._packages = packages
        self._lasting = lasting
        self._stored = versions.Stored(store, context)
        self._captures: dict[frozenset[int], Capture] = {}
        self._count, self._reloads = imports.count, imports.reloads
        self._seen: dict[str, object] = {}  # What fingerprints may have been taken of.
        self._ever_changed: set[str] = set()
        self._large = LargeValues()
        self._for_files = Allowance()

    def holds(self, capture: Capture) -> bool:
        uses = capture.uses
        if self._count != imports.count:
            return False
        return not uses.can_change or (uses.quick_checks_pass() and self._has_same_files(uses))

    def _has_same_files(self, uses: Uses) -> bool:
        """An edit that is noticed late does no harm: the calls until then run the earlier code."""
        if not (uses.has_many_files and self._for_files):
            return True
        with self._for_files:
            passed = uses.files_are_unchanged()
        self._for_files.is_unlimited |= not passed
        return passed

    def get(self, roots: Roots) -> Capture:
        """Raises `Outdated`, or a `JobError` if a job cannot have what the script has."""
        key = frozenset(roots)
        if (known := self._captures.get(key)) and self.holds(known):
            return known
        imports.catch_up()
        self._large.before_call()
        uses = Uses(roots.values(), self._large)
        sources, digests = versions.choose(uses, self._context.home)
        self._check_fingerprints(uses, digests)
        changes, stamped = self._changes(uses)
        environment = self._context.environment
        named = variables.in_code(uses.names, uses.strings, environment)
        for name in digests.keys() & sources.keys():
            named |= variables.in_module(sources[name].text, environment)
        stamped |= variables.values(named, environment)
        if len(digests) > _NAMED_IN_STAMP:
            stamped[f"{MODULE}s that it imports"] = fingerprint(sorted(digests.items()))
        else:
            stamped |= {f"{MODULE} {name}": digest for name, digest in digests.items()}
        for source in sources.values():  # A module may read a variable while it is imported.
            named |= variables.in_module(source.text, environment)
        modules, variant = self._stored.put(sources.values())
        for package in self._packages:
            modules[package.blob] = [f"{package.name}/"]
            stamped[f"the data files of {package.name}"] = package.data
        reads = not variables.READERS.isdisjoint(uses.names)
        classes = {id(e.owner): e.owner for e in uses.values.values() if "." in e.name}
        capture = Capture(uses, modules, variant, sorted(named), changes, stamped, reads, classes)
        return keep(self._captures, key, capture)

    def _check_fingerprints(self, uses: Uses, digests: Mapping[str, bytes]) -> None:
        if self._count != imports.count:
            self._count = imports.count
            self._captures.clear()
        # A cache that the job's own code fills does not change what the job is.
        settings = (each for each in uses.values.values() if not uses.writes(each))
        now: dict[str, object] = {each.label: each.state for each in settings}
        now |= {f"{name}.py": digest for name, digest in digests.items()}
        changed = any(self._seen.setdefault(label, it) != it for label, it in now.items())
        if changed or self._reloads != imports.reloads:
            self._reloads = imports.reloads
            self._seen.clear()
            self._captures.clear()
            raise Outdated

    def _changes(self, uses: Uses) -> tuple[list[Change], dict[str, Any]]:
        changes, stamped, sent = [], {}, dict[int, Any]()
        for each in uses.values.values():
            original, value = each.original, each.value
            if value is ABSENT or (isinstance(value, ModuleType) and value.__name__ == each.label):
                continue  # Importing a package's module adds it to the package.
            if "." in each.name and each.attribute not in uses.names and _is_resource(each):
                continue  # A library's own bookkeeping in a class, such as a database model's.
            changed = original.has_changed(each.name, each.state)
            # A fingerprint may hold what was in such a cache before, so its content always counts.
            was_changed = uses.writes(each) and each.label in self._ever_changed
            if not (changed or was_changed or original.is_doubtful(each.name, value)):
                continue
            self._ever_changed.add(each.label)
            try:
                if id(value) not in sent:
                    sent[id(value)] = self._sendable(each)
            except Exception as error:
                if is_full(error):
                    raise
                if changed and not uses.writes(each) and not _is_resource(each):
                    raise JobError(
                        f"The script changed {each.label}, and jobs cannot get that value, since "
                        f"it cannot be pickled: {error}. Set it in the job, or in `setup`."
                    ) from error
                continue
            changes.append((each.owner, each.attribute, sent[id(value)]))
            stamped[f"the value of {each.label}"] = sent[id(value)]
        return changes, stamped

    def _sendable(self, each: Value) -> Any:
        if each.state.size > _IN_PAYLOAD:
            return Shared(each.value, self._store, self._lasting)
        picklers.Packer(self._store, self._lasting).pack(each.value)
        return each.value


def _is_resource(each: Value) -> bool:
    """Whether it is a library's object, such as a connection, that the import put there."""
    first, kind = each.original.states.get(each.name), type(each.value)
    is_data = kind.__module__ in ("builtins", "collections", "types", "argparse")
    home = sys.modules.get(kind.__module__)
    is_librarys = home is not None and not is_users(vars(home))
    return first is not None and first.identity == id(each.value) and is_librarys and not is_data


def stamp(parts: Mapping[str, Any]) -> str:
    """`Extra["stamp"]`: a short digest of each part, by its description."""
    return json.dumps({label: fingerprint(parts[label]).hex()[:16] for label in sorted(parts)})
