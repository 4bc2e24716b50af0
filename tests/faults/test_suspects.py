"""A whole worker that vanishes while other nodes keep its allocation going."""

from pilotage.wire import messages as m
from tests.dispatch.core.stories import Story, job


def lose_its_worker(story, task, times, quietly):
    for lost in range(times):
        story.wait_for(lambda lost=lost: len(story.attempts(task)) > lost)
        story.run(1)
        [guard] = (guard for guard in story.guards() if guard.agent.attempts)
        # A killer has done what it does, which the world's checker wants to see before a failure.
        story.attempts(task)[-1].complete = not quietly
        guard.end(quietly=quietly)
    story.finish()


def test_a_job_whose_workers_are_all_killed_fails():
    story, task = Story(nodes=6), job("killer", 10, ends=(m.SUSPECT,))
    story.submit(task)

    lose_its_worker(story, task, 4, quietly=False)

    state, detail = story.client.end_of(task)
    assert (state, detail["cause"]) == (m.FAILED, "workers")


def test_a_job_whose_nodes_all_lose_power_is_not_blamed():
    story, task = Story(nodes=6), job("unlucky", 10)
    story.submit(task)

    lose_its_worker(story, task, 5, quietly=True)

    assert story.state(task) == m.DONE


def test_a_job_stays_a_suspect_when_its_failed_allocation_is_then_removed():
    story, task = Story(), job("hog", 100)
    story.scheduler.gives_evidence = False
    story.submit(task)
    story.wait_until_running(task)
    [grant] = story.grants()

    grant.end("failed", warning=False)
    story.wait_for(lambda: story.promises.allocations[grant.handle.name].state == "ended")
    grant.reason = "cancelled"
    story.wait_for(lambda: story.promises.outcomes)

    assert story.promises.outcomes[1].verdict == m.SUSPECT


def test_a_job_whose_allocations_are_all_ended_for_memory_with_a_warning_gets_a_site_error():
    story, hog, neighbour = Story(), job("hog", 100), job("neighbour", 100)
    story.submit(hog, neighbour)

    while not story.run(10, story.client.is_done):
        if any(attempt.since for attempt in story.attempts(hog)):
            story.scheduler.live()[0].end("failed")

    assert len(story.attempts(hog)) <= 6
    state, detail = story.client.end_of(hog)
    assert (state, story.state(neighbour)) == (m.STRANDED, m.DONE)
    assert "allocation.memory in cpu.toml" in detail["summary"]
