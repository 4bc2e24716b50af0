"""What a run records about the code that was run."""

import platform
import subprocess

import pilotage


def facts(folder: str) -> dict[str, str]:
    """The versions in use, and the git commit of the code in `folder` if it has one."""
    found = {"pilotage": pilotage.__version__, "python": platform.python_version()}
    if commit := _git(folder, "rev-parse", "HEAD"):
        edited = _git(folder, "status", "--porcelain", "--untracked-files=no")
        found["git"] = f"{commit}-dirty" if edited else commit
    return found


def _git(folder: str, *arguments: str) -> str:
    try:
        reply = subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=5,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return reply.stdout.decode(errors="replace").strip()
