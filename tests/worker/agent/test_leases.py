import pytest

from pilotage.wire import messages as m
from pilotage.worker.agent import leases as module
from pilotage.worker.agent.leases import Leases
from pilotage.worker.agent.slots import Outcome
from pilotage.worker.deadline import FREEZE, KILL, RUN, Deadline

HELLO = m.WorkerHello(1, "w", 0, "a", "n", 2, 100, 0, 100.0, None, "3.11", True, "tls", "", [], [])


class Worker:
    """Leases with a clock that moves in small steps, as it does on a node that is awake."""

    def __init__(self, idle=1000):
        self.now = 0.0
        self.leases = Leases(HELLO, 0.0, idle)
        self.connect()

    def connect(self, epoch=1):
        self.leases.connected(self.now)
        self.hear(m.Welcome(epoch), m.Context("c", "/", {}), m.Spec("s", "c", "step"))

    def hear(self, *messages):
        for message in messages:
            self.leases.receive(message, self.now)

    def lease(self, *jobs, spec="s"):
        count = len(jobs)
        ones = [1] * count
        self.hear(m.Lease(list(jobs), ones, ones, [spec] * count, [b""] * count, [None] * count))

    def start(self):
        taken = iter(lambda: self.leases.start(self.now), None)
        return [job for _, jobs in taken for job in jobs]

    def until(self, then):
        while self.now < then:
            self.now += 0.5
            self.leases.tick(self.now)

    def verdicts(self):
        said = [message for message in self.leases.drain() if isinstance(message, m.Results)]
        return {row[0]: row[2] for message in said for row in zip(*message, strict=True)}


def test_a_repeated_lease_starts_nothing_even_after_its_result_is_acknowledged():
    worker = Worker()
    worker.lease(1)
    worker.lease(1)
    [job] = worker.start()
    worker.leases.finish(job, Outcome(m.DONE))
    worker.hear(m.Acknowledge([1], [1]), m.Acknowledge([1], [1]))
    worker.lease(1)
    assert worker.start() == [] and worker.leases.held == {}


@pytest.mark.parametrize(
    ("verdict", "microseconds", "queued", "seconds"),
    [
        (m.DONE, 50, 9, 0.04),
        (m.DONE, 10_000, 9, 0.01),
        (m.DONE, 100_000, 9, 0),
        (m.DONE, 50, 0, 0),
        (m.FAILED, 50, 9, 0),
    ],
)
def test_only_short_successes_wait_for_company(verdict, microseconds, queued, seconds):
    worker = Worker()
    worker.lease(*range(1, 3 + queued))
    first, _ = worker.start()

    worker.leases.finish(first, Outcome(verdict, duration=microseconds))

    assert worker.leases.patience() == seconds


def test_a_slot_is_topped_up_with_short_jobs_but_not_past_the_deadline():
    worker = Worker()
    worker.lease(*range(1, 20))
    leases = worker.leases
    leases.slots.observe("step", 10_000)
    slot, [_, last] = leases.start(worker.now)

    [third] = leases.follow(last, slot, worker.now)
    assert leases.live[3, 1] is third

    worker.until(101)
    assert leases.follow(third, slot, worker.now) == []


def test_the_deadline_counts_from_when_the_acknowledged_heartbeat_was_sent():
    worker = Worker()
    worker.until(10)
    [heartbeat] = worker.leases.drain()
    worker.until(25)
    worker.hear(heartbeat)
    assert worker.leases.guard_deadline(worker.now) == 110


def test_three_unanswered_heartbeats_end_the_connection_and_not_the_jobs():
    worker = Worker()
    worker.lease(1)
    worker.start()
    worker.until(39)
    assert not worker.leases.hang_up
    worker.until(40)
    assert worker.leases.hang_up and not worker.leases.disturbed


def test_just_before_the_deadline_running_jobs_are_doomed_and_the_rest_given_back():
    worker = Worker()
    worker.lease(1, 2, 3)
    running = worker.start()
    worker.leases.disconnected()
    worker.until(99)
    assert worker.leases.disturbed == running
    assert worker.leases.guard_deadline(worker.now) == 100
    for job in running:
        worker.leases.finish(job, Outcome(job.kill_verdict))
    assert worker.leases.guard_deadline(worker.now) > 100
    worker.connect()
    assert worker.verdicts() == {1: m.INTERRUPTED, 2: m.INTERRUPTED, 3: m.UNSTARTED}


def test_a_lower_epoch_is_refused_and_nothing_counts_before_a_welcome():
    worker = Worker()
    worker.connect(epoch=5)
    worker.connect(epoch=4)
    worker.lease(1)
    assert worker.leases.hang_up and worker.leases.held == {}


def test_a_recall_that_overtakes_its_lease_still_keeps_the_job_from_starting():
    worker = Worker()
    worker.hear(m.Recall([1], [1]))
    worker.lease(1)
    assert worker.start() == [] and worker.verdicts() == {1: m.UNSTARTED}


def test_a_narrow_job_does_not_overtake_a_wide_one():
    worker = Worker()
    worker.hear(m.Spec("wide", "c", "step", cores=2))
    worker.lease(1)
    worker.lease(2, spec="wide")
    worker.lease(3)
    assert [job.key[0] for job in worker.start()] == [1]


def test_an_orphan_extends_its_deadline_only_once_the_hold_has_stood_still():
    worker = Worker()
    worker.leases.disconnected()
    for at, counter, deadline in ((30, 7, 100), (60, 8, 100), (80, 8, 100), (90, 8, 140)):
        worker.until(at)
        worker.leases.observe((1, counter, 30.0), at, at)
        assert worker.leases.deadline.at == deadline
    worker.until(141)
    worker.leases.observe(None, 141, 141)
    assert worker.leases.deadline.at == 140


def test_an_orphan_with_results_that_it_cannot_store_stays_for_a_lease():
    worker = Worker(idle=5)
    worker.lease(1)
    worker.leases.finish(worker.start()[0], Outcome(m.DONE))
    worker.leases.disconnected()
    worker.until(99)
    assert worker.leases.goodbye() is None
    worker.until(100)
    assert worker.leases.goodbye() == m.Goodbye("no dispatcher")


def test_a_forgotten_spec_gives_the_job_back_and_asks_for_a_new_connection():
    worker = Worker()
    worker.hear(*(m.Spec(str(n), "c", "step") for n in range(module.SPECS_KEPT)))
    worker.lease(1)
    assert worker.leases.hang_up and worker.verdicts() == {1: m.UNSTARTED}


def test_after_a_suspension_only_an_echo_behind_the_welcome_renews():
    worker = Worker()
    worker.lease(1)
    worker.now = 500
    worker.connect()
    worker.leases.tick(worker.now)
    assert worker.start() == []
    worker.hear(*worker.leases.drain())
    assert len(worker.start()) == 1


def test_a_guard_kills_at_the_deadline_but_freezes_for_ten_seconds_after_waking():
    awake, woken = Deadline(2, 0), Deadline(2, 0)
    assert [awake.check(now) for now in (1, 1.9, 2)] == [RUN, RUN, KILL]
    assert [woken.check(now) for now in range(50, 61)] == [FREEZE] * 10 + [KILL]
