"""The `pilotage` command."""

import contextlib
import io
import os
import signal
import sys
import time
from typing import NoReturn

from pilotage.wire.errors import PilotageError

# When the command began. The process may be far older, since a shell can exec its last command.
BEGAN = time.time()


def main() -> NoReturn:
    from pilotage.cli.app import app
    from pilotage.cli.terminal import tell

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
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
