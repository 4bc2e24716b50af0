import pytest

from pilotage.dispatch.core.graph import verdicts
from pilotage.wire import messages as m
from tests.dispatch.core.stories import Story, job
from tests.simulation.script import Script


@pytest.mark.parametrize("came_since", [False, True])
def test_only_a_disk_found_full_since_the_last_client_came_halts_the_run(monkeypatch, came_since):
    monkeypatch.setattr(verdicts, "_found_disk_full", lambda _, end: end.verdict == m.TEMPFAIL)
    story, task = Story(), job("big", 5, ends=(m.TEMPFAIL, m.TEMPFAIL, m.DONE))
    story.submit(task)
    story.wait_for(lambda: len(story.attempts(task)) == 2)
    if came_since:
        Script(story, 0).submit([task])

    story.finish()

    assert bool(story.client.halt) != came_since
