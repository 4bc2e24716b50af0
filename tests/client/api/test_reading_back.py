"""Labels, versions, calls and logs: finding out afterwards what a job was and said."""

import functools
import sys

import pytest

import pilotage


def fit(data, rate=1):
    print("fitting")
    print("slowly", file=sys.stderr)
    return data * rate


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with pilotage.Executor(run=tmp_path_factory.mktemp("pool") / "run", max_workers=1) as executor:
        yield executor


def test_a_name_labels_jobs_without_joining_them(pool):
    named = pool.options(name="trial <1>")
    first, second = named.submit(abs, -1), named.submit(abs, -2)
    both = named.options(key="one").submit(abs, -3)
    assert [job.result() for job in (first, second, both)] == [1, 2, 3]
    assert "trial <1>" in repr(first)
    with pilotage.open(pool.run) as run:
        assert (run.job(first.id).name, run.job(first.id).key) == ("trial <1>", first.key)
        assert run.result("one") == 3
    with pilotage.Executor(run=pool.run) as again:
        assert again.submit(abs, -1).id == first.id


def test_a_call_can_be_read_back_and_repeated(pool):
    first = pool.submit(fit, [1], rate=2)
    held = pool.submit(functools.partial(fit, rate=3), first)
    large = pool.submit(len, pool.share(bytes(10**5)))
    command = pool.shell("true")
    assert (held.result(), large.result(), command.exception()) == ([1] * 6, 10**5, None)
    with pilotage.open(pool.run) as run:
        assert run.call(first.id) == (fit, ([1],), {"rate": 2})
        assert run.call(large.key) == (len, (bytes(10**5),), {})
        function, args, kwargs = run.call(held.id)
        assert function(*args, **kwargs) == [1] * 6
        with pytest.raises(pilotage.PilotageError, match="is a command: true"):
            run.call(command.id)


def test_a_future_has_its_jobs_logs(pool):
    future, silent = pool.submit(fit, 1), pool.submit(abs, 1)
    assert (future.result(), silent.result()) == (1, 1)
    assert (future.logs(), silent.logs()) == ("fitting\nslowly\n", "")


def test_a_version_stands_for_the_code_and_not_for_what_it_holds(local):
    source = """
        import sys, pilotage
        def make(scale):
            def job(n):
                return scale * n + 100
            return job
        with pilotage.Executor(run="run", max_workers=1) as pool:
            pool = pool.options(version=sys.argv[1])
            jobs = [pool.submit(make(int(scale)), 1) for scale in sys.argv[2:]]
            print([job.result() for job in jobs], *pool.imap(make(0), [0]))
    """
    assert local.python(source, 1, 1, 2).stdout == "[101, 102] 100\n"
    edited = source.replace("100", "200")
    assert local.python(edited, 1, 2, 3).stdout == "[102, 203] 100\n"
    assert local.python(edited, 2, 2).stdout == "[202] 200\n"
