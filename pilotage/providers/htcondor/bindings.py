"""Calls to HTCondor's version 2 bindings. They run only in a child process."""

import json
from typing import Any

import classad2
import htcondor2


def submit(description: str) -> str:
    job = htcondor2.Submit(description)
    # condor_submit sends Kerberos tickets and tokens by itself. Failures get its words here too.
    try:
        address = job.issue_credentials()
    except htcondor2.HTCondorException as error:
        raise RuntimeError(f"Failed to process job credential requests: {error}.") from error
    if address:
        raise RuntimeError(f"Please visit: {address}")
    return str(_schedd("").submit(job).cluster())


def query(schedd: str, constraint: str, attributes: list[str]) -> list[Any]:
    return [_plain(ad) for ad in _schedd(schedd).query(constraint, attributes)]


def history(schedd: str, constraint: str, attributes: list[str], count: int) -> list[Any]:
    return [_plain(ad) for ad in _schedd(schedd).history(constraint, attributes, match=count)]


def act(schedd: str, action: str, constraint: str) -> None:
    """`action` names a member of JobAction. One that fails on a job raises nothing by itself."""
    totals = _schedd(schedd).act(getattr(htcondor2.JobAction, action), constraint)
    if totals.get("TotalError") or totals.get("TotalPermissionDenied"):
        raise htcondor2.HTCondorException(f"{action} failed: {totals!r}")


def _schedd(name: str) -> Any:
    if not name:
        return htcondor2.Schedd()
    return htcondor2.Schedd(htcondor2.Collector().locate(htcondor2.DaemonType.Schedd, name))


def _plain(ad: classad2.ClassAd) -> Any:
    return json.loads(ad.printJson())
