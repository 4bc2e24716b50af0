"""`run --detach` hands the work to a process that outlives the terminal."""

import os
import subprocess
import sys

from pilotage.cli.commands.background import start_dispatcher, visiting
from pilotage.cli.commands.run.follow import Work, check_owner
from pilotage.cli.display.terminal import command, tell
from pilotage.pipeline import source


def start(work: Work) -> None:
    assert work.planner is not None
    check_owner(work)
    root = work.run.layout.root
    staying = start_dispatcher(work.run, work.sites, stay=True)
    with visiting(work.run, work.sites) as session:
        session.remember(source.FACT, source.as_fact(work.planner.pipeline))
    path = os.path.join(root, "driver.log")
    with open(path, "ab") as log:
        subprocess.Popen(
            [sys.executable, "-P", "-m", "pilotage", "resubmit", root, "--failed"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    tell(f"Running in the background. Its messages go to {path}.")
    tell(f"  To follow it: {command('watch', root)}")
    if staying:
        tell(f"  To stop it and its dispatcher: {command('dispatch', root, '--stop')}")
