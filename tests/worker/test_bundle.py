import os
import subprocess
import sys
import zipfile

import pilotage
from pilotage.worker import bundle


def from_zip(worker_zip, source, *path, python=sys.executable):
    head = f"import sys; sys.path[:0] = {[str(worker_zip), *path]!r}\n"
    command = [python, "-I", "-S", "-c", head + source]
    return subprocess.run(command, capture_output=True, text=True)


def test_on_a_bare_node_the_submitters_names_import_and_explain_themselves(worker_zip):
    done = from_zip(worker_zip, "from pilotage import Executor, JobError, context; Executor()")
    assert "ImportError: pilotage.Executor needs Pilotage" in done.stderr


def test_the_rest_of_the_package_is_found_where_it_is_installed(worker_zip):
    project = os.path.dirname(os.path.dirname(pilotage.__file__))
    source = "import pilotage; print(pilotage.Executor.__module__, pilotage.context.__module__)"
    done = from_zip(worker_zip, source, project, *sys.path)
    assert done.stdout == "pilotage.client.api.executor pilotage.worker.current\n", done.stderr


def test_every_module_of_the_zip_imports_on_a_bare_python_3_9(worker_zip, python39):
    files = [name for name in zipfile.ZipFile(worker_zip).namelist() if name.endswith(".py")]
    modules = [name[:-3].removesuffix("/__init__").replace("/", ".") for name in files]
    modules.remove("__main__")
    assert {"pilotage.worker.job.main", "pilotage.wire.values", "cloudpickle"} <= set(modules)
    done = from_zip(worker_zip, f"import {', '.join(modules)}", python=python39)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_run_keeps_one_zip_and_replaces_an_old_or_damaged_one(tmp_path):
    (tmp_path / "older.zip").touch()
    path = bundle.install(str(tmp_path))
    built = os.stat(path).st_mtime_ns
    assert os.stat(bundle.install(str(tmp_path))).st_mtime_ns == built
    os.truncate(path, 0)
    assert zipfile.is_zipfile(bundle.install(str(tmp_path)))
    assert os.listdir(tmp_path) == [os.path.basename(path)]
