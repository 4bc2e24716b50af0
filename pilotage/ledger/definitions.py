"""The run's specs and contexts, kept in the ledger and cached within a bound."""

from pilotage.ledger.records import Changes
from pilotage.ledger.store import Ledger
from pilotage.wire.messages import Context, Spec

_CACHED = 4096


class Definitions(dict[str, Spec]):
    """As a mapping, gives each spec as the core wants it: without its function."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def __missing__(self, name: str) -> Spec:
        if len(self) >= _CACHED:
            self.clear()
        spec = self[name] = self.spec(name)._replace(function=b"", blobs=[])
        return spec

    def add(self, definition: Context | Spec, changes: Changes) -> None:
        """Record a definition, unless the ledger has it."""
        if isinstance(definition, Context):
            if self._ledger.context(definition.id) != definition:
                changes.contexts.append(definition)
        elif self._ledger.spec(definition.id) is None:
            changes.specs.append(definition)

    def spec(self, name: str) -> Spec:
        spec = self._ledger.spec(name)
        if spec is None:
            raise KeyError(f"spec {name}")
        return spec

    def context_of(self, spec: str) -> Context:
        context = self._ledger.context(self[spec].context)
        if context is None:
            raise KeyError(f"the context of spec {spec}")
        return context
