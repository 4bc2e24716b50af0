"""Says how a run has ended. The command that watches it adds what to type next."""

from pilotage.inspection import reasons, wording
from pilotage.ledger.pages import Query
from pilotage.planner.tally import Tally
from pilotage.wire import messages as m

_MANY = 5  # Jobs that ran again only for an `after`, from which that is worth a word.


def of_pipeline(tally: Tally, query: Query, since: int) -> m.PlanEnded:
    done, failed, cancelled = (tally.ends[state] for state in (m.DONE, m.FAILED, m.CANCELLED))
    by_step = query("ran", since=since)
    ran = min(done, sum(count for count, _ in by_step.values()))
    lines = [
        f"{behind:,} jobs of {step} ran again only because a step in their `after` changed. If "
        "`inputs` names all that they read, remove `after`: each then follows its own files."
        for step, (_, behind) in by_step.items()
        if behind >= _MANY
    ]
    summary = f"{wording.count(done, 'job')} done: {ran:,} ran, {done - ran:,} reused."
    unfinished = tally.unfinished_steps()
    code = tally.exit_code or int(bool(unfinished))
    if code:
        # With no failure of its own jobs, a temporary file could not be made again.
        lines += (
            reasons.failures(query, among=tally.failures or None) if failed or cancelled else []
        )
        lines.append(f"{summary} {failed:,} failed, {cancelled:,} cancelled.")
        lines += [f"Unfinished steps: {', '.join(unfinished[:20])}."] * bool(unfinished)
    return m.PlanEnded(
        code, "\n".join([*lines, *tally.stranded, *tally.mistakes] if code else [*lines, summary])
    )


def of_script(tally: Tally, query: Query, root: str) -> m.PlanEnded:
    counts = query("status")["jobs"]
    lines = reasons.failures(query) if counts["failed"] else []
    lines.append(
        f"{wording.count(counts['done'], 'job')} done: {tally.ends[m.DONE]:,} ran. "
        f"{counts['failed']:,} failed, {counts['cancelled']:,} cancelled."
    )
    lines += tally.stranded
    lines.append(
        "A script made this run. Run it again to use these results, and to submit whatever it "
        f"had not yet: with run={root!r}, finished jobs answer at once."
    )
    return m.PlanEnded(tally.exit_code or int(counts["failed"] > 0), "\n".join(lines))
