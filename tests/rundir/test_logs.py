import socket
from pathlib import Path

from pilotage.rundir import logs
from pilotage.rundir.layout import Layout


def test_each_host_has_its_own_log_and_an_old_one_is_kept(tmp_path, monkeypatch):
    (tmp_path / "dispatcher.log").write_text("old")
    for host in ("a", "b"):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        layout = Layout(str(tmp_path))
        Path(layout.log).write_text(host)
        logs.point_at_this_host(layout)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "dispatcher-earlier.log": "old",
        "dispatcher.a.log": "a",
        "dispatcher.b.log": "b",
        "dispatcher.log": "b",
    }
