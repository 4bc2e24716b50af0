"""What about this host would harm a run: how its folder is mounted, and what logout does."""

import configparser
import contextlib
import getpass
from collections.abc import Iterator
from pathlib import Path

import psutil

_SOFT = (
    "so a write fails when the server is slow or restarts, and a job's output may be cut short. "
    "Ask for a hard mount, or work on another file system."
)
_RISKY_OPTIONS = {
    "nocto": "so a host may read an old copy of a file. Jobs could get old inputs, and two hosts "
    "could dispatch one run. Ask for a mount without it, or work on another file system.",
    "soft": _SOFT,
    "softerr": _SOFT,
}
# From the lowest priority to the highest.
_SYSTEMD = ("usr/lib/systemd", "usr/local/lib/systemd", "run/systemd", "etc/systemd")


def mount_warnings(folder: Path) -> Iterator[str]:
    real = folder.resolve()
    above = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    # Of several mounts at one place, as an automounter leaves them, the last is the visible one.
    for mount in sorted(above, key=lambda mount: len(mount.mountpoint))[-1:]:
        if mount.fstype == "afs":
            yield f"{mount.mountpoint} is on AFS, so a run stops when your token ends. Renew it."
        for option in mount.opts.split(",") if mount.fstype.startswith("nfs") else ():
            if option in _RISKY_OPTIONS:
                yield f"{mount.mountpoint} is mounted with {option}, {_RISKY_OPTIONS[option]}"


def logout_kills(root: Path = Path("/")) -> bool:
    """Whether systemd-logind is set to kill this user's processes when their session ends."""
    folders = [root / folder for folder in _SYSTEMD]
    main = [path for folder in folders for path in folder.glob("logind.conf")][-1:]
    extra = {path.name: path for folder in folders for path in folder.glob("logind.conf.d/*.conf")}
    settings = configparser.ConfigParser(strict=False, interpolation=None)
    for path in [*main, *(extra[name] for name in sorted(extra))]:
        with contextlib.suppress(configparser.Error, UnicodeError):  # logind skips bad lines too.
            settings.read(path, encoding="utf-8")

    def words(key: str, default: str = "") -> list[str]:
        return settings.get("Login", key, fallback=default).split()

    user = getpass.getuser()
    if user in words("KillExcludeUsers", "root"):
        return False
    if only := words("KillOnlyUsers"):
        return user in only
    return "".join(words("KillUserProcesses")).lower() in ("1", "yes", "y", "true", "t", "on")
