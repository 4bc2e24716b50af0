import glob
import hashlib
import os
import random
from pathlib import Path

import pytest

from pilotage.rundir.blobs import CHUNK, BlobStore
from pilotage.wire.messages import DONE, FAILED, TEMPFAIL, Upload
from tests.worker.staging.rig import tree, wired, write

BIG = random.Random(2).randbytes(12 * CHUNK + 5)


def run(rig, files, outputs, job=1):
    node = rig.node()
    write(rig.stage(node, job, outputs=outputs).place.directory, files)
    return node


def test_outputs_appear_only_when_installed_and_leave_no_second_copy(rig):
    outputs = ["deep/er/a b.bam", "plots", "*.log", "**/*.vcf"]
    node = rig.node()
    folder = Path(rig.stage(node, 1, outputs=outputs).place.directory)
    (folder / "deep/er/a b.bam").write_bytes(BIG)
    wanted = {"plots/x/1.png": b"same", "plots/2.png": b"same", "run.log": b"", "v/w/c.vcf": b"v"}
    write(folder, {**wanted, "litter": b"no"})
    (folder / "run.log").chmod(0o700)
    (folder / "plots/none").mkdir()
    wanted["deep/er/a b.bam"] = BIG

    result = rig.finish(node, 1)
    delivery = rig.prepare(outputs, result.detail)
    assert not set(rig.results()) & set(wanted)
    assert delivery.install() == ""

    assert rig.results() == wanted
    assert sorted(result.detail["outputs"]) == sorted(wanted)
    assert (rig.project / "run.log").stat().st_mode & 0o777 == 0o700
    assert (rig.project / "plots/none").is_dir()
    assert tree(rig.layout.root) == {}
    node.release(1, 1)
    rig.until(lambda: not folder.exists())


def test_an_output_whose_name_holds_glob_characters_gets_its_folder_and_comes_back(rig):
    node, outputs = rig.node(), [glob.escape("lane[1]/why?")]
    Path(rig.stage(node, 1, outputs=outputs).place.directory, "lane[1]/why?").write_bytes(b"x")
    assert rig.prepare(outputs, rig.finish(node, 1).detail).install() == ""
    assert rig.results() == {"lane[1]/why?": b"x"}


def test_a_stale_attempts_outputs_change_nothing(rig):
    write(rig.project, {"out": b"current"})
    node = run(rig, {"out": b"stale", "new/b": b"b"}, ["out", "new"])
    rig.prepare(["out", "new"], rig.finish(node, 1).detail).discard()
    assert tree(rig.project) == {"out": b"current"}
    assert not (rig.project / "new").exists()


def test_a_dropped_result_frees_its_uploads(rig):
    detail = rig.finish(run(rig, {"out": b"x"}, ["out"]), 1).detail
    assert list(rig.incoming().values()) == [b"x"]
    rig.transfers.drop(detail)
    rig.until(lambda: not os.listdir(os.path.join(rig.layout.root, "incoming")))


def test_an_untouched_input_that_an_output_glob_matches_is_not_sent_back(rig):
    write(rig.project, {"in.txt": b"in"})
    node = rig.node()
    place = rig.stage(node, 1, inputs=["in.txt"], outputs=["*.txt"]).place
    write(place.directory, {"out.txt": b"out"})
    assert rig.finish(node, 1).detail["outputs"] == ["out.txt"]


def test_a_missing_output_fails_the_job(rig):
    result = rig.finish(run(rig, {"a": b""}, ["a", "b.*"]), 1)
    assert result.verdict == FAILED
    assert result.detail == {"cause": "outputs", "summary": "outputs: the job did not create 'b.*'"}


def test_an_output_that_links_out_of_the_scratch_directory_is_refused(rig, tmp_path):
    write(tmp_path, {"private": b"p"})
    node = rig.node()
    Path(rig.stage(node, 1, outputs=["out"]).place.directory, "out").symlink_to(
        tmp_path / "private"
    )
    result = rig.finish(node, 1)
    assert (result.verdict, rig.uploaded()) == (FAILED, 0)
    assert "through a symbolic link" in result.detail["summary"]


def test_a_results_blob_reaches_the_store_and_stays_cached_on_the_node(rig):
    node = rig.node()
    digest = BlobStore(rig.stage(node, 1, shell=False).place.outgoing).put(BIG)
    assert rig.finish(node, 1, {"blobs": [digest]}).verdict == DONE
    assert Path(rig.store.path(digest)).read_bytes() == BIG
    node.release(1, 1)
    rig.until(lambda: list(rig.tmp.glob(f"*/cache/{digest}")))


def test_an_upload_resumes_with_a_new_dispatcher(rig):
    node = run(rig, {"out": BIG}, ["out"])
    node.collect(1, 1, DONE, None)
    rig.until(lambda: rig.uploaded() >= 8 * CHUNK)
    assert rig.restart_dispatcher() == [(1, 1)]
    assert rig.prepare(["out"], rig.event(1).detail).install() == ""
    assert rig.results() == {"out": BIG}
    assert rig.uploaded() <= len(BIG) + 4 * CHUNK


def test_uploads_are_repeated_until_the_result_is_acknowledged(rig):
    node = run(rig, {"out": b"x"}, ["out"])
    rig.prepare(["out"], rig.finish(node, 1).detail).discard()
    assert rig.restart_dispatcher() == [(1, 1)]
    assert rig.prepare(["out"], rig.event(1).detail).install() == ""
    assert rig.results() == {"out": b"x"}
    node.release(1, 1)
    assert rig.restart_dispatcher() == []


def test_a_result_whose_files_were_installed_just_before_a_crash_is_accepted_again(rig):
    detail = rig.finish(run(rig, {"out": b"x"}, ["out"]), 1).detail
    assert rig.prepare(["out"], detail).install() == ""
    assert rig.prepare(["out"], detail).install() == ""
    write(rig.project, {"out": b"y"})
    assert "'out' did not arrive" in rig.prepare(["out"], detail).install()


def test_an_orphans_outputs_come_back_through_its_spool(rig):
    node = run(rig, {"out": BIG, "empty": b""}, ["out", "empty"])
    node.collect(1, 1, DONE, None)
    verdict, detail, frames = node.orphaned(1, 1)
    spool = [wired(frame) for frame in frames]
    rig.nodes.pop().close()
    for frame in spool[:5] + spool:
        rig.transfers.absorb("orphan", frame)
    assert (verdict, rig.prepare(["out", "empty"], detail).install()) == (DONE, "")
    assert rig.results() == {"out": BIG, "empty": b""}


def test_a_run_directory_that_cannot_store_an_upload_is_not_the_jobs_fault(rig, monkeypatch):
    monkeypatch.setattr("pilotage.worker.staging.files._TRIES", (0, 0))
    write(rig.layout.root, {"incoming": b"in the way"})
    assert rig.finish(run(rig, {"out": b"x"}, ["out"]), 1).verdict == TEMPFAIL


@pytest.mark.parametrize(
    "upload",
    [
        Upload("../../escape", 0, 1, b"x"),
        Upload("0" * 64, 0, 1, b"x"),
        Upload(hashlib.sha256(b"x").hexdigest(), -1, 1, b"x"),
        Upload(hashlib.sha256(b"xy").hexdigest(), 0, 1, b"xy"),
    ],
)
def test_the_dispatcher_keeps_no_upload_that_is_not_what_it_claims(rig, upload):
    answers = []
    rig.transfers.upload("../worker", upload, answers.append)
    assert rig.until(lambda: answers)[0].offset == -1
    assert tree(rig.project.parent) == {}


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("../escape", "leaves the job's directory"),
        ("{base}/escape", "leaves the job's directory"),
        ("link/escape", "through a symbolic link"),
        ("pipeline.toml", "is not among the job's outputs"),
        (".pilotage/run/run.json", "is inside the run directory"),
        ("folder", "but a directory here"),
        (7, "malformed"),
    ],
)
def test_the_dispatcher_installs_nothing_of_a_result_that_names_a_wrong_path(rig, path, words):
    (rig.project / "link").symlink_to(rig.tmp)
    (rig.project / "folder").mkdir()
    (good,) = rig.finish(run(rig, {"out": b"x"}, ["out"]), 1).detail["files"]
    bad = [path.format(base=rig.project.parent) if isinstance(path, str) else path, *good[1:]]
    delivery = rig.prepare(["out", "link", ".pilotage", "folder"], {"files": [good, bad]})
    assert words in delivery.install()
    assert rig.results() == {}
    assert not list(rig.project.parent.rglob("escape"))
