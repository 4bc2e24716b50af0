"""Whose fault an ending is, as far as a node can tell. No I/O."""

from typing import Optional

from pilotage.wire import messages as m
from pilotage.worker.agent.slots import Outcome
from pilotage.worker.job.commands import SIGNAL_WAIT

_TRAP_WAIT = 0.5
_SAMPLED = 500_000  # Microseconds. The agent has measured a job this long several times.
_SIGNALLED = range(129, 128 + 32)


def _size(count: int) -> str:
    return f"{count / 2**20:,.0f} MiB"


def over_memory(limit: int) -> tuple[str, m.Detail]:
    summary = f"it used more than its memory limit of {_size(limit)}"
    return m.OUT_OF_MEMORY, m.Detail(cause="memory", summary=summary)


def over_time(limit: float) -> tuple[str, m.Detail]:
    return m.FAILED, m.Detail(cause="time", summary=f"it ran past its time limit of {limit:g} s")


def killed(outcome: Outcome, verdict: str, detail: Optional[m.Detail], last_words: str) -> Outcome:
    """The outcome of a job that the agent ended. `detail` is given if it passed a limit."""
    if detail is not None:
        # The peak differs from job to job, so it stays out of the summary.
        peak = f"Its measured peak memory was {_size(outcome.peak)}." if outcome.peak else ""
        detail["traceback"] = last_words + peak
    return Outcome(verdict, *outcome[1:4], b"", detail)


def passed_memory(limit: int, outcome: Outcome, sampled: int) -> bool:
    """The kernel's own peak may include cache, so it counts only for jobs too short to sample."""
    return 0 < limit < max(sampled, outcome.peak if outcome.duration < _SAMPLED else 0)


def incompatible(submitter: str, node: str) -> Outcome:
    summary = (
        f"the node has Python {node}, which cannot load functions from Python {submitter}: "
        "set worker.python in the site file to one of the same minor version"
    )
    return Outcome(m.INCOMPATIBLE, detail=m.Detail(cause="pickle", summary=summary))


def failed(outcome: Outcome) -> bool:
    return outcome.verdict in (m.FAILED, m.NODE_FAULT)


def beside_oom_kill(outcome: Outcome) -> Outcome:
    """A job failed while the kernel killed something in the allocation for memory.

    The kernel does not say what it killed, and a wrapper such as `make` turns the signal into any
    status, or into a hang. So every such job runs again alone, where no neighbour can harm it.
    """
    summary = "the node ran out of memory while it ran: give the jobs a `memory`"
    return Outcome(m.SUSPECT, *outcome[1:4], b"", m.Detail(cause="memory", summary=summary))


def wait_for_signal(outcome: Outcome, traps: bool, crashed: bool) -> float:
    """How long to keep an outcome back, in case the allocation's signal is what ended the job."""
    code = (outcome.detail or {}).get("exit", 0)
    if crashed or code < 0 or code in _SIGNALLED:
        return SIGNAL_WAIT
    if traps:
        return _TRAP_WAIT
    # The job may have had a handler that we did not see. Waiting 1% of its time costs little.
    return min(outcome.duration / 1e8, 0.25) if outcome.duration > 100_000 else 0.0
