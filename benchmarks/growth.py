"""Whether cost follows the work: ten times the jobs may take twelve times as long."""

import statistics
import types
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import pilotage
from benchmarks.compare import Result, results
from benchmarks.scale import check, executor, increment, timed

_numbers = count()  # No two jobs of the benchmark are alike, so none is reused.


def _each(submit: Callable[[int], pilotage.Future[int]], jobs: int) -> None:
    numbers = [next(_numbers) for _ in range(jobs)]
    check(results([submit(number) for number in numbers]) == [number + 1 for number in numbers])


def _named(number: int) -> Callable[[int], int]:
    return types.FunctionType(increment.__code__.replace(co_name=f"step{number}"), {})


def _write(number: int) -> int:
    Path(f"out/{number}.txt").touch()
    return number + 1


def _fail(number: int) -> int:
    raise ValueError(number)


def growth(n: int) -> Result:
    """The time of ten times the work, over the time of the work."""
    pool = executor()
    Path("out").mkdir()

    def chain(jobs: int) -> None:
        last = pool.submit(increment, first := next(_numbers) * 10**6)
        for _ in range(jobs - 1):
            last = pool.submit(increment, last)
        check(last.result() == first + jobs)

    def fan_in(jobs: int) -> None:
        numbers = [next(_numbers) for _ in range(jobs)]
        parts = [pool.submit(increment, number) for number in numbers]
        check(pool.submit(sum, parts).result() == sum(numbers) + jobs)

    def directory(jobs: int) -> None:
        """The directory grows with the jobs, as a folder of results would."""
        folder = Path(f"reference{next(_numbers)}")
        folder.mkdir()
        for number in range(jobs):
            (folder / str(number)).touch()
        _each(partial(pool.options(inputs=[str(folder)]).submit, increment), jobs)

    def varying(
        function: Callable[[int], int], **options: Callable[[int], object]
    ) -> Callable[[int], None]:
        def submit(number: int) -> pilotage.Future[int]:
            chosen = {name: value(number) for name, value in options.items()}
            return pool.options(**chosen).submit(function, number)

        return partial(_each, submit)

    works: dict[str, tuple[Callable[[int], None], int]] = {
        "jobs": (partial(_each, partial(pool.submit, increment)), 2 * n),
        "chain": (chain, n // 25),
        "fan_in": (fan_in, n),
        "times": (varying(increment, time=lambda i: f"{600 + i / 100}s"), n // 5),
        "memories": (varying(increment, memory=lambda i: f"{200_000 + i}KB"), n // 5),
        "names": (partial(_each, lambda i: pool.submit(_named(i), i)), n // 10),
        "functions": (partial(_each, lambda i: pool.submit(lambda: i + 1)), n // 10),
        "outputs": (varying(_write, outputs=lambda i: [f"out/{i}.txt"]), n // 20),
        "globs": (varying(_write, outputs=lambda i: [f"out/{i}.*"]), n // 20),
        "directory": (directory, n // 20),
    }
    figures = {}
    for name, (work, jobs) in works.items():
        work(max(1, jobs // 10))
        once = statistics.mean(timed(work, jobs) for _ in range(2))
        figures[name] = timed(work, 10 * jobs) / once
    return figures | _costs(pool, 4 * n)


def _costs(pool: pilotage.Executor, jobs: int) -> Result:
    """The time of failing jobs, and of jobs under `max_workers`, over that of plain ones."""

    def fail(jobs: int) -> None:
        futures = [pool.submit(_fail, next(_numbers)) for _ in range(jobs)]
        check(all(isinstance(future.exception(), ValueError) for future in futures))

    plain = timed(_each, partial(pool.submit, increment), jobs)
    capped = partial(pilotage.Executor("site.toml", run="run", max_workers=1).submit, increment)
    _each(capped, 100)
    return {"failing": timed(fail, jobs) / plain, "capped": timed(_each, capped, jobs) / plain}
