"""Jobs that submit jobs, with real dispatchers and workers."""

import textwrap

import pytest

HEAD = """
import concurrent.futures as cf, os, pathlib, sys, time
import pilotage

HERE = pathlib.Path.cwd()

def note(name):
    with open(HERE / "ran", "a") as file:
        file.write(f"{name}\\n")

def wait_for(name):
    while not (HERE / name).exists():
        time.sleep(0.02)
"""


def play(local, source, cores=1, site=""):
    local.write("site.toml", f"[allocation]\ncores = {cores}\n{site}")
    return local.python(HEAD + textwrap.dedent(source), check=True).stdout.splitlines()


def ran(local):
    return sorted((local.folder / "ran").read_text().split())


def test_recursion_finishes_on_one_core_however_a_parent_waits(local):
    assert play(
        local,
        """
        def total(low, high):
            if high - low == 1:
                return low
            here, middle = pilotage.context(), (low + high) // 2
            parts = [here.submit(total, low, middle), here.submit(total, middle, high)]
            if high - low == 16:
                return sum(part.result() for part in cf.as_completed(parts))
            if high - low == 8:
                while not all(part.done() for part in parts):
                    pass
            if high - low == 4:
                return here.submit(sum, parts)
            return parts[0].result() + parts[1].result()

        def chain(n):
            return pilotage.context().submit(chain, n - 1) if n else "bottom"

        with pilotage.Executor("site.toml", max_workers=1) as pool:
            print(pool.submit(total, 0, 32).result(), pool.submit(chain, 30).result())
        """,
    ) == ["496 bottom"]


def test_children_take_options_fail_as_themselves_and_can_be_cancelled(local):
    assert play(
        local,
        """
        def parent():
            here = pilotage.context()
            unwanted = here.submit(note, "unwanted")
            print(unwanted.cancel(), unwanted.cancelled())
            failed = here.submit(divmod, 1, 0)
            sized = here.options(memory="1GB").submit(lambda: pilotage.context().memory)
            slow = here.options(time="0.2s").submit(time.sleep, 600)
            errors = [job.exception() for job in (failed, here.submit(abs, failed), slow)]
            try:
                here.options(memory="much")
            except ValueError as error:
                errors.append(error)
            here.submit(note, "unawaited")
            return unwanted.cancelled(), sized.result(), [type(each).__name__ for each in errors]

        with pilotage.Executor("site.toml") as pool:
            print(*pool.submit(parent).result(), (HERE / "ran").read_text().split(), sep="\\n")
        """,
    ) == [
        "True",
        str(2**30),
        "['ZeroDivisionError', 'DependencyError', 'JobError', 'ValueError']",
        "['unawaited']",
    ]


def test_a_repeated_parent_finds_its_children_and_retries_only_the_failed(local):
    source = """
        def child(name, letters):
            note(name)
            assert name != "fragile" or (HERE / "mended").exists()
            return name

        def parent():
            names = ["same", "same", "fragile"]
            jobs = [pilotage.context().submit(child, name, set("abcdefg")) for name in names]
            cf.wait(jobs)
            return [job.result() for job in jobs]

        with pilotage.Executor("site.toml", run="run") as pool:
            job = pool.submit(parent)
            print(type(job.exception()).__name__ if job.exception() else job.result())
        """
    assert play(local, source) == ["AssertionError"]
    local.write("mended", "")
    assert play(local, source) == ["['same', 'same', 'fragile']"]
    assert ran(local) == ["fragile", "fragile", "same", "same"]


def test_a_child_sees_what_the_script_changed_in_a_module(local):
    local.write("settings.py", "RATE = 1\ndef rate(): return RATE\n")
    source = """
        import settings
        settings.RATE = int(os.environ["RATE"])

        def parent():
            return pilotage.context().submit(settings.rate)

        with pilotage.Executor("site.toml", run="run") as pool:
            print(pool.submit(parent).result())
        """
    for rate in ("5", "6"):
        local.environment["RATE"] = rate
        assert play(local, source) == [rate]


@pytest.mark.parametrize("site", ["", "[worker]\nshared_filesystem = false"])
def test_children_run_again_when_an_input_of_their_parent_changes(local, site):
    source = """
        def parent():
            text = pilotage.context().submit(lambda: (HERE / "data").read_text()).result()
            assert text != "bad", text
            return text

        with pilotage.Executor("site.toml", run="run") as pool:
            job = pool.options(inputs="data").submit(parent)
            print(job.exception() or job.result())
        """
    for text in ("bad", "good", "better"):
        local.write("data", text)
        assert play(local, source, site=site) == [text]


def test_large_values_reach_children_on_a_node_that_shares_no_files(local):
    source = """
        def parent():
            here = pilotage.context()
            doubled = here.submit(lambda data: data * 2, os.urandom(2_000_000))
            return len(doubled.result()), here.submit(len, doubled).result()

        with pilotage.Executor("site.toml") as pool:
            print(*pool.submit(parent).result())
        """
    assert play(local, source, site="[worker]\nshared_filesystem = false") == ["4000000 4000000"]


def test_stopping_a_parent_cancels_its_children_and_a_child_too_big_strands_it(local):
    assert play(
        local,
        """
        def child():
            note("child")
            time.sleep(600)

        def parent(cores):
            here = pilotage.context().options(cores=cores)
            return here.submit(sum, [here.submit(child), here.submit(child)])

        with pilotage.Executor("site.toml") as pool:
            job = pool.submit(parent, 1)
            wait_for("ran")
            job.stop()
            job.exception()
            while (jobs := pool.status()["jobs"]).get("cancelled") != 4:
                time.sleep(0.05)
            error = pool.submit(parent, 64).exception()
            print(type(error).__name__, "64 cores" in str(error))
        """,
    ) == ["SiteError True"]
    assert ran(local) == ["child"]


@pytest.mark.slow
def test_a_waiting_parent_and_its_children_outlive_their_dispatcher(local):
    source = """
        from pilotage.rundir import holder, layout

        def child(n):
            note(n)
            wait_for("gate")
            return n

        def parent():
            note("parent")
            jobs = [pilotage.context().submit(child, n) for n in (1, 2)]
            return sum(job.result() for job in jobs)

        with pilotage.Executor("site.toml", run="run", max_workers=1) as pool:
            job = pool.submit(parent)
            wait_for("ran")
            while "1" not in (HERE / "ran").read_text():
                time.sleep(0.02)
            os.kill(holder.read(layout.Layout("run")).pid, 9)
            (HERE / "gate").touch()
            print(job.result())
        """
    assert play(local, source) == ["3"]
    assert ran(local) == ["1", "2", "parent"]


def test_an_executor_on_its_own_run_is_refused_inside_a_job(local):
    [said] = play(
        local,
        """
        with pilotage.Executor("site.toml", run="run") as pool:
            print(pool.submit(lambda: pilotage.Executor(run="run")).exception())
        """,
    )
    assert "deadlock" in said and "pilotage.context().submit" in said
