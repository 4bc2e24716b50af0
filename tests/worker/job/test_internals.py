"""The standard library's private names still do what job processes need."""

import subprocess
import sys


def output_of(source):
    source = f"from pilotage.worker.job.internals import *\n{source}"
    return subprocess.check_output([sys.executable, "-c", source], text=True).split()


def test_a_number_variable_is_seen_by_python_and_by_children():
    assert output_of(
        "variable = NumberVariable(b'N')\n"
        "for number in (7, 12345):\n"
        "    variable.set(number)\n"
        "    print(os.environ['N'], flush=True)\n"
        "    os.system('echo $N')"
    ) == ["7", "7", "12345", "12345"]


def test_exit_handlers_can_be_forgotten_and_run():
    assert output_of(
        "atexit.register(print, 'inherited')\n"
        "forget_exit_handlers()\n"
        "atexit.register(print, 'own', flush=True)\n"
        "run_exit_handlers()\n"
        "os._exit(0)"
    ) == ["own"]
