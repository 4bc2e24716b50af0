"""What we rely on in cloudpickle's private names."""

import enum
import subprocess
import sys

import cloudpickle
import pytest

from pilotage.pickling import classes, values


def test_only_a_job_takes_the_members_in_a_pickle():
    class Model:
        size = 1

    packed = cloudpickle.dumps(Model)
    Model.size = 2
    assert values.unpack(packed, None).size == 2
    assert values.unpack(packed, None, (), {}).size == 1


@pytest.mark.parametrize("base", [object, enum.Enum])
def test_another_processs_class_with_the_same_id_loads_as_ours(base):
    class Ours(base):
        pass

    source = (
        "import cloudpickle, sys\n"
        "from enum import Enum\n"
        "from pilotage.pickling.classes import set_id\n"
        f"class Known({base.__name__}): pass\n"
        f"class Unknown({base.__name__}):\n"
        "    def answer(self): return 7\n"
        f"set_id(Known, 'id-{base.__name__}')\n"
        "sys.stdout.buffer.write(cloudpickle.dumps((Known, Unknown)))\n"
    )
    classes.set_id(Ours, f"id-{base.__name__}")
    known, unknown = values.unpack(subprocess.check_output([sys.executable, "-c", source]), None)
    assert known is Ours
    assert unknown.answer(None) == 7
