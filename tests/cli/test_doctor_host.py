from pathlib import Path
from types import SimpleNamespace

import pytest

from pilotage.cli.commands.doctor import host

ORDINARY = "rw,relatime,vers=4.2,hard,proto=tcp,timeo=600"


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("/home/ada", []),
        ("/data/x", ["/data is mounted with soft,", "/data is mounted with nocto,"]),
        ("/data/safe/x", []),
        ("/database", []),
        ("/afs/cern.ch", ["/afs is on AFS"]),
    ],
)
def test_only_the_mount_that_holds_the_folder_is_judged(monkeypatch, folder, words):
    mounts = [
        SimpleNamespace(mountpoint=place, fstype=kind, opts=options)
        for place, kind, options in (
            ("/", "ext4", "rw"),
            ("/home", "nfs4", f"{ORDINARY},softreval"),
            ("/data", "autofs", "rw"),
            ("/data/safe", "nfs4", ORDINARY),
            ("/data", "nfs", "rw,vers=3,soft,nocto"),
            ("/afs", "afs", "rw"),
        )
    ]
    monkeypatch.setattr(host.psutil, "disk_partitions", lambda all: mounts)
    warnings = list(host.mount_warnings(Path(folder)))
    assert [text[: len(start)] for text, start in zip(warnings, words, strict=True)] == words


MAIN, EXTRA = "etc/systemd/logind.conf", "usr/lib/systemd/logind.conf.d/50-site.conf"


@pytest.mark.parametrize(
    ("files", "kills"),
    [
        ({}, False),
        ({MAIN: "#KillUserProcesses=yes"}, False),
        ({MAIN: "KillUserProcesses = Yes\nstray words"}, True),
        ({MAIN: "KillUserProcesses=no", EXTRA: "KillUserProcesses=1"}, True),
        ({EXTRA: "KillUserProcesses=1", EXTRA.replace("usr/lib", "etc"): ""}, False),
        ({MAIN: "KillUserProcesses=yes\nKillExcludeUsers=root ada"}, False),
        ({MAIN: "KillUserProcesses=yes\nKillOnlyUsers=bob"}, False),
        ({MAIN: "KillOnlyUsers=bob ada"}, True),
    ],
)
def test_loginds_settings_are_read_as_it_reads_them(local, monkeypatch, files, kills):
    monkeypatch.setenv("LOGNAME", "ada")
    for name, text in files.items():
        local.write(name, f"[Login]\n{text}\n")
    assert host.logout_kills(local.folder) == kills
