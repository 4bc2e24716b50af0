"""`[worker] environment`: an archive is unpacked once per node, and its Python runs the worker."""

import os
import pwd
import shutil
import sys

import pytest

from pilotage import launcher
from pilotage.site import Site, Worker

WORKER = "import os; print(os.environ.get('PACKED'), os.environ['PATH'].split(':')[0])"


def pack(local, form="gztar", *, inside=".", word="yes", unpack="true"):
    """An archive laid out as conda-pack does it. Its conda-unpack notes where it ran."""
    programs = {
        "python": f'#!/bin/sh\nexec {sys.executable} "$@"',
        "conda-unpack": f'#!/bin/sh\n{unpack} && pwd >> "{local.folder}/unpacked"',
        "activate": f"export PACKED={word}",
    }
    for name, text in programs.items():
        local.write(f"source/{inside}/bin/{name}", text).chmod(0o755)
    return shutil.make_archive(local.folder / "an env's $(name)", form, local.folder / "source")


def start(local, archive, **variables):
    folder = local.write("allocation/worker.zip", WORKER).parent
    site = Site(worker=Worker(environment=archive))
    (local.folder / "tmp dir").mkdir(exist_ok=True)
    script = launcher.script(site, folder).replace("place /var/tmp", f"place {local.folder}/var")
    return local.popen("bash", "-c", script, env={"TMPDIR": local.folder / "tmp dir", **variables})


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out.strip().split(" ", 1)


def unpacked(local):
    return (local.folder / "unpacked").read_text().splitlines()


@pytest.mark.parametrize(("form", "inside"), [("gztar", "."), ("tar", "env"), ("zip", ".")])
def test_racing_workers_unpack_it_once_and_use_it_where_it_was_unpacked(local, form, inside):
    if form == "zip" and not shutil.which("unzip"):
        pytest.skip("unzip is not installed")
    archive = pack(local, form, inside=inside)
    seen = [finish(racer) for racer in [start(local, archive) for _ in range(4)]]
    [place] = unpacked(local)
    assert seen == [["yes", f"{place}/bin"]] * 4


@pytest.mark.parametrize(("owner", "copies"), [(pwd.getpwuid(os.getuid()).pw_name, 1), ("ann", 2)])
def test_htcondor_jobs_share_a_copy_only_under_their_owners_account(local, owner, copies):
    archive, ad = pack(local), local.write("job.ad", f'Owner = "{owner}"\n')
    for slot in "ab":
        scratch = local.write(f"{slot}/file", "").parent
        job = start(local, archive, TMPDIR=scratch, _CONDOR_SCRATCH_DIR=scratch, _CONDOR_JOB_AD=ad)
        assert finish(job)[0] == "yes"
        shutil.rmtree(scratch)
    assert len(unpacked(local)) == copies


def test_without_locks_racers_still_end_up_sharing_one_whole_copy(local):
    local.write("broken/flock", "#!/bin/sh\nexit 1").chmod(0o755)
    # Neither may publish before both have unpacked.
    both = f'touch "{local.folder}/at.$$"; until [ $(ls "{local.folder}"/at.* | wc -l) = 2 ]'
    archive = pack(local, unpack=f"{both}; do sleep 0.05; done")
    path = f"{local.folder}/broken:{os.environ['PATH']}"
    first, second = [finish(racer) for racer in [start(local, archive, PATH=path) for _ in "12"]]
    assert first == second
    assert [f"{place}/bin" for place in unpacked(local) if os.path.exists(place)] == [first[1]]


def test_a_changed_archive_is_unpacked_anew(local):
    for word in ("old", "new"):
        assert finish(start(local, pack(local, word=word)))[0] == word


@pytest.mark.parametrize("fault", ["absent", "garbage", "truncated", "unpack"])
def test_an_unusable_archive_is_a_site_error_and_leaves_no_copy(local, fault):
    archive = pack(local, unpack="false" if fault == "unpack" else "true")
    if fault == "absent":
        os.unlink(archive)
    elif fault == "garbage":
        local.write(archive, "not an archive")
    elif fault == "truncated":
        os.truncate(archive, os.path.getsize(archive) // 2)
    process = start(local, archive)
    assert "worker.environment c" in process.communicate()[1]
    assert process.returncode == 78
    assert not [path for path in local.folder.glob("tmp dir/*/*") if path.is_dir()]


def test_a_cache_that_is_not_the_users_own_folder_is_refused(local):
    (local.folder / "tmp dir").mkdir()
    (local.folder / f"tmp dir/pilotage-environments-{os.getuid()}").symlink_to(local.folder)
    assert "is not a folder of yours" in start(local, pack(local)).communicate()[1]
