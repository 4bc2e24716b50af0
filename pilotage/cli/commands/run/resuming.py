"""The work that a run has recorded, as `resubmit` takes it up."""

import dataclasses
import os

from pilotage.base.errors import DataError
from pilotage.cli.commands import recorded
from pilotage.cli.commands.run import checks
from pilotage.cli.commands.run.follow import Work
from pilotage.cli.display.terminal import command, tell
from pilotage.ledger.directory import Run
from pilotage.pipeline import source
from pilotage.planner import request
from pilotage.planner.choosing import Choice


def recorded_work(run: Run, names: list[str] | None, *, retry: bool, again: list[str]) -> Work:
    root = run.layout.root
    with recorded.reading(root) as query:
        facts = query("facts")
        pipeline = source.remembered(facts)
        sources = [checks.moved(root, facts, each.source) for each in recorded.active_sites(query)]
        sites = recorded.sites(query, names, sources)
        if pipeline is None:
            if not recorded.has_jobs(query):
                raise DataError(
                    f"{root} has no recorded work. "
                    f"Start it with `{command('run')} FILE`, or with its script."
                )
            jobs = [str(job["id"]) for word in again for job in recorded.select(query, word)]
            return Work(run, sites, None, {}, request.Request(retry, again=tuple(jobs)))
    pipeline = dataclasses.replace(pipeline, path=checks.moved(root, facts, pipeline.path))
    if not os.path.isdir(pipeline.directory):
        raise DataError(
            f"The jobs of {root} ran in {pipeline.directory}, which is gone. "
            f"If it has moved, use `{command('run')} FILE` in its new place."
        )
    if source.was_edited(pipeline):
        tell(f"{pipeline.path} has been edited. `run` would use the new version.")
    Choice(pipeline, again)
    earlier, variables = request.recall(facts)
    # These are part of the jobs' recipes, and this shell may not be the one that set them.
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    asked = earlier._replace(retry=retry, again=tuple(again))
    return Work(run, sites, pipeline, source.remembered_values(facts), asked)
