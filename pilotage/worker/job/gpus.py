"""The variables that keep a job to its own GPUs. Each vendor has its own."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Optional

_CUDA, _ROCR, _HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_INTEL = "ZE_AFFINITY_MASK"
_NVIDIA_DRIVER, _AMD_DRIVER = "/dev/nvidiactl", "/dev/kfd"


def _is_amd(worker: Mapping[str, str]) -> bool:
    # Unless SLURM is told the vendor it sets every variable, so then only the driver tells.
    if _ROCR in worker and _CUDA not in worker:
        return True
    return os.path.exists(_AMD_DRIVER) and not os.path.exists(_NVIDIA_DRIVER)


def granted_gpus(worker: Mapping[str, str]) -> Optional[str]:
    """The list of GPUs in the worker's own variables, if they have one."""
    names = (_ROCR, _HIP, _CUDA) if _is_amd(worker) else (_CUDA, _INTEL)
    return next((worker[name] for name in names if name in worker), None)


def gpu_variables(gpus: Sequence[str], worker: Mapping[str, str]) -> dict[str, str]:
    listed = ",".join(gpus)
    if _is_amd(worker):
        # ROCr picks the devices, and HIP and OpenCL then count those from zero.
        counted = ",".join(map(str, range(len(gpus))))
        return {_ROCR: listed, **dict.fromkeys((_HIP, _CUDA, "GPU_DEVICE_ORDINAL"), counted)}
    if os.path.exists(_NVIDIA_DRIVER) or not re.fullmatch("[0-9.,]*", listed):
        return {_CUDA: listed}
    return {_CUDA: listed, _INTEL: listed}
