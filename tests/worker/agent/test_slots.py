from pilotage.wire import messages as m
from pilotage.worker.agent.slots import Job, Slots


def queue(slots, *amounts):
    for gpus in amounts:
        spec = m.Spec(str(gpus), "c", "step", gpus=gpus)
        slots.queue.append(Job((0, 0), 1, spec, m.Context("c", "", {}), b"", None))
    return [slot for slot, _ in iter(slots.take, None)]


def test_shares_fill_one_gpu_before_the_next_and_a_whole_one_waits_for_them():
    slots = Slots(cores=16, memory=0, gpus=2)
    taken = queue(slots, *[0.25] * 5, 1)
    assert [slot.gpus for slot in taken] == [(0,)] * 4 + [(1,)]
    slots.release(taken[0])
    assert slots.take() is None
    slots.release(taken[4])
    assert [slot.gpus for slot in queue(slots, 0.25, 0.25)] == [(1,), (0,)]
