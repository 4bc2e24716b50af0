import pytest

from pilotage.worker.job import gpus

CUDA, ROCR, INTEL = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
EVERY = dict.fromkeys((CUDA, ROCR, INTEL), "2,3")
ON_AMD = {ROCR: "3", CUDA: "0", "HIP_VISIBLE_DEVICES": "0", "GPU_DEVICE_ORDINAL": "0"}


@pytest.mark.parametrize(
    ("drivers", "worker", "job"),
    [
        (["/dev/nvidiactl"], EVERY, {CUDA: "3"}),
        (["/dev/nvidiactl", "/dev/kfd"], EVERY, {CUDA: "3"}),
        (["/dev/kfd"], EVERY, ON_AMD),
        (["/dev/kfd"], {CUDA: "2,3"}, ON_AMD),
        ([], {ROCR: "2,3"}, ON_AMD),
        ([], {INTEL: "2,3"}, {CUDA: "3", INTEL: "3"}),
    ],
)
def test_a_job_is_kept_to_its_gpu_by_its_vendors_variables(monkeypatch, drivers, worker, job):
    monkeypatch.setattr(gpus.os.path, "exists", drivers.__contains__)
    assert gpus.granted_gpus(worker) == "2,3"
    assert gpus.gpu_variables(["3"], worker) == job
