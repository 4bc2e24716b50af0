from itertools import pairwise

from pilotage.dispatch.core.instructions import Poll
from pilotage.site import Least
from tests.dispatch.core.stories import Story, many


def test_changes_bring_no_poll_sooner_than_the_least_gap():
    story = Story(cores=1, max=4, poll=180.0, least=Least(poll=120.0))

    story.finish(*many(12, "long", 200.0))

    times = [when for when, _ in story.calls(Poll)]
    assert len(times) > 2
    assert min(later - earlier for earlier, later in pairwise(times)) >= 119
