"""A spool that is read while a full disk makes its worker take a write back."""

import os
from types import SimpleNamespace

from pilotage.dispatch.core.instructions import ReadSpool
from pilotage.dispatch.reports import Reports
from pilotage.ledger import directory
from pilotage.wire import messages as m
from pilotage.worker.agent import spool


def test_reports_written_over_a_failed_write_are_read(tmp_path):
    layout, heard = directory.create(tmp_path / "run").layout, []
    core = SimpleNamespace(handle=lambda event: None)
    runner = SimpleNamespace(core=core, from_worker=lambda worker, message: heard.append(message))
    loop = SimpleNamespace(in_background=lambda work, then: then(work()))
    reports = Reports(layout, runner, loop)
    spool.append(layout.spool, "w", [m.Goodbye("this write fails midway")])
    os.truncate(os.path.join(layout.spool, "w"), 20)
    reports.read_spool(ReadSpool("w", None))

    os.truncate(os.path.join(layout.spool, "w"), 0)
    later = [m.Output(1, 1, 1, 0, b"printed since"), m.Goodbye("idle")]
    spool.append(layout.spool, "w", later)
    reports.read_spool(ReadSpool("w", None))
    reports.read_spool(ReadSpool("w", None))

    assert heard == later
