import os
import shutil
import subprocess

from pilotage.base import proc


def test_a_process_is_read_whatever_its_name_and_ends_as_a_zombie(tmp_path):
    program = shutil.copy(shutil.which("cat"), tmp_path / "a) Z 1 (b")
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        os.write(child.stdin.fileno(), b".")
        child.stdout.read(1)
        found = proc.process(child.pid)
        assert (found.parent, found.ended, proc.name(child.pid)) == (
            os.getpid(),
            False,
            "a) Z 1 (b",
        )
        assert child.pid in [each.pid for each in proc.Table().below(os.getpid())]
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert proc.process(child.pid).ended and proc.process(child.pid).born == found.born
    assert proc.process(child.pid) is None
