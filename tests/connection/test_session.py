import os
import threading

import pytest

import pilotage
from pilotage.connection import outbox
from pilotage.rundir import holder
from pilotage.wire import frames, tls


def put(box, size):
    return box.put(os.urandom(16), "spec", bytes(size), None, size)


def test_batches_stay_far_below_the_frame_limit():
    box = outbox.Outbox()
    for _ in range(200):
        put(box, 2**16)
    batches = list(box.cut(box.queued()))
    assert [batch.batch for batch in batches] == list(range(1, len(batches) + 1))
    assert sum(len(batch.keys) for batch in batches) == 200
    assert max(len(frames.encode(batch)) for batch in batches) < frames.MAX_FRAME / 16


def test_submitting_waits_until_earlier_jobs_are_accepted():
    box = outbox.Outbox()
    put(box, 2**25)
    late = threading.Thread(target=put, args=(box, 1))
    late.start()
    late.join(0.1)
    assert box.queued() == 1
    (batch,) = box.cut(1)
    assert box.accept(batch.batch) == [2**25]
    assert box.accept(batch.batch) is None
    late.join()
    assert box.queued() == 1


def test_a_job_too_large_for_a_frame_is_refused():
    with pytest.raises(ValueError, match="the limit is 48 MiB"):
        put(outbox.Outbox(), outbox.MAX_JOB + 1)


def test_a_live_holder_that_is_out_of_reach_is_reached_through_files(tmp_path, monkeypatch):
    def firewalled(addresses, *_):
        raise tls.Unreachable(dict.fromkeys(addresses, "timed out"))

    with pilotage.Executor(run=tmp_path / "run") as near:
        assert near.submit(abs, -1).result() == 1
        monkeypatch.setattr(holder.Holder, "here", False)
        monkeypatch.setattr(tls, "dial", firewalled)
        with pilotage.Executor(run=tmp_path / "run") as far:
            assert far.submit(abs, -2).result() == 2
        assert near.submit(abs, -3).result() == 3
