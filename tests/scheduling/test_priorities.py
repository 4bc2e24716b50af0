import pytest

import pilotage


@pytest.mark.slow
def test_a_streams_reduce_takes_the_next_slot_ahead_of_anothers_thousand_maps(here):
    here.site(allocation={"cores": 1})
    with pilotage.Executor("site.toml", run="run") as pool:
        # The gate holds the slot until all is queued. Maps this long are not prefetched.
        job = f"sleep 0.1; {here.jobs.command('$job', 'gate')}"
        first = [pool.shell(job, job=f"first-{n}") for n in range(3)]
        second = [pool.shell(job, job=f"second-{n}") for n in range(1000)]
        pool.options(after=first).shell(job, job="reduce")
        here.started(1)
        urgent = pool.options(priority=1).shell(job, job="urgent")
        assert urgent.id
        here.jobs.open()
        second[1].result()
        pool.shutdown(cancel_futures=True)

    order = [each.name for each in here.jobs.all()]
    assert order[:7] == [
        "first-0",
        "urgent",
        "first-1",
        "first-2",
        "reduce",
        "second-0",
        "second-1",
    ]
