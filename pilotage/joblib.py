"""Importing this registers the joblib backend "pilotage".

    with joblib.parallel_config(backend="pilotage", site="site.toml"):
        search.fit(X, y)

Its settings are `site`, or else a `pool` that is already open, and any job option.
"""

import operator
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import ParallelBackendBase, register_parallel_backend

from pilotage.client.api.executor import Executor, Submitter

__all__: list[str] = []


class _Backend(ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(
        self,
        site: Any = None,
        pool: Submitter | None = None,
        nesting_level: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        # It lasts as long as this backend, so that successive searches share their allocations.
        self._pool = (pool or Executor(site)).options(**options)
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        return max(2, self._pool._max_workers)  # With 1, joblib would do the work right here.

    def submit(
        self, func: Callable[[], Any], callback: Callable[[Future[Any]], None] | None = None
    ) -> Future[Any]:
        future = self._pool.submit(operator.call, func)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in self._unfinished.copy():
            future.cancel()


register_parallel_backend("pilotage", _Backend)
