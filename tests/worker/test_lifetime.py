import os
import signal
import socket
import time

import psutil
import pytest

from pilotage.wire import messages as m
from tests.worker.scripted import alive, wait_for

DETACHED = "(setsid sleep 600 & echo $! > pid); sleep 600"
TRAPPING = "trap 'touch saved; exit 0' TERM; echo $$ > pid; while :; do sleep 0.02 & wait; done"


def test_a_new_connection_repeats_what_was_not_acknowledged(node):
    node.acknowledge = False
    done, running = node.shell("echo hi"), node.shell("sleep 600")
    node.result(done)
    node.until(lambda: any(running in message.jobs for message in node.all(m.Running)))
    first = node.hello
    node.results.clear()
    node.accept(epoch=2)
    assert (node.hello.worker, node.hello.link) == (first.worker, 2)
    assert node.hello.jobs == [done, running]
    assert node.output(done) == b"hi\n"
    assert node.next(m.Running).jobs == [running]


def test_a_stop_in_place_of_the_welcome_ends_the_worker(scripted):
    node = scripted.start().accept(epoch=0)
    node.send(m.Stop("unwanted"))
    assert node.next(m.Goodbye).reason == "unwanted"
    assert node.guard.wait(60) == 0


def test_when_the_agent_dies_its_jobs_die_and_its_successor_names_them(node):
    job = node.shell(DETACHED)
    pid, first = node.pid_in("pid"), node.hello.worker
    os.kill(node.agent(), signal.SIGKILL)
    node.accept()
    assert not alive(pid)
    assert node.hello.worker != first
    assert node.next(m.Obituary) == m.Obituary(first, [job])
    assert node.value(node.call(lambda: 1)) == 1


def test_when_the_guard_dies_the_agent_kills_its_jobs_and_leaves(node):
    job = node.shell(DETACHED)
    pid, agent = node.pid_in("pid"), node.agent()
    node.guard.kill()
    assert node.next(m.Goodbye).reason == "its guard died"
    assert node.result(job).verdict == m.SUSPECT and not alive(pid)
    wait_for(lambda: not alive(agent))


def test_jobs_die_when_every_process_of_the_worker_is_killed_at_once(node):
    node.shell("sleep 600 & echo $! > one; wait")
    node.call(lambda: os.system("echo $$ > two; exec sleep 600"))
    pids = [node.pid_in("one"), node.pid_in("two")]
    agent = psutil.Process(node.agent())
    guard, children = psutil.Process(node.guard.pid), agent.children()
    wait_for(lambda: all(child.status() == psutil.STATUS_SLEEPING for child in children))
    for process in (guard, agent):
        process.suspend()
    for process in (*children, agent, guard):
        process.kill()
        wait_for(lambda process=process: not alive(process.pid))
    wait_for(lambda: not any(map(alive, pids)))


def test_a_job_that_traps_the_signal_just_before_the_agent_hears_it_is_interrupted(node):
    job = node.shell(TRAPPING)
    pid = node.pid_in("pid")
    agent = psutil.Process(node.agent())
    agent.suspend()  # So that the job's ending is certain to come first.
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not alive(pid))
    agent.terminate()
    agent.resume()
    assert node.result(job).verdict == m.INTERRUPTED
    node.next(m.Goodbye)
    assert node.guard.wait(60) == 0


def test_a_signal_is_passed_on_and_a_program_may_outlive_its_shell_to_checkpoint(node):
    job = node.shell(
        'bash -c "$inner"; true', {"inner": TRAPPING.replace("touch", "sleep .2; touch")}
    )
    node.pid_in("pid")
    node.guard.terminate()
    assert node.result(job).verdict == m.INTERRUPTED
    assert (node.folder / "saved").exists()


@pytest.mark.slow
def test_jobs_are_signalled_ahead_of_the_walltime(scripted):
    node = scripted.start(walltime=12).accept()
    assert node.hello.time_left <= 11
    assert node.result(node.shell(TRAPPING)).verdict == m.WALLTIME
    assert (node.folder / "saved").exists()
    assert node.next(m.Goodbye).reason == "walltime"


def test_results_wait_in_the_spool_when_no_dispatcher_comes(scripted):
    node = scripted.start(idle=0.3).accept()
    job = node.shell("echo $$ > pid; until [ -e go ]; do sleep .02; done; echo hi")
    node.pid_in("pid")
    node.listener.close()
    node.hang_up()
    (node.folder / "go").touch()
    assert node.guard.wait(60) == 0
    output, results, goodbye = node.spooled(node.hello.worker)
    assert (output.data, results.jobs, results.verdicts) == (b"hi\n", [job], [m.DONE])
    assert goodbye == m.Goodbye("no dispatcher")


def test_an_obituary_that_cannot_be_delivered_goes_in_the_dead_workers_spool(node):
    agent = node.agent()
    node.listener.close()
    os.kill(agent, signal.SIGKILL)
    assert wait_for(lambda: node.spooled(node.hello.worker)) == [m.Obituary(node.hello.worker, [])]


@pytest.mark.slow
def test_a_cut_off_agent_kills_its_jobs_and_keeps_its_identity(scripted):
    node = scripted.start(lease=8).accept()
    running, queued = node.shell(DETACHED, cores=2), node.shell("touch ran")
    pid, worker = node.pid_in("pid"), node.hello.worker
    wait_for(lambda: not alive(pid))  # Meanwhile nothing answers its heartbeats.
    node.listener.settimeout(0)
    with pytest.raises(BlockingIOError):
        while True:
            node.listener.accept()[0].close()
    node.listener.settimeout(60)
    node.accept()
    assert node.hello.worker == worker
    assert node.result(running).verdict == m.INTERRUPTED
    assert node.result(queued).verdict == m.UNSTARTED


@pytest.mark.slow
def test_the_guard_kills_a_hung_agent_and_its_jobs_at_the_deadline(scripted):
    node = scripted.start(lease=5).accept()
    node.shell(DETACHED)
    pid, first = node.pid_in("pid"), node.hello.worker
    os.kill(node.agent(), signal.SIGSTOP)
    node.accept()
    assert not alive(pid)
    assert node.next(m.Obituary) == m.Obituary(first, [])


@pytest.mark.slow
def test_after_a_suspension_past_the_deadline_jobs_stand_still_until_a_renewal(scripted):
    node = scripted.start(lease=5).accept()
    job = node.shell("echo $$ > pid; until [ -e go ]; do sleep .02; done", time=5)
    shell, guard = psutil.Process(node.pid_in("pid")), psutil.Process(node.guard.pid)
    guard.suspend()
    everyone = [guard, *guard.children(recursive=True)]
    for number, pause in ((signal.SIGSTOP, 6), (signal.SIGCONT, 0)):
        for process in everyone:
            if alive(process.pid):
                os.kill(process.pid, number)
        time.sleep(pause)
    wait_for(lambda: shell.status() == psutil.STATUS_STOPPED)
    (node.folder / "go").touch()
    node.accept()
    assert node.result(job).verdict == m.DONE


@pytest.mark.slow
def test_a_worker_that_never_connects_names_each_address_and_fails(scripted):
    with socket.socket() as closed:
        closed.bind(("127.0.0.2", 0))
        port = closed.getsockname()[1]
        node = scripted.start(addresses=["127.0.0.2", "127.0.0.3"], port=port, local=False)
        assert node.guard.wait(90) == 69
    log = (node.folder / "log").read_text()
    assert f"127.0.0.2 port {port}: Connection refused" in log
    assert f"127.0.0.3 port {port}: Connection refused" in log
