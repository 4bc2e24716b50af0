import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from pilotage.dispatch.effects import manifests
from pilotage.rundir.blobs import CHUNK, BlobStore
from pilotage.wire.messages import FAILED, NODE_FAULT, TEMPFAIL, Fetch, Stage
from tests.worker.staging.rig import tree, write

BIG = random.Random(1).randbytes(12 * CHUNK + 17)


def test_a_job_without_files_is_ready_at_once_and_its_result_waits_for_nothing(rig):
    node = rig.node()
    place = rig.lease(node, 1, shell=False)
    assert os.path.isdir(place.directory)
    assert not node.collect(1, 1, "done", None)
    assert node.poll() == []


def test_files_directories_and_globs_arrive_with_their_modes(rig):
    wanted = {
        "a [1] $(x).txt": b"literal",
        "index.1": b"one",
        "index.2": b"",
        "data/.hidden": b"h",
        "data/deep/é": BIG,
        "tool.sh": b"echo",
    }
    write(rig.project, {**wanted, "other": b"no"})
    (rig.project / "tool.sh").chmod(0o750)
    (rig.project / "data/empty").mkdir()
    (rig.project / "alias").symlink_to("other")
    inputs = ["a [1] $(x).txt", "index.*", "./data/", "tool.sh", "alias", "none-*"]

    folder = Path(rig.stage(rig.node(), 1, inputs=inputs).place.directory)

    assert tree(folder) == {**wanted, "alias": b"no"}
    assert (folder / "tool.sh").stat().st_mode & 0o777 == 0o750
    assert (folder / "data/empty").is_dir()


def test_the_run_and_its_credentials_stay_behind_when_the_whole_directory_is_an_input(rig):
    write(rig.project, {"a": b"a", ".pilotage/run/credentials/dispatcher.pem": b"secret"})
    assert tree(rig.stage(rig.node(), 1, inputs=["."]).place.directory) == {"a": b"a"}


def test_content_crosses_once_per_node_however_many_workers_and_jobs_want_it(rig):
    write(rig.project, {"big": BIG})
    workers = [rig.node(), rig.node()]
    for job in range(4):
        rig.lease(workers[job % 2], job, inputs=["big"])
    for job in range(4):
        assert tree(rig.event(job).place.directory) == {"big": BIG}
    assert rig.count(Fetch) == 13


def test_a_job_that_writes_to_its_input_harms_no_other(rig):
    write(rig.project, {"in": b"original"})
    node = rig.node()
    with open(Path(rig.stage(node, 1, inputs=["in"]).place.directory, "in"), "r+b") as file:
        file.write(b"scribble")
    assert tree(rig.stage(node, 2, inputs=["in"]).place.directory) == {"in": b"original"}
    assert rig.count(Fetch) == 1


def test_an_edited_input_is_sent_again(rig):
    node = rig.node()
    for job, content in enumerate([b"first", b"and second"]):
        write(rig.project, {"in": content})
        assert tree(rig.stage(node, job, inputs=["in"]).place.directory) == {"in": content}


def test_an_input_that_is_replaced_while_it_travels_arrives_whole(rig):
    write(rig.project, {"big": BIG})
    rig.lease(rig.node(), 1, inputs=["big"])
    rig.until(lambda: rig.count(Fetch) >= 3)
    write(rig.project, {"new": BIG[::-1]})
    (rig.project / "new").rename(rig.project / "big")
    assert tree(rig.event(1).place.directory) == {"big": BIG[::-1]}


def test_a_download_resumes_from_a_new_dispatcher(rig):
    write(rig.project, {"big": BIG})
    rig.lease(rig.node(), 1, inputs=["big"])
    rig.until(lambda: rig.count(Fetch) >= 7)
    rig.restart_dispatcher()
    assert tree(rig.event(1).place.directory) == {"big": BIG}
    assert sum(isinstance(m, Fetch) and m.offset == 0 for m in rig.sent) == 1


def test_the_cache_evicts_down_to_its_bound_but_never_what_a_lease_needs(rig):
    node = rig.node(limit=2500)
    digests = [rig.store.put(bytes([n]) * 1000) for n in range(10)]
    for job, digest in enumerate(digests):
        rig.stage(node, job, blobs=[digest])
        if job:
            node.release(job, 1)
    (cache,) = rig.tmp.glob("*/cache")
    rig.until(lambda: len(os.listdir(cache)) == 3)
    assert Path(BlobStore(node.blobs).path(digests[0])).read_bytes() == bytes(1000)
    assert rig.lease(node, 20, blobs=[digests[0]]) is not None


def test_a_lease_given_up_in_mid_download_leaves_nothing_and_blocks_nobody(rig):
    write(rig.project, {"big": BIG})
    node = rig.node()
    rig.lease(node, 1, inputs=["big"])
    rig.until(lambda: rig.count(Fetch) >= 2)
    node.release(1, 1)
    assert tree(rig.stage(node, 2, inputs=["big"]).place.directory) == {"big": BIG}
    rig.until(lambda: not list(rig.tmp.glob("*/worker-*/job-1-*")))
    assert rig.news == []


def test_the_last_worker_clears_the_node_even_of_a_dead_workers_files(rig):
    start = f"import os, pilotage.worker.staging.files as f; f.Files(int, {str(rig.tmp)!r})"
    crash = f"{start}; os._exit(0)"
    first, last = rig.node(), rig.node()
    subprocess.run([sys.executable, "-c", crash], check=True)
    digest = rig.store.put(b"blob")
    rig.stage(first, 1, blobs=[digest])
    rig.nodes.pop(0).close()
    assert rig.lease(last, 2, blobs=[digest]) is not None
    rig.nodes.pop().close()
    assert os.listdir(rig.tmp) == []


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"inputs": ["../secret"]}, "'../secret' leaves the job's directory"),
        ({"inputs": ["out"]}, "'out' leaves the job's directory through a symbolic link"),
        ({"inputs": ["folder"]}, "'folder/out' leaves the job's directory through a symbolic"),
        ({"inputs": ["loop"]}, "'loop/back' is a symbolic link to a directory that holds it"),
        ({"inputs": ["pipe"]}, "'pipe' is a broken link, a pipe or a device"),
        ({"inputs": ["missing"]}, "there is no 'missing' in"),
        ({"inputs": ["lane[[]1]"]}, "there is no 'lane[1]' in"),
        ({"outputs": ["/absolute"]}, "'/absolute' leaves the job's directory"),
        ({"outputs": ["a/../../b"]}, "'a/../../b' leaves the job's directory"),
    ],
)
def test_a_path_that_cannot_travel_fails_the_job_before_it_starts(rig, extra, words):
    write(rig.project.parent, {"secret": b"s", "project/folder/a": b"", "project/loop/a": b""})
    (rig.project / "out").symlink_to("../secret")
    (rig.project / "folder/out").symlink_to("../../secret")
    (rig.project / "loop/back").symlink_to(".")
    os.mkfifo(rig.project / "pipe")
    staged = rig.stage(rig.node(), 1, **extra)
    assert (staged.place, staged.verdict, staged.detail["cause"]) == (None, FAILED, *extra)
    assert words in staged.detail["summary"]


def test_an_absolute_input_is_the_nodes_own_file_and_is_not_copied(rig, tmp_path):
    write(tmp_path, {"reference": b"r"})
    node = rig.node()
    assert tree(rig.stage(node, 1, inputs=[str(tmp_path / "reference")]).place.directory) == {}
    staged = rig.stage(node, 2, inputs=[str(tmp_path / "absent")])
    assert staged.verdict == NODE_FAULT
    assert "an absolute path is not copied" in staged.detail["summary"]


def test_a_damaged_blob_is_never_given_to_a_job(rig, monkeypatch):
    monkeypatch.setattr("pilotage.worker.staging.files._TRIES", (0, 0))
    digest = rig.store.put(b"right")
    Path(rig.store.path(digest)).write_bytes(b"wrong")
    staged = rig.stage(rig.node(), 1, blobs=[digest])
    assert (staged.place, staged.verdict) == (None, TEMPFAIL)


@pytest.mark.parametrize("fetch", [Fetch("../run.json", 0), Fetch("0" * 64, 0), Fetch("", -1)])
def test_the_dispatcher_serves_only_blobs_and_listed_files(rig, fetch):
    rig.store.put(b"blob")
    write(rig.layout.root, {"run.json": b"{}"})
    answers = []
    rig.transfers.fetch(fetch, answers.append)
    assert rig.until(lambda: answers)[0][2:] == (-1, b"")


def test_the_modules_beside_the_script_travel_once(rig):
    modules = {"helper.py": b"1", "pkg/__init__.py": b"", "pkg/sub/m.py": b"2", "bare/n.py": b"3"}
    others = {"data.csv": b"", "env/pyvenv.cfg": b"", "env/x.py": b"", ".git/h.py": b""}
    write(rig.project, modules | others)
    rig.context = rig.context._replace(home=str(rig.project))
    node = rig.node()
    folder = rig.stage(node, 1, shell=False).place.modules
    assert tree(folder) == modules
    assert rig.lease(node, 2, shell=False).modules == folder
    assert rig.count(Stage) == 1


def test_past_the_limit_the_nearest_modules_travel(rig, monkeypatch):
    monkeypatch.setattr(manifests, "MAX_MODULES", 2)
    write(rig.project, {"a/x.py": b"", "pkg/__init__.py": b"", "z.py": b""})
    rig.context = rig.context._replace(home=str(rig.project))
    place = rig.stage(rig.node(), 1, shell=False).place
    assert set(tree(place.modules)) == {"z.py", "pkg/__init__.py"}
