"""A value that is stored, sent and loaded once."""

import pickle
from typing import Any

from pilotage.client.identity.fingerprint import Marked, fingerprint
from pilotage.client.submit import picklers
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore


class Shared(values.Share, Marked):
    """What `Executor.share` returns."""

    def __init__(self, value: Any, store: BlobStore, lasting: bool) -> None:
        try:
            super().__init__(value, packer := picklers.Packer(store, lasting))
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            error.add_note(packer.culprit({"value": value}))
            raise
        self._roots = packer.roots
        self._kind = type(value).__name__
        self._mark = fingerprint(value) if lasting else b""

    def __repr__(self) -> str:
        return f"<pilotage share of a {self._kind}: pass it to jobs in place of the value>"
