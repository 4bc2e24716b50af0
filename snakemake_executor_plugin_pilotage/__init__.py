"""`snakemake --executor pilotage`. Snakemake finds its plugins by this package's name."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

import pilotage

_LOOK_EVERY = 0.2  # Looking at a future asks nothing of the scheduler.

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # Jobs get the environment, off the command line.
    auto_deploy_default_storage_provider=False,
)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    site: Optional[str] = field(  # noqa: UP045 (Snakemake reads no other spelling)
        default=None, metadata={"help": "A Pilotage site file, or a site's name."}
    )


def _options(job: JobExecutorInterface) -> dict[str, Any]:
    options: dict[str, Any] = {"cores": max(1, job.threads)}
    for resource, option, unit in (("mem_mb", "memory", "MB"), ("runtime", "time", "m")):
        if isinstance(amount := job.resources.get(resource), int | float) and amount > 0:
            options[option] = f"{amount}{unit}"
    if isinstance(gpus := job.resources.get("gpu") or job.resources.get("nvidia_gpu"), int):
        options["gpus"] = gpus
    return options


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        self.next_seconds_between_status_checks = _LOOK_EVERY
        try:
            self._pool = pilotage.Executor(self.workflow.executor_settings.site)
        except pilotage.PilotageError as error:
            raise WorkflowError(str(error)) from None

    def run_job(self, job: JobExecutorInterface) -> None:
        try:
            future = self._pool.options(**_options(job)).shell(self.format_job_exec(job))
        except pilotage.PilotageError as error:
            raise WorkflowError(str(error)) from None
        self.report_job_submission(SubmittedJobInfo(job, aux={"future": future}))

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncGenerator[SubmittedJobInfo, None]:
        for active in active_jobs:
            future = active.aux["future"]
            if not future.done():
                yield active
            elif future.cancelled():
                self.report_job_error(active, msg="It was cancelled. ")
            elif isinstance(error := future.exception(), pilotage.Tempfail | pilotage.SiteError):
                raise WorkflowError(str(error))  # No rule failed, so no retry is spent.
            elif error:
                self.report_job_error(active, msg=f"{getattr(error, 'stderr', '') or error}\n")
            else:
                self.report_job_success(active)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        self._pool._builder.monitor.stop()

    def shutdown(self) -> None:
        super().shutdown()
        self._pool.shutdown(cancel_futures=True)
