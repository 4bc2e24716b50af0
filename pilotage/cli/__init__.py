"""The `pilotage` command: it reads arguments and prints, and leaves the rules to other folders."""

import io
import os
import signal
import sys
from typing import NoReturn

from pilotage.base.errors import DataError, PilotageError, Tempfail, limit_reached


def main() -> NoReturn:
    from pilotage.cli.app import app
    from pilotage.cli.display.terminal import tell

    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The shell closed it, as with 2>&-.
            setattr(sys, name, open(os.devnull, mode, errors="replace"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As Python does for stderr.
    try:
        app(prog_name="pilotage")
    except PilotageError as error:
        tell(str(error))
        sys.exit(error.exit_code)
    except (OSError, RuntimeError) as error:
        if limit := limit_reached(error):
            tell(f"Pilotage cannot go on: {limit}. Raise it or end other work, and try again.")
            sys.exit(Tempfail.exit_code)
        if not isinstance(error, OSError):
            raise
        tell(f"{error.filename or 'pilotage'}: {error.strerror or error}.")
        sys.exit(1)
    except UnicodeEncodeError as error:
        tell(f"The locale cannot spell {error.object[:200]!r}. Set PYTHONUTF8=1, and try again.")
        sys.exit(DataError.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        # A reader such as `head` may have closed the pipe. Python would complain of that at exit.
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(0)
