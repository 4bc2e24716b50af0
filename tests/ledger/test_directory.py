import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from pilotage.base.errors import DataError, PilotageError
from pilotage.ledger import credentials, directory
from tests.ledger.helpers import AWKWARD


def test_a_run_is_private_and_is_found_again(tmp_path):
    (tmp_path / AWKWARD).mkdir(0o755)
    run = directory.create(tmp_path / AWKWARD, temporary=True)
    paths = run.layout.root, run.layout.peer_key, run.layout.dispatcher_key
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in paths] == [0o700, 0o600, 0o600]
    assert directory.find(run.layout.root)[1:] == (run.id, True)
    assert directory.create(run.layout.root)[1:] == (run.id, True)


def test_eight_creators_at_once_agree_on_one_run(tmp_path, monkeypatch):
    together, issue = Barrier(8), credentials.issue
    monkeypatch.setattr(credentials, "issue", lambda id: (together.wait(), issue(id))[1])
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(directory.create, [tmp_path / "new" / "run"] * 8))
    assert len({run.id for run in runs}) == 1
    assert not list(tmp_path.rglob(".new-*"))


def test_a_creation_that_was_cut_short_is_finished_by_the_next(tmp_path):
    run = directory.create(tmp_path)
    os.unlink(run.layout.identity)
    os.rmdir(run.layout.hold)
    assert directory.create(tmp_path).id == run.id
    assert os.path.isdir(run.layout.hold)


@pytest.mark.parametrize("name", ["thesis.tex", "run.json", "credentials"])
def test_a_folder_with_other_things_in_it_is_refused_and_left_alone(name, tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / name).write_text("[]")
    for call in (directory.create, directory.find):
        with pytest.raises(DataError, match="is not a Pilotage run"):
            call(tmp_path)
    assert os.listdir(tmp_path) == [name]
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


def test_a_file_is_no_place_for_a_run(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match="Choose another path"):
        directory.create(tmp_path / "file")


@pytest.mark.parametrize(
    ("number", "code", "advice"), [(errno.EDQUOT, 75, "make room"), (errno.EROFS, 65, "write to")]
)
def test_a_disk_that_refuses_is_explained(number, code, advice, tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(PilotageError, match=advice) as caught:
        directory.create(tmp_path)
    assert caught.value.exit_code == code
    assert not list(Path(tmp_path).iterdir())


def test_opening_an_existing_run_does_not_import_cryptography(layout):
    script = (
        "import sys; from pilotage.ledger import directory, hold, reader;"
        "directory.create(sys.argv[1]); sys.exit('cryptography' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, layout.root], check=True)
