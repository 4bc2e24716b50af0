"""The code and the values that run are those that were keyed."""

import shutil

import pytest

import pilotage

PRELUDE = """
import importlib, os, pathlib, sys, time
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""
SHARED = "[allocation]\ncores = 1\n"
UNSHARED = SHARED + "[worker]\nshared_filesystem = false\n"


@pytest.fixture
def run(local):
    """Runs a script, and returns what it printed."""

    def run(source, *arguments, **options):
        command = local.script(source)
        command[1].write_text(PRELUDE + command[1].read_text())
        done = local.run(command[0], "-B", command[1], *arguments, check=True, **options)
        return done.stdout.splitlines()

    return run


def attempts(path):
    with pilotage.open(path) as results:
        return [job.attempt for job in results.jobs()]


@pytest.mark.parametrize("site", [SHARED, UNSHARED], ids=["shared", "unshared"])
def test_an_edit_while_jobs_wait_changes_nothing_for_them(local, run, site):
    local.write("site.toml", site)
    names = "model", "package/__init__", "package/part", "space/part", "late", "computed"
    for name in names:
        local.write(f"{name}.py", "def version():\n    return 1\n")
    local.write("fails.py", "def fail():\n    raise KeyError('as submitted')\n")
    source = f"""
        import pilotage, model, package.part, space.part, fails
        def late():
            import late
            return late.version()
        def computed(name):
            return importlib.import_module(name).version()
        with pilotage.Executor("site.toml", run="run") as pool:
            held = pool.options(after=pool.submit(wait_for, os.path.abspath("go")))
            jobs = [held.submit(m.version) for m in (model, package, package.part, space.part)]
            jobs += [held.submit(late), held.submit(computed, "computed")]
            jobs.append(held.submit(lambda: model.__file__ == os.path.join(HERE, "model.py")))
            failing = held.submit(fails.fail)
            for name in {names} + ("fails",):
                pathlib.Path(name + ".py").write_text("def version():\\n    return 22\\n")
            os.remove("model.py")
            pathlib.Path("go").touch()
            print([job.result() for job in jobs], held.submit(model.version).result())
            print("raise KeyError('as submitted')" in str(failing.exception().__cause__))
            print(held.submit(late).result(), held.submit(computed, "computed").result())
    """
    source = source.replace("HERE", repr(str(local.folder)))
    assert run(source) == ["[1, 1, 1, 1, 1, 1, True] 1", "True", "22 22"]


SETTINGS = """
    import dataclasses, functools, os, threading, types, numpy
    SCALE = 1
    CONFIG = {"scale": 1}
    OPTIONS = types.SimpleNamespace(scale=int("1"))
    ARRAY = numpy.ones(100_000, int)
    PID = os.getpid()
    LOCK = threading.Lock()
    READY = threading.Event()
    RESOURCE = None
    _connection = None
    class Model:
        size = 1
        def predict(self):
            return SCALE * self.size
    def configure(scale):
        global SCALE
        SCALE = scale
    def helper():
        return 1
    def connect():
        global _connection
        _connection = _connection or threading.Lock()
        return 1
    def total():
        READY.is_set()
        with LOCK:
            found = Model().predict() * CONFIG["scale"] * OPTIONS.scale * helper() * connect()
        return found * int(ARRAY[-1]) * (RESOURCE is None) * (PID == os.getpid())
"""
CHANGES = [
    "settings.SCALE = N",
    "settings.configure(N)",
    "setattr(settings, 'SCA' + 'LE', N)",
    "settings.CONFIG['scale'] = N",
    "settings.OPTIONS.scale = N",
    "settings.ARRAY[-1] = N",
    "settings.Model.size = N",
    "settings.helper = lambda: N",
    "settings.helper = functools.wraps(first)(lambda: first() * N)",
]


def test_a_value_that_the_script_changed_reaches_the_job(local, run):
    local.write("settings.py", SETTINGS.replace("os.getpid()", "0"))
    source = f"""
        import functools, pilotage, settings
        first = settings.helper
        settings.connect(), settings.READY.set()
        def late():
            import settings
            return settings.total()
        with pilotage.Executor(run="run", max_workers=1) as pool:
            for change in {CHANGES}:
                jobs = []
                for N in 2, 3, 1:
                    exec(change)
                    jobs += [pool.submit(settings.total), pool.submit(late)]
                print([job.result() for job in jobs])
    """
    assert run(source) == ["[2, 2, 3, 3, 1, 1]"] * len(CHANGES)
    before = attempts(local.folder / "run")
    assert run(source) == ["[2, 2, 3, 3, 1, 1]"] * len(CHANGES)
    assert attempts(local.folder / "run") == before


def test_a_changed_value_reaches_arguments_results_shares_and_setup(local, run):
    local.write("settings.py", SETTINGS)
    local.write("derived.py", "import settings\nDOUBLE = 2 * settings.SCALE\n")
    source = """
        import pilotage, settings
        settings.SCALE = 5
        import derived
        with pilotage.Executor(max_workers=1) as pool:
            models = settings.Model(), pool.submit(settings.Model), pool.share(settings.Model())
            print([pool.submit(lambda model: model.predict(), m).result() for m in models])
            print(pool.submit(lambda: derived.DOUBLE).result())
            print(pool.submit(getattr, settings, "SCALE").result())
        with pilotage.Executor(max_workers=1, setup=settings.total) as pool:
            for settings.SCALE in 5, 6, 1:
                print(pool.submit(lambda: pilotage.context().setup).result())
    """
    assert run(source) == ["[5, 5, 5]", "10", "5", "5", "6", "1"]


@pytest.mark.parametrize(
    "start",
    [
        "import settings; settings.configure(2); settings.OPTIONS.scale = 3; import pilotage",
        "import both as settings, pilotage; settings.SCALE = 2; settings.OPTIONS.scale = 3",
    ],
)
def test_a_change_is_seen_in_a_module_that_came_before_pilotage(local, run, start):
    local.write("settings.py", SETTINGS)
    local.write("both.py", "\n    import pilotage" + SETTINGS)
    source = f"{start}\nprint(pilotage.Executor().submit(settings.total).result())"
    assert run(source) == ["6"]


def test_a_result_is_never_reused_for_another_value(local, run):
    local.write("settings.py", SETTINGS.replace("os.getpid()", "0"))
    source = """
        import pilotage, settings
        def late():
            import settings
            return settings.total()
        with pilotage.Executor(run="run") as pool:
            for settings.SCALE in map(int, sys.argv[1:]):
                print(pool.submit(settings.total).result(), pool.submit(late).result())
    """
    assert run(source, 10, 1) == ["10 10", "1 1"]
    local.write("settings.py", SETTINGS.replace("os.getpid()", "0").replace("E = 1", "E = 10"))
    assert run(source, 1, 10) == ["1 1", "10 10"]
    assert run(source, 7) == ["7 7"]


def test_what_jobs_cannot_have_is_refused_by_name(local, run):
    local.write("settings.py", SETTINGS)
    local.write("early.py", "def version():\n    return 1\n")
    source = """
        import early
        pathlib.Path("early.py").write_text("def version():\\n    return 22\\n")
        import pilotage, settings, threading
        settings.RESOURCE = threading.Lock()
        with pilotage.Executor() as pool:
            print(pool.submit(settings.total).exception())
            print(pool.submit(settings.helper).result())
            print(pool.submit(early.version).exception())
            print(pool.submit(importlib.reload(early).version).result())
    """
    value, other, edit, reloaded = run(source)
    assert value.startswith("The script changed settings.RESOURCE, and jobs cannot get that value")
    assert "early.py was edited after this script imported it" in edit
    assert (other, reloaded) == ("1", "22")


def test_a_module_keeps_what_it_took_from_one_that_is_reloaded(local, run):
    local.write("base.py", "K = 1\ndef f():\n    return 1\n")
    local.write("user.py", "from base import K, f\ndef both():\n    return K, f()\n")
    source = """
        import pilotage, base, user
        pathlib.Path("base.py").write_text("K = 22\\ndef f():\\n    return 22\\n")
        importlib.reload(base)
        with pilotage.Executor() as pool:
            print(pool.submit(user.both).result(), user.both(), pool.submit(base.f).result())
    """
    assert run(source) == ["(1, 1) (1, 1) 22"]


def test_a_function_that_autoreload_patched_runs_in_its_new_version(local, run):
    local.write("model.py", "def version():\n    return 1\n")
    source = """
        import pilotage, model
        sys.modules["IPython.extensions.autoreload"] = sys
        with pilotage.Executor(run="run", max_workers=1) as pool:
            print(pool.submit(model.version).result())
            pathlib.Path("model.py").write_text(text := "def version():\\n    return 22\\n")
            exec(text, patched := {})
            model.version.__code__ = patched["version"].__code__
            print(pool.submit(model.version).result())
    """
    assert run(source) == ["1", "22"]


def test_modules_that_importlib_loads_count_and_travel(local, run):
    source = """
        import importlib.util, pilotage
        spec = importlib.util.spec_from_file_location("plugin", "some-where/plugin.py")
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        def constant():
            return importlib.import_module("first").N
        def computed(name):
            return importlib.import_module(f"models.{name}").N
        with pilotage.Executor(run="run", max_workers=1) as pool:
            jobs = pool.submit(plugin.n), pool.submit(constant), pool.submit(computed, "a")
            print([job.result() for job in jobs])
    """
    for name in "first.py", "models/a.py", "some-where/plugin.py":
        local.write(name, "N = 1\ndef n():\n    return N\n")
    assert run(source) == run(source) == ["[1, 1, 1]"]
    local.write("models/a.py", "N = 2\n")
    assert run(source) == ["[1, 1, 2]"]
    assert attempts(local.folder / "run") == [1, 1, 2]
    local.write("first.py", "N = 3\n")
    assert run(source) == ["[1, 3, 2]"]


@pytest.mark.parametrize("command", [["-m", "study.train"], ["scripts/train.py"]])
def test_a_package_travels_wherever_it_lies(local, command):
    local.write("site.toml", UNSHARED)
    local.write("src/study/__init__.py", "")
    local.write("src/study/model.py", "def double(n):\n    from . import two\n    return two.N * n")
    local.write("src/study/two.py", "N = 2")
    source = """
        import pilotage
        from study.model import double
        with pilotage.Executor("site.toml") as pool:
            job = pool.submit(double, 21)
            print(job.result(), pool.submit(os.path.exists, "site.toml").result())
    """
    for name in "src/study/train.py", "scripts/train.py":
        local.write(name, "\n        import os" + source)
    done = local.run(local.interpreter, *command, env={"PYTHONPATH": "src"}, check=True)
    assert done.stdout == "42 False\n"


def test_a_job_runs_again_when_a_variable_that_it_names_has_changed(local, run):
    local.write("late.py", "import os\nCUT = os.environ.get('CUT')\n")
    source = """
        import pilotage
        NAME = "CUT"
        def late():
            import late
            return late.CUT
        functions = [
            lambda: os.environ.get("CUT"), lambda: os.getenv(NAME), late,
            lambda: os.popen("echo $CUT").read().strip(), lambda: os.getenv("TERM") and "other",
        ]
        with pilotage.Executor(run="run", max_workers=1) as pool:
            jobs = [*map(pool.submit, functions), pool.submit(lambda n: os.getenv(n), "CUT")]
            print(*(job.result() for job in jobs), pool.shell("printf %s ${CUT-}").result().stdout)
    """
    assert run(source, env={"CUT": 1, "TERM": "a"}) == ["1 1 1 1 other 1 1"]
    assert run(source, env={"CUT": 1, "TERM": "b", "UNNAMED": 1}) == ["1 1 1 1 other 1 1"]
    assert attempts(local.folder / "run") == [1] * 7
    assert run(source, env={"CUT": 2, "TERM": "a"}) == ["2 2 2 2 other 2 2"]
    assert run(source, env={"TERM": "a"}) == ["None None None  other None "]
    assert attempts(local.folder / "run") == [3, 3, 3, 3, 1, 3, 3]


@pytest.mark.slow
def test_an_unseeded_global_generator_is_no_part_of_a_key_or_a_job(local, run):
    source = """
        import pilotage, numpy, scipy.stats
        with pilotage.Executor(run="run", max_workers=1) as pool:
            jobs = [pool.submit(lambda prior: prior.rvs(), scipy.stats.norm()) for _ in range(5)]
            numpy.random.seed(int(sys.argv[1]))
            seeded = pool.submit(lambda prior: prior.rvs(), prior := scipy.stats.norm())
            print(len({job.result() for job in jobs}), seeded.result() == prior.rvs())
    """
    assert run(source, 1) == run(source, 2) == ["5 True"]
    assert len(attempts(local.folder / "run")) == 7


def test_keys_do_not_depend_on_where_the_project_is(local):
    local.write("first/model.py", "import os\ndef f():\n    import late\n    return __file__")
    local.write("first/late.py", "")
    source = """
        import os, pilotage, model
        class Point: pass
        with pilotage.Executor(run="run") as pool:
            jobs = pool.submit(model.f), pool.submit(id, Point()), pool.submit(lambda: __file__)
            print([job.key for job in jobs])
    """
    local.write("first/main.py", source)
    shutil.copytree(local.folder / "first", local.folder / "second")
    command = local.interpreter, "main.py"
    before = local.run(*command, cwd=local.folder / "first", check=True).stdout
    assert local.run(*command, cwd=local.folder / "second", check=True).stdout == before
    moved = (local.folder / "first").rename(local.folder / "moved")
    assert local.run(*command, cwd=moved, check=True).stdout == before
    assert attempts(moved / "run") == [1, 1, 1]


def test_why_names_the_part_of_a_key_that_differs(local, run):
    source = """
        import pilotage
        SCALE = 1
        def helper(): return 10
        def simulate(prior, seed): return helper() * SCALE
        with pilotage.Executor(run="run", max_workers=1) as pool:
            for seed in 5, 6:
                pool.submit(simulate, range(100), seed=seed)
            pool.submit(simulate, "plain", 7)
    """

    def why(job):
        return local.pilotage("why", "run", job, check=True).stdout.replace("\n", " ")

    run(source)
    assert "nearest" not in why(2)
    run(source := source.replace("100", "101").replace("7)", "8)"))
    assert "call is job 1. This one differs in: argument 1." in why(4)
    assert "call is job 3. This one differs in: argument 2 (8, was 7)." in why(6)
    run(source.replace("= 1", "= 2").replace("return 10", "return 11"))
    assert "job 6. This one differs in: the code of helper; the value of SCALE." in why(9)


def test_a_queued_job_of_a_copied_project_has_its_module_in_the_copy(local):
    local.write("first/model.py", "def place():\n    return __file__")
    source = """
        import os, pilotage, model
        pool = pilotage.Executor(run="run")
        pool.options(after=pool.shell("test -e go")).submit(model.place).exception()
    """
    local.run(local.interpreter, local.write("first/main.py", source), cwd=local.folder / "first")
    copy = shutil.copytree(local.folder / "first", local.folder / "second", symlinks=True)
    (copy / "go").touch()
    local.pilotage("resubmit", "run", "--failed", cwd=copy, check=True)
    with pilotage.open(copy / "run") as results:
        assert results.result(2) == str(copy / "model.py")


def test_many_calls_of_a_function_that_imports_a_module_share_one_stamp(local, run):
    source = """
        import pilotage
        from pilotage.client.submit import calls
        made, stamp = [], calls.stamp
        calls.stamp = lambda parts: made.append(parts) or stamp(parts)
        def times(number):
            import helper
            return number * helper.N
        with pilotage.Executor(run="run") as pool:
            print(sum(job.result() for job in [pool.submit(times, n) for n in range(100)]))
        print(len(made) < 10)
    """
    local.write("helper.py", "N = 1\n")
    assert run(source) == ["4950", "True"]
    local.write("helper.py", "N = 20\n")
    assert run(source) == ["99000", "True"]
