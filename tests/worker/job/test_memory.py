"""A job is charged only for its own memory."""

import mmap
import os
import sys
import time

import psutil

from pilotage.wire import messages as m

MB = 2**20


def test_what_earlier_calls_left_is_not_charged_and_does_not_pile_up(scripted):
    def keep():
        vars(sys).setdefault("kept", []).append(b"x" * (40 * MB))
        time.sleep(0.25)
        return len(sys.kept)

    node = scripted.start(cores=1).accept()
    assert [node.value(node.call(keep, memory=100 * MB)) for _ in range(4)] == [1, 2, 3, 1]


def test_a_mapped_file_is_not_charged(node):
    def scan(pause):
        with open("large", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
            total = len(pages[::4096])
            time.sleep(pause)
        return total

    (node.folder / "large").write_bytes(bytes(120 * MB))
    for pause in (0, 0.6):
        assert node.value(node.map(scan, [pause], memory=70 * MB)[0]) == 120 * 256


def test_calls_with_other_limits_share_a_process_and_each_has_its_own(scripted):
    def look():
        import pilotage

        return os.getpid(), pilotage.context().memory

    node = scripted.start(cores=1).accept()
    limits = [(200 + n) * MB for n in range(50)]
    jobs = [node.call(look, memory=limit, time=60.0 + n) for n, limit in enumerate(limits)]
    pids, seen = zip(*map(node.value, jobs), strict=True)
    assert len(set(pids)) == 1 and list(seen) == limits
    hog = node.call(lambda: (b"x" * (150 * MB), time.sleep(600)), memory=80 * MB)
    assert node.result(hog).verdict == m.OUT_OF_MEMORY


def test_captured_output_goes_to_disk_and_comes_back_whole(node):
    command = "echo $PPID > pid; printf 'é\\xff' >&2; head -c 80M /dev/zero; echo end"
    done = node.value(node.shell(command, capture=True))
    assert (done.stdout, done.stderr) == ("\0" * (80 * MB) + "end\n", "é\ufffd")
    status = psutil.Process(node.pid_in("pid")).pid
    with open(f"/proc/{status}/status") as file:
        assert next(int(line.split()[1]) for line in file if "VmHWM" in line) < 60_000
