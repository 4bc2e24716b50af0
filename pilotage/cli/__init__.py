"""The `pilotage` command."""

import codecs
import contextlib
import io
import locale
import os
import signal
import sys
import time
from typing import NoReturn

from pilotage.base.errors import PilotageError

# When the command began. The process may be far older, since a shell can exec its last command.
BEGAN = time.time()


def _insist_on_utf8() -> None:
    """Pipelines name files in any alphabet. The dispatcher and the workers inherit the setting."""
    if sys.getfilesystemencoding() != "utf-8" and os.environ.get("PYTHONUTF8") != "1":
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONUTF8": "1"})


def main() -> NoReturn:
    _insist_on_utf8()
    from pilotage.cli.app import app
    from pilotage.cli.display.terminal import spell_out, tell

    codecs.register_error("pilotage", spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = locale.getencoding() if stream.isatty() else None
            stream.reconfigure(encoding=encoding, errors="pilotage")
    try:
        app(prog_name="pilotage")
    except PilotageError as error:
        tell(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        tell(f"{error.filename or 'pilotage'}: {error.strerror or error}.")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        # Whoever read our output has what they wanted, and Python must not complain at exit.
        with contextlib.suppress(AttributeError):
            try:
                sys.stdout.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(0)
