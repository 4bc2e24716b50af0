"""A Parsl executor: `parsl.load(Config(executors=[PilotageExecutor("site.toml")]))`."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from parsl.executors.base import ParslExecutor
from parsl.executors.errors import InvalidResourceSpecification

from pilotage.client.api.executor import Executor

__all__ = ["PilotageExecutor"]


class PilotageExecutor(ParslExecutor):  # type: ignore[misc]
    """Runs apps as jobs. An app's `parsl_resource_specification` holds Pilotage's job options."""

    def __init__(
        self, site: Any = None, *, label: str = "pilotage", max_workers: int | None = None
    ) -> None:
        super().__init__()
        self.label = label
        self.storage_access = self.working_dir = None  # Parsl's data manager reads these.
        self._site, self._max_workers = site, max_workers

    def start(self) -> None:
        self._pool = Executor(self._site, max_workers=self._max_workers)

    def submit(
        self,
        func: Callable[..., Any],
        resource_specification: dict[str, Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Future[Any]:
        options = dict(resource_specification or {})
        if isinstance(options.get("memory"), int):  # Megabytes, as for Parsl's own executors.
            options["memory"] = f"{options['memory']}MB"
        try:
            pool = self._pool.options(**options)
        except (TypeError, ValueError) as error:
            raise InvalidResourceSpecification(set(options), str(error)) from error
        return pool.submit(func, *args, **kwargs)

    def shutdown(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        super().shutdown()

    def monitor_resources(self) -> bool:
        return False  # Parsl's monitor would measure the reused job process, not the app.
