import ctypes
import os
import signal
import sys
import threading
import time

import pytest

from pilotage.pickling import values
from pilotage.wire import messages as m
from pilotage.worker.agent import output_buffer
from tests.worker.scripted import alive


def test_many_calls_give_their_own_results_from_reused_processes(node):
    jobs = node.map(lambda n: (n * n, os.getpid()), range(2000))
    found = [node.value(job) for job in jobs]
    assert [square for square, _ in found] == [n * n for n in range(2000)]
    assert len({pid for _, pid in found}) <= 2


def test_large_values_travel_as_blobs_and_many_medium_ones_inline(node):
    [large] = node.map(lambda data: data * 2, [b"x" * 3_000_000])
    medium = node.map(lambda data: data, [bytes([n]) * 50_000 for n in range(60)])
    assert node.value(large) == b"x" * 6_000_000
    assert node.result(large).detail["blobs"]
    assert [node.value(job) for job in medium] == [bytes([n]) * 50_000 for n in range(60)]


def test_a_crash_fails_one_job_and_its_neighbours_run_exactly_once(node):
    def work(n):
        with open("ran", "a") as file:
            file.write(f"{n}\n")
        if n == 150:
            ctypes.string_at(0)
        if n == 250:
            os._exit(3)

    results = [node.result(job) for job in node.map(work, range(400))]
    failed = {n: r.detail["summary"] for n, r in enumerate(results) if r.verdict != m.DONE}
    assert failed == {150: "killed by SIGSEGV", 250: "exited with status 3"}
    assert sorted(map(int, (node.folder / "ran").read_text().split())) == list(range(400))


def test_failures_say_what_went_wrong(node):
    def unpicklable():
        raise ValueError(threading.Lock())

    raised = node.result(node.call(lambda: 1 / 0))
    assert isinstance(values.unpack(raised.packed, node.store), ZeroDivisionError)
    assert raised.detail["summary"] == "ZeroDivisionError: division by zero"
    assert "in <lambda>" in raised.detail["traceback"]
    assert "calls.py" not in raised.detail["traceback"]
    assert "cannot be pickled" in node.result(node.call(unpicklable)).detail["summary"]
    assert node.result(node.call(lambda: threading.Lock())).detail["cause"] == "pickle"
    [garbled] = node.lease([b"\x80nonsense"], function=values.pack(abs, node.store)[0])
    assert "argument cannot be unpickled" in node.result(garbled).detail["summary"]
    assert node.result(node.call(lambda: sys.exit(75))).verdict == m.TEMPFAIL


def test_output_goes_to_the_job_that_printed_it_even_from_c(node):
    def work(n):
        if n % 3 == 0:
            print(n, end="")
        elif n % 3 == 1:
            ctypes.CDLL(None).printf(b"%d", n)

    jobs = node.map(work, range(600))
    expected = [b"" if n % 3 == 2 else b"%d" % n for n in range(600)]
    assert [node.output(job) for job in jobs] == expected


def test_output_is_live_and_past_the_cap_keeps_its_end(node):
    job = node.shell(
        "echo hi; until [ -e go ]; do sleep .02; done; head -c 18M /dev/zero; echo end"
    )
    node.until(lambda: node.all(m.Output))
    (node.folder / "go").touch()
    output = node.output(job)
    assert output.startswith(b"hi\n") and output.endswith(b"\0end\n")
    assert output[output_buffer.CAP :].startswith(b"\n[pilotage: over 16 MiB")
    assert len(output) < output_buffer.CAP + 2 * output_buffer.TAIL


def test_setup_runs_once_and_cleans_up_and_jobs_see_their_context(scripted):
    def setup():
        yield os.urandom(8)
        open("cleaned", "w").close()

    def work():
        import pilotage

        pilotage.report("half")
        return tuple(pilotage.context()), os.environ["PILOTAGE_JOB"]

    node = scripted.start(cores=1).accept(setup=setup)
    (first, _), (second, variable) = (node.value(node.call(work)) for _ in range(2))
    assert second == (first[0], 2, 1, 1, 0, 0) and variable == "2"
    assert values.unpack(node.next(m.Progress).value, node.store) == "half"
    node.send(m.Stop("done"))
    assert node.next(m.Goodbye).reason == "done"
    assert node.guard.wait(60) == 0
    assert (node.folder / "cleaned").exists()


def test_a_failing_setup_and_a_missing_directory_are_the_nodes_fault(scripted):
    node = scripted.start().accept(setup=lambda: 1 / 0)
    result = node.result(node.call(lambda: 1))
    assert (result.verdict, result.detail["cause"]) == (m.NODE_FAULT, "setup")
    node.define(id="gone", directory=str(node.folder / "gone"))
    node.send(m.Spec("s", "gone", "step", shell=True), m.Lease([9], [1], [1], ["s"], [b""], [None]))
    assert node.result(9).verdict == m.NODE_FAULT
    assert node.result(9).detail["cause"] == "directory"


def test_a_job_may_use_multiprocessing_with_functions_of_the_script(node):
    script = {"__name__": "__main__"}
    exec(
        "import multiprocessing\n"
        "def square(n): return n * n\n"
        "def work():\n"
        "    with multiprocessing.get_context('fork').Pool(2) as pool:\n"
        "        return pool.map(square, range(4))\n",
        script,
    )
    assert node.value(node.call(script["work"])) == [0, 1, 4, 9]


def test_commands_are_strict_and_their_variables_stay_text(node):
    done = node.value(
        node.shell('echo "$item" $PILOTAGE_JOB; cat', {"item": "$(x) '"}, capture=True)
    )
    assert (done.returncode, done.stdout) == (0, "$(x) ' 1\n")
    failed = node.result(node.shell("echo oops >&2; false | true; echo unreached"))
    assert (failed.verdict, failed.detail["exit"]) == (m.FAILED, 1)
    assert failed.detail["traceback"] == "oops\n"
    assert node.result(node.shell("exit 75")).verdict == m.TEMPFAIL
    assert node.result(node.shell("no-such-program")).verdict == m.NODE_FAULT
    assert node.result(node.shell("echo \0")).verdict == m.FAILED


def test_a_glob_records_only_what_the_attempt_wrote(node):
    (node.folder / "old.txt").touch()
    job = node.shell("touch new.txt 'a[1]'", extra={"orders": {}, "outputs": ["*.txt", "a[[]1]"]})
    assert node.result(job).detail["outputs"] == ["new.txt", "a[1]"]


@pytest.mark.slow
def test_a_missing_output_fails_the_job(node):
    result = node.result(node.shell("true", extra={"orders": {}, "outputs": ["absent"]}))
    assert (result.verdict, result.detail["cause"]) == (m.FAILED, "outputs")


def test_a_job_past_its_limits_fails_with_its_peak(node):
    hog = f"{sys.executable} -c 'import time; x = b\"x\" * 200_000_000; time.sleep(600)'; true"
    memory = node.result(node.shell(hog, memory=100_000_000))
    assert memory.verdict == m.OUT_OF_MEMORY and memory.peak > 100_000_000
    slow = node.result(node.call(lambda: time.sleep(600), time=0.2))
    assert (slow.verdict, slow.detail["cause"]) == (m.FAILED, "time")
    assert node.value(node.call(lambda: "fine")) == "fine"


def test_jobs_get_their_own_gpus_and_thread_counts(scripted):
    node = scripted.start(cores=3, gpus=2, env={"CUDA_VISIBLE_DEVICES": "4,5"}).accept()
    meet = "touch $PILOTAGE_JOB; until [ -e 1 -a -e 2 ]; do sleep .02; done; "
    show = 'echo "$CUDA_VISIBLE_DEVICES/$OMP_NUM_THREADS"'
    jobs = [node.shell(meet + show, gpus=1, cores=cores) for cores in (1, 2)] + [node.shell(show)]
    assert [node.output(job) for job in jobs] == [b"4/1\n", b"5/2\n", b"/1\n"]


def test_recall_returns_what_has_not_started_and_kill_ends_what_has(node):
    running = node.shell("echo $$ > pid; exec sleep 600", cores=2)
    queued = node.shell("touch ran")
    pid = node.pid_in("pid")
    node.send(m.Recall([running, queued], [1, 1]))
    assert node.result(queued).verdict == m.UNSTARTED
    assert node.next(m.Running).jobs == [running]
    node.send(m.Kill([running], [1]))
    assert node.result(running).verdict == m.INTERRUPTED
    assert not alive(pid) and not (node.folder / "ran").exists()


def test_tiny_jobs_do_not_wait_behind_one_that_turns_out_long(node):
    jobs = node.map(lambda n: n == 300 and signal.pause(), range(600))
    assert all(node.result(job).verdict == m.DONE for job in jobs if job != jobs[300])


def test_a_node_without_the_run_directory_runs_jobs_in_scratch(scripted):
    node = scripted.start(shared=False, env={"TMPDIR": str(scripted.folder)}).accept()
    assert not node.hello.shared
    assert node.value(node.call(os.getcwd)) != str(node.folder)
    assert node.output(node.shell("ls; echo empty")) == b"empty\n"


def test_an_older_python_runs_commands_and_refuses_calls(scripted, python39):
    node = scripted.start(python39).accept()
    assert node.value(node.shell("echo hi", capture=True)).stdout == "hi\n"
    refused = node.result(node.call(lambda: 1))
    assert refused.verdict == m.INCOMPATIBLE
    assert "Python 3.9" in refused.detail["summary"]
    assert "worker.python" in refused.detail["summary"]
    node.define(id="same", python=node.hello.python)
    assert node.value(node.map(abs, [-4], context="same")[0]) == 4


def test_a_lasting_job_reports_its_processor_time_and_peak(node):
    def work():
        end = time.process_time() + 0.55
        while time.process_time() < end:
            sum(range(1000))

    result = node.result(node.call(work))
    assert 0.5 < result.detail["cpu"] <= result.duration / 1e6 + 0.1
    assert result.peak > 0
