"""`--detach` leaves a plan with the run's dispatcher, which ends by itself once that is done."""

from pilotage.cli.commands.background import visiting
from pilotage.cli.commands.run.follow import Work
from pilotage.cli.display.terminal import command, tell


def start(work: Work) -> None:
    layout = work.run.layout
    with visiting(work.run, work.sites) as session:
        session.request(work.message(detach=True))
    tell(f"Running in the background. How it ends goes to {layout.host_log('planner')}.")
    tell(f"  To follow it: {command('watch', layout.root)}")
    tell(f"  To stop it and its dispatcher: {command('dispatch', layout.root, '--stop')}")
