"""A job runs the code and sees the values that its script had at `submit`."""

import errno
import importlib
import random
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import pilotage
from pilotage.client.submit import picklers
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore


def printed(folder, source):
    (folder / "script.py").write_text("import pilotage\n" + textwrap.dedent(source))
    command = [sys.executable, "script.py"]
    return subprocess.check_output(command, cwd=folder, text=True).splitlines()


def test_a_class_is_as_it_was_at_submit_and_no_result_changes_it(tmp_path):
    source = """
        class Model:
            def step(self):
                self.rate = RATE
                return self
        def read(*_):
            return Model.size
        with pilotage.Executor(max_workers=1) as pool:
            rates = []
            for RATE in 1, 2, 3:
                rates.append(pool.submit(Model().step).result().rate)
            print(rates)
            jobs = []
            for Model.size in 1, 2, 1, 2:
                jobs.append(pool.submit(read))
            earlier, shared = pool.submit(Model), pool.share(Model())
            Model.size = 3
            jobs += [pool.submit(read, earlier), pool.submit(read, shared)]
            jobs.append(pool.submit(getattr, shared, "size"))
            print([job.result() for job in jobs], earlier.result().size)
    """
    assert printed(tmp_path, source) == ["[1, 2, 3]", "[1, 2, 1, 2, 3, 3, 2] 3"]


def test_a_job_can_pickle_the_scripts_code_and_give_it_to_any_kind_of_process(tmp_path):
    source = """
        import concurrent.futures, dataclasses, multiprocessing
        @dataclasses.dataclass
        class Point:
            x: int
        def twice(point):
            return dataclasses.replace(point, x=2 * point.x)
        def job(method, function, point):
            context = multiprocessing.get_context(method)
            with concurrent.futures.ProcessPoolExecutor(1, context) as inner:
                return inner.submit(function, point).result()
        with pilotage.Executor(max_workers=1) as pool:
            for method in "fork", "spawn", "forkserver":
                print(pool.submit(job, method, twice, Point(1)).result())
    """
    assert printed(tmp_path, source) == ["Point(x=2)"] * 3


def test_an_edited_module_reaches_jobs_after_a_reload_or_from_a_new_executor(tmp_path, monkeypatch):
    (file := tmp_path / "edited.py").write_text("def answer(): return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    edited = importlib.import_module("edited")

    def job():
        return edited.answer()

    def imports_late():
        import edited

        return edited.answer()

    with pilotage.Executor(run=tmp_path / "run", max_workers=1) as pool:
        assert pool.submit(job).result() == 1
        file.write_text("def answer(): return 22\n")
        importlib.reload(edited)
        assert pool.submit(job).result() == 22
        file.write_text("def answer(): return 333\n")
        with pilotage.Executor(run=tmp_path / "run") as other:
            assert other.submit(imports_late).result() == 333
    del sys.modules["edited"]


@pytest.mark.parametrize("function", [random.random, random.gauss, np.random.normal])
def test_a_random_function_does_not_take_its_generator_along(tmp_path, function):
    store = BlobStore(str(tmp_path))
    assert values.unpack(picklers.Packer(store, lasting=False).pack(function), store) is function


class Diverged(ValueError):
    def __init__(self, step, *, loss):
        super().__init__(f"loss {loss} at step {step}")
        self.step = step


class Missing(OSError):
    def __init__(self, path):
        super().__init__(errno.ENOENT, "no sample", path)


@pytest.mark.parametrize(
    "error",
    [
        Diverged(3, loss=9),
        Missing("a.fq"),
        subprocess.CalledProcessError(1, cmd="x"),
        np.exceptions.AxisError(3, 2),
    ],
)
def test_an_exception_with_its_own_init_stays_itself(tmp_path, error):
    store = BlobStore(str(tmp_path))
    copy = values.unpack(values.pack(error, store)[0], store)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
