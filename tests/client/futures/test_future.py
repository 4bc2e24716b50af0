"""Futures under the standard library's own ways of waiting, which use their private names."""

import asyncio
import concurrent.futures as cf
import dataclasses
import os
import signal
import socket
import threading
import time
import traceback

import pytest

import pilotage

LOADING, GO_ON = threading.Event(), threading.Event()


def load_slowly():
    LOADING.set()
    GO_ON.wait()
    return "loaded"


class SlowToLoad:
    def __reduce__(self):
        return load_slowly, ()


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    step: int

    def __reduce__(self):
        return Frozen, (self.step,)


def throw(error):
    raise error


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with pilotage.Executor(run=tmp_path_factory.mktemp("pool") / "run", max_workers=1) as executor:
        yield executor


def test_loading_a_result_keeps_nobody_from_waiting(pool):
    slow = pool.submit(SlowToLoad)
    loader = threading.Thread(target=slow.result, daemon=True)
    loader.start()
    assert LOADING.wait(60)
    try:
        assert cf.wait([slow]).done == set(cf.as_completed([slow])) == {slow}
    finally:
        GO_ON.set()
    assert slow.result() == "loaded"


def test_a_dependant_explains_itself_while_its_dependency_is_locked(pool):
    first = pool.submit(divmod, 1, 0)
    dependant = pool.submit(abs, first)
    cf.wait([first, dependant])
    with cf.ThreadPoolExecutor(1) as other, first._condition:  # As `wait` holds it.
        error = other.submit(dependant.exception).result(60)
    assert (error.cause, type(error.__cause__)) == ("dependency", ZeroDivisionError)


def test_a_future_can_be_awaited(pool):
    async def main():
        loop = asyncio.get_running_loop()
        assert await pool.submit(pow, 2, 5) == 32
        assert await loop.run_in_executor(pool, bytes, 100_000) == bytes(100_000)
        with pytest.raises(ZeroDivisionError):
            await loop.run_in_executor(pool, divmod, 1, 0)
        ended = pool.submit(next, iter(()))
        with pytest.raises(RuntimeError, match=r"Job \d+ \(next\) raised StopIteration"):
            await asyncio.wait_for(asyncio.wrap_future(ended), 60)
        assert type(ended.exception()) is StopIteration

    asyncio.run(main())


def test_a_stop_iteration_does_not_cut_results_short(pool):
    for results in pool.map(next, [iter(())]), pool.imap(next, [iter(())]):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(results)


@pytest.mark.parametrize("error", [KeyError("x"), Frozen(3)])
def test_an_exception_names_its_job_and_node(pool, error):
    future = pool.submit(throw, error)
    text = "".join(traceback.format_exception(future.exception()))
    assert f"job {future.id} (throw) on {socket.gethostname().split('.')[0]}" in text
    assert type(future.exception()) is type(error)
    assert future.exception().args == error.args


def test_an_exception_is_the_same_argument_whichever_job_raised_it(pool):
    from pilotage.client.identity.fingerprint import fingerprint

    assert fingerprint(pool.submit(throw, KeyError("x")).exception()) == fingerprint(KeyError("x"))


def test_a_job_error_tells_its_cause(pool):
    jobs = {
        "time": pool.options(time="0.1s").submit(time.sleep, 600),
        "crash": pool.submit(lambda: os.kill(os.getpid(), signal.SIGSEGV)),
        "pickle": pool.submit(threading.Lock),
        "memory": pool.options(memory="50MB").submit(lambda: (b"x" * 10**8, time.sleep(600))),
    }
    assert [job.exception().cause for job in jobs.values()] == list(jobs)


def test_wrong_counts_are_refused_in_the_standard_executors_words(pool):
    with pytest.raises(ValueError, match=r"^max_workers must be greater than 0$"):
        pilotage.Executor(max_workers=0)
    with pytest.raises(ValueError, match=r"^chunksize must be >= 1\.$"):
        pool.map(abs, [], chunksize=0)
    with pytest.raises(ValueError, match=r"^buffersize must be None or > 0$"):
        pool.map(abs, [], buffersize=0)
    with pytest.raises(TypeError, match=r"^buffersize must be an integer or None$"):
        pool.imap(abs, [], buffersize=2.0)
