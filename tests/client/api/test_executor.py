"""The executor against a real dispatcher and worker, on the local provider."""

import asyncio
import concurrent.futures as cf
import functools
import itertools
import os
import queue
import subprocess
import threading
import time

import numpy as np
import pytest

import pilotage


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)


def fail(text):
    raise KeyError(text)


class Unloadable:
    def __reduce__(self):
        return fail, ("cannot be loaded",)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    run = tmp_path_factory.mktemp("pool") / "run"
    with pilotage.Executor(run=run, max_workers=2, setup=lambda: "ready") as executor:
        yield executor


@pytest.fixture
def gate(pool, tmp_path):
    """A running job, and the file that ends it."""
    path = tmp_path / "open"
    job = pool.submit(wait_for, path)
    while not job.running():
        time.sleep(0.01)
    yield job, path
    path.touch()
    job.result()


def test_futures_work_with_the_standard_functions(pool):
    futures = [pool.submit(pow, n, exp=2) for n in range(3000)]
    assert isinstance(futures[0], cf.Future)
    assert sorted(f.result() for f in cf.as_completed(futures)) == [n * n for n in range(3000)]
    assert not cf.wait(futures).not_done

    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, abs, -3)

    assert asyncio.run(main()) == 3


@pytest.mark.parametrize("options", [{}, {"chunksize": 7}, {"chunksize": 2, "buffersize": 3}])
def test_map_keeps_the_order(pool, options):
    results = pool.map(lambda a, b: a - b, range(50), itertools.repeat(1), **options)
    assert list(results) == list(range(-1, 49))


def test_waiting_can_time_out(pool, gate):
    with pytest.raises(TimeoutError):
        gate[0].result(0.01)
    with pytest.raises(TimeoutError):
        next(pool.map(wait_for, [gate[1]], timeout=0.01))


@pytest.mark.parametrize("ordered", [False, True])
def test_imap_reads_an_endless_iterator_only_a_little_ahead(pool, ordered):
    source = itertools.count()
    results = list(itertools.islice(pool.imap(str, source, ordered, buffersize=8), 30))
    assert len(set(results)) == 30
    assert next(source) <= 38
    assert not ordered or results == list(map(str, range(30)))


def test_each_closure_of_a_loop_keeps_its_own_value(pool):
    futures = [pool.submit((lambda own: lambda: own)(n)) for n in range(40)]
    assert [future.result() for future in futures] == list(range(40))


def test_arguments_are_captured_at_submit_and_no_job_sees_anothers_changes(pool):
    def grow(items):
        items.append(0)
        return len(items)

    items = list(range(50_000))
    futures = [pool.submit(grow, items) for _ in range(3)]
    futures += [pool.submit(functools.partial(grow, items)) for _ in range(3)]
    items.clear()
    assert [future.result() for future in futures] == [50_001] * 6


def test_arrays_shares_and_setup_reach_the_job(pool):
    def job(array, table):
        array += table["add"]
        return array, pilotage.context().setup

    array, setup = pool.submit(job, np.zeros(2**18), pool.share({"add": 2})).result()
    assert (array == 2).all()
    assert setup == "ready"


def test_futures_in_arguments_and_closures_are_dependencies(pool):
    parts = [pool.submit(abs, -n) for n in range(4)]
    total = pool.submit(lambda d: sum(d["parts"]), {"parts": parts})
    assert pool.submit(lambda: total * 2).result() == 12


def test_an_exception_arrives_as_itself_and_is_named_by_its_dependants(pool):
    failed = pool.submit(fail, "no such sample")
    last = pool.submit(str, pool.submit(str, failed))
    assert isinstance(failed.exception(), KeyError)
    assert "in fail" in str(failed.exception().__cause__)
    with pytest.raises(
        pilotage.DependencyError, match=rf"job {failed.id} \(fail\).*no such sample"
    ):
        last.result()


def test_the_traceback_of_a_lambda_shows_its_source(pool):
    assert "lambda: 1 / 0" in str(pool.submit(lambda: 1 / 0).exception().__cause__)


def test_what_cannot_be_pickled_or_unpickled_fails_that_job_alone(pool):
    nested = functools.reduce(lambda inner, _: [inner], range(100_000), [])
    argument = pool.submit(id, threading.Lock())
    cases = {
        argument: "cannot be pickled",
        pool.submit(id, argument): "did not run.*cannot be pickled",
        pool.submit(id, nested): "nested too deeply",
        pool.submit(id, Unloadable()): "cannot be loaded",
        pool.submit(threading.Lock): "pickle",
        pool.submit(Unloadable): "cannot be unpickled",
        pool.submit(os._exit, 3): "3",
    }
    for future, text in cases.items():
        with pytest.raises(pilotage.JobError, match=text):
            future.result()
    assert argument.id is None
    assert pool.submit(abs, -1).result() == 1


def test_a_large_result_that_cannot_be_unpickled_is_the_futures_exception(pool):
    async def awaited():
        job = pool.submit(lambda: (Unloadable(), os.urandom(200_000)))
        return await asyncio.wait_for(asyncio.wrap_future(job), 60)

    with pytest.raises(pilotage.JobError, match="cannot be unpickled"):
        asyncio.run(awaited())


def test_cancel_is_true_only_for_a_job_that_never_starts(pool, gate, tmp_path):
    running, path = gate
    waiting = pool.options(after=running).submit((tmp_path / "ran").touch)
    dependant = pool.submit(str, waiting)
    assert not running.cancel()
    assert waiting.cancel()
    assert waiting in cf.wait([waiting]).done
    with pytest.raises(pilotage.DependencyError, match="was cancelled"):
        dependant.result()
    path.touch()
    running.result()
    assert not (tmp_path / "ran").exists()


def test_callbacks_may_raise_block_and_submit(pool, gate, caplog):
    first, path = gate
    second, seen, release = pool.submit(str, first), queue.SimpleQueue(), threading.Event()
    first.add_done_callback(lambda _: fail("in a callback"))
    first.add_done_callback(lambda _: seen.put(release.wait() and pool.submit(abs, -5).result()))
    second.add_done_callback(lambda _: release.set())
    path.touch()
    assert seen.get() == 5
    assert "in a callback" in caplog.text


def test_a_job_reports_progress(pool, tmp_path):
    def job():
        pilotage.report({"best": 7})
        wait_for(tmp_path / "heard")

    future, seen = pool.submit(job), queue.SimpleQueue()
    future.add_progress_callback(lambda _, value: seen.put(value))
    assert seen.get() == future.progress == {"best": 7}
    (tmp_path / "heard").touch()
    future.result()


def test_a_commands_words_and_variables_stay_text(pool):
    text = "a b; $(false) 'c'"
    assert pool.shell('printf %s "$text"', text=text).result().stdout == text
    assert pool.shell(["printf", "%s-%s", text, 3]).result().stdout == f"{text}-3"


def test_a_failed_command_shows_its_stderr(pool):
    with pytest.raises(subprocess.CalledProcessError, match="NO INDEX") as caught:
        pool.shell("echo no index | tr a-z A-Z >&2; exit 4").result()
    assert caught.value.returncode == 4


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"core": 2}, "Did you mean 'cores'"),
        ({"cores": 0}, "cores=0: it must be from 1"),
        ({"retries": 1.5}, "whole number"),
        ({"time": 90}, '"90s"'),
        ({"memory": "lots"}, "memory='lots'"),
        ({"after": [cf.Future()]}, "future of Pilotage's"),
    ],
)
def test_a_wrong_option_is_refused_where_it_is_written(pool, options, text):
    with pytest.raises((TypeError, ValueError), match=text):
        pool.options(**options)


def test_a_job_that_fits_nowhere_is_a_site_error_for_itself(pool):
    with pytest.raises(pilotage.SiteError, match="cores"):
        pool.options(cores=100_000).submit(abs, 1).result()
    assert pool.submit(abs, -2).result() == 2


def test_one_key_is_one_job_and_can_be_read_from_the_run(pool):
    keyed = pool.options(key="<b>sample</b>")
    one, two, failed = (
        keyed.submit(os.urandom, 8),
        keyed.submit(os.urandom, 8),
        pool.submit(fail, 1),
    )
    assert (one.id, one.result()) == (two.id, two.result())
    assert "&lt;b&gt;sample" in one._repr_html_()
    cf.wait([failed])
    with pilotage.open(pool.run) as run:
        assert run.result(one.key) == run.result(one.id) == one.result()
        assert run.job(failed.key) in run.jobs(state="failed")
        with pytest.raises(KeyError, match="1"):
            run.result(failed.id)
        with pytest.raises(KeyError, match="no job 'other'"):
            run.job("other")
    assert [worker["state"] for worker in pool.status()["workers"]] == ["connected"]


def test_a_temporary_run_goes_away_and_its_results_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool = pilotage.Executor(max_workers=1)
    large = pool.submit(bytes, 10**6)
    large.exception()
    running = pool.submit(wait_for, "open")
    while not running.running():
        time.sleep(0.01)
    waiting = [pool.submit(abs, n) for n in range(100)]
    pool.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    assert all(future.cancelled() for future in waiting)
    (tmp_path / "open").touch()
    pool.shutdown()
    assert os.listdir(tmp_path) == ["open"]
    assert (large.result(), running.result()) == (bytes(10**6), None)


def test_a_cached_function_travels_with_its_cache_settings(pool):
    @functools.lru_cache(maxsize=7)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert pool.submit(fibonacci, 80).result() == 23416728348467685
    assert pool.submit(lambda: fibonacci.cache_info().maxsize).result() == 7


def test_an_argument_of_subprocess_is_not_taken_for_a_variable(pool):
    with pytest.raises(TypeError, match="To run it elsewhere"):
        pool.shell("pwd", cwd="/")
    assert pool.shell('cd "$cwd" && pwd', cwd="/").result().stdout == "/\n"


def test_a_tilde_in_a_runs_path_is_the_home_directory(pool, monkeypatch):
    monkeypatch.setenv("HOME", os.path.dirname(pool.run))
    with pilotage.open("~/run") as run:
        assert pool.run in repr(run)


def test_a_notebook_shows_summaries_with_users_text_as_text(pool):
    job = pool.options(key="<b>").submit(fail, "<i>")
    job.exception()
    assert "&lt;b&gt;" in job._repr_html_() and "<i>" not in job._repr_html_()
    assert "failed: KeyError: '<i>'" in repr(job)
    assert pool.run in pool._repr_html_()
    assert repr(pool.options(cores=2)).endswith(">.options(cores=2)")
    assert "share of a list" in repr(pool.share([1]))


def test_a_long_wait_is_explained_on_stderr(pool, gate, monkeypatch):
    said = queue.SimpleQueue()
    monkeypatch.setattr("pilotage.client.futures.monitor.say", said.put)
    monkeypatch.setattr("pilotage.client.futures.monitor.STALL", 0.0)
    # An earlier test's reused job may be announced first.
    assert "running" in next(text for text in iter(said.get, None) if not text.startswith("reused"))
