"""`--detach` leaves a plan with the run's dispatcher, which ends by itself once that is done."""

from pilotage import site
from pilotage.cli.commands.background import visiting
from pilotage.cli.commands.run.follow import Work
from pilotage.cli.display.terminal import command, tell
from pilotage.ledger.errors import storage_error


def start(work: Work) -> None:
    layout = work.run.layout
    in_batch = next((each for each in map(site.decode, work.sites) if each.dispatcher.batch), None)
    if in_batch:
        _start_in_batch(work, in_batch)
        tell(f"Running in the care of {in_batch.name}'s scheduler, so you may log out.")
        tell(f"  How it ends goes to {layout.root}/planner.HOST.log.")
    else:
        with visiting(work.run, work.sites) as session:
            session.request(work.message(detach=True))
        tell(f"Running in the background. How it ends goes to {layout.host_log('planner')}.")
    tell(f"  To follow it: {command('watch', layout.root)}")
    tell(f"  To stop it and its dispatcher: {command('dispatch', layout.root, '--stop')}")


def _start_in_batch(work: Work, config: site.Site) -> None:
    """The work starts here at once, and the job takes it over when it starts."""
    from pilotage.providers.dispatcher_job import DispatcherJob

    layout = work.run.layout
    job = DispatcherJob(layout, work.run.id, config)
    try:
        with job.started() as confirm, visiting(work.run, work.sites) as session:
            session.request(work.message(detach=True))
            session.query("facts")  # Its answer comes once the plan is committed.
            confirm()
    except OSError as error:
        raise storage_error("prepare the dispatcher's job in", layout.batch, error) from error
