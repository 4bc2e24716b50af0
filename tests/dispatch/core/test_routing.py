"""Several sites, shares of a GPU, and `at_once`."""

import pytest

from pilotage.dispatch.core.pools import routing
from pilotage.wire import messages as m
from tests.dispatch.core.stories import Story, job, many
from tests.simulation.script import Script
from tests.simulation.world import make_site


def granted(story):
    return {name: len(scheduler.grants) for name, scheduler in story.schedulers.items()}


def sites_of(story, tasks):
    return {attempt.node.rstrip("0123456789") for task in tasks for attempt in story.attempts(task)}


@pytest.mark.parametrize(
    ("jobs", "expected"), [(1, (1, 0)), (4, (2, 0)), (6, (2, 1)), (50, (2, 2))]
)
def test_two_sites_of_one_kind_divide_the_demand(jobs, expected):
    story = Story(make_site("a", max=2), make_site("b", max=2))

    story.finish(*many(jobs, "work", 5))

    assert tuple(granted(story).values()) == expected


def test_a_job_goes_to_the_smallest_site_that_fits_it():
    story = Story(make_site("large", cores=16), make_site("small", cores=2))

    story.finish(*many(8, "narrow"))
    assert granted(story) == {"large": 0, "small": 1}

    story.finish(job("wide", cores=4))
    assert granted(story) == {"large": 1, "small": 1}


@pytest.mark.parametrize("trouble", ["too few", "a long queue"])
def test_a_larger_site_helps_with_work_that_has_waited_a_minute(trouble):
    story = Story(make_site("small", cores=2), make_site("large", cores=16))
    story.scheduler.queue_wait = 1000 if trouble == "a long queue" else 0.1

    story.finish(*many(2 if trouble == "a long queue" else 18, "work", 100), within=170)

    assert granted(story) == {"small": 1, "large": 1}


def test_a_misfit_can_be_told_before_anything_runs():
    sites = [make_site("small"), make_site("large", cores=(1, 8))]

    assert routing.misfit(sites, m.Spec("", "", "align", cores=8)) == ""
    assert "needs 9 cores, and an allocation has 8" in routing.misfit(
        sites, m.Spec("", "", "align", cores=9)
    )


def test_a_named_site_gets_its_jobs_and_no_others():
    story = Story(make_site("small"), make_site("special", cores=8, only_when_named=True))
    named, plain = many(2, "named", 100, site="special"), many(20, "plain", 10)

    story.finish(*named, *plain)

    assert (sites_of(story, named), sites_of(story, plain)) == ({"special"}, {"small"})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"site": "gpu"}, 'names the site "gpu", and this run has "small", "special"'),
        ({"site": "small", "cores": 4}, "Raise allocation.cores in small.toml"),
        ({"cores": 4}, 'Give the job site = "special"'),
    ],
)
def test_a_job_that_no_allowed_site_fits_is_told_why(options, said):
    story = Story(make_site("small"), make_site("special", cores=8, only_when_named=True))

    story.finish(task := job("lost", **options))

    state, detail = story.client.end_of(task)
    assert state == m.STRANDED and said in detail["summary"]
    assert not story.grants()


def test_jobs_without_gpus_neither_delay_a_gpu_node_nor_keep_it():
    story = Story(make_site("cpu"), make_site("gpu", cores=4, gpus=1, idle=5))
    plain, train = many(20, "plain", 30), job("train", 10, gpus=1)

    story.finish(*plain, train)

    [grant] = story.schedulers["gpu"].grants
    assert story.began(train) < 1 and grant.ended < 18
    assert sites_of(story, plain) == {"cpu"}


def test_spare_cores_beside_a_gpu_job_run_jobs_that_will_end_before_it():
    story = Story(make_site("cpu"), make_site("gpu", cores=4, gpus=1))
    plain, train = many(200, "plain", 2), job("train", 60, gpus=1, time=60.0)

    story.finish(*plain, train)

    guests = [a for task in plain for a in story.attempts(task) if a.node == "gpu1"]
    assert len(guests) > 50
    assert max(attempt.ended for attempt in guests) <= story.attempts(train)[0].ended


def test_on_the_only_site_gpu_jobs_go_before_earlier_ones_without():
    story, train = Story(cores=2, gpus=1), job("train", gpus=1)

    story.finish(*many(20, "plain"), train)

    assert story.began(train) < 1


@pytest.mark.parametrize(("share", "together"), [(0.25, 8), (0.3, 6), (0.6, 2), (1, 2)])
def test_shares_fill_each_gpu_and_ask_for_no_more_than_that(share, together):
    story = Story(cores=16, gpus=2, max=9)

    story.finish(*many(together, "train", 5, gpus=share))

    assert (story.most_at_once(), len(story.grants())) == (together, 1)


def test_a_job_that_fails_on_a_shared_gpu_gets_a_free_try_on_its_own(monkeypatch):
    monkeypatch.setattr("pilotage.dispatch.core.graph.verdicts._may_lack_gpu_memory", bool)
    story, neighbours = Story(cores=4, gpus=1), many(3, "greedy", 3, gpus=0.25)
    task = job("modest", ends=(m.FAILED, m.DONE), gpus=0.25)

    story.finish(task, *neighbours)

    assert story.state(task) == m.DONE
    assert story.attempts(task)[1].began > max(story.attempts(n)[0].ended for n in neighbours)


@pytest.mark.parametrize("seconds", [0.001, 2])
def test_at_once_holds_across_nodes_and_clients_and_holds_up_no_other_step(seconds):
    story = Story(cores=2, max=9)
    limited, free = many(60, "licensed", seconds, at_once=3), job("free", 100)
    other = Script(story)
    other.submit(limited[30:])

    story.finish(*limited[:30], free)

    assert story.most_at_once(lambda attempt: attempt.task is not free) == 3
    assert story.began(free) < 1 and len(story.grants()) == 2


def test_at_once_holds_across_a_takeover():
    story = Story(cores=8)
    story.submit(*many(6, "licensed", 8, at_once=2))
    story.run(1)

    story.holder.exit()
    story.finish()

    assert story.most_at_once() == 2
