"""Failures that are the node's doing, and not the job's."""

import pytest

from pilotage.wire import messages as m
from pilotage.worker.agent.resources import Cgroup


@pytest.mark.parametrize("usable", [True, False])
def test_a_failure_is_the_nodes_if_its_temporary_folder_takes_no_file(scripted, usable):
    folder = scripted.folder / "scratch"
    if usable:
        folder.mkdir()
    node = scripted.start(env={"TMPDIR": str(folder)}).accept()
    for job in (node.shell("exit 3"), node.call(lambda: 1 / 0)):
        result = node.result(job)
        assert result.verdict == (m.FAILED if usable else m.NODE_FAULT)
        assert (f"$TMPDIR, {folder}, cannot" in result.detail["summary"]) != usable
    assert node.result(node.shell("true")).verdict == m.DONE
    assert not list(folder.glob("*"))


def test_kills_for_memory_are_counted_in_the_innermost_group_that_has_a_count(tmp_path):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "listing").write_text("0::/job/step\n")
    (tmp_path / "memory.events").write_text("oom_kill 90\n")
    (tmp_path / "job" / "memory.events").write_text("oom 1\noom_kill 0\n")
    group = Cgroup(str(tmp_path), str(tmp_path / "listing"))
    assert group.oom_kills() == 0
    (tmp_path / "job" / "memory.events").write_text("oom 1\noom_kill 2\n")
    assert group.oom_kills() == 2
