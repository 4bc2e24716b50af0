"""Calls to pyslurm. They run only in a child process."""

import os
from typing import Any

import pyslurm

_OVER = (2017, 2021)  # ESLURM_INVALID_JOB_ID and ESLURM_ALREADY_DONE


def version() -> str:
    return str(pyslurm.__version__)


def submit(description: dict[str, Any]) -> str:
    # With its default environment, the controller fails to store the job.
    return str(pyslurm.JobSubmitDescription(environment=dict(os.environ), **description).submit())


def queue() -> list[list[Any]]:
    return [
        [str(job.id), job.state, job.allocated_nodes, job.start_time, job.name, job.state_reason]
        for job in pyslurm.Jobs.load().values()
        if (job.user_id or 0) == os.getuid()
    ]


def states(nodes: list[str]) -> dict[str, str]:
    return {node.name: node.state for node in pyslurm.Nodes.load().values() if node.name in nodes}


def cancel(ids: list[str]) -> None:
    for one in ids:
        try:
            pyslurm.Job(int(one)).cancel()
        except pyslurm.RPCError as error:
            if error.errno not in _OVER:
                raise
