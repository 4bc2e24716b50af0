"""The names that the first release left in keys and in stored pickles."""

import pickle

import pytest

import pilotage
from pilotage.client.identity.fingerprint import fingerprint
from pilotage.inspection import failures, results
from pilotage.pickling import exceptions, values

PUBLIC = (
    "DataError DependencyError Executor Future JobError PilotageError SetupError SiteError "
    "Tempfail context open report"
)


def test_our_own_functions_and_classes_have_their_released_fingerprints():
    public = [getattr(pilotage, name) for name in PUBLIC.split()]
    found = fingerprint([public, values.call_each, failures.CommandError, results.Job])
    assert found.hex() == "afd4a2e4b8fb26d3e7b57b5c20cab26355648ea5ae5fdbfa3d1df27bb1371a31"


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("client.executor", pilotage.Executor),
        ("client.failures", failures.CommandError),
        ("client.future", pilotage.Future),
        ("client.results", pilotage.open),
        ("wire.errors", pilotage.JobError),
        ("wire.exceptions", exceptions._exception),
        ("wire.values", values._need),
        ("wire.values", values._shared),
        ("wire.values", values.call_each),
        ("worker.current", pilotage.report),
    ],
)
def test_a_pickle_that_names_a_released_module_loads(module, expected):
    stored = f"cpilotage.{module}\n{expected.__name__}\n.".encode()
    assert values.unpack(stored, None) is expected
    if not module.startswith("client"):
        assert pickle.loads(stored) is expected
