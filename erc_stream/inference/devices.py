"""Device and precision selection."""

import ctypes
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from erc_stream.errors import ModelError

if TYPE_CHECKING:
    import torch


_CUDA_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_ROCM_DEVICE_FILE = Path("/dev/kfd")  # torch's ROCm builds name AMD GPUs `cuda` too


def may_use_gpu(setting: str) -> bool:
    """Return whether `pick_device(setting)` may select a GPU. This asks the driver, and imports no torch."""
    setting = setting.strip().lower()
    if setting != "auto":
        return setting != "cpu"
    try:
        # `cuInit` returns an error code if no device is visible.
        return bool(ctypes.CDLL(_CUDA_DRIVER_LIBRARY).cuInit(0) == 0)
    except OSError:
        return _ROCM_DEVICE_FILE.exists()


def pick_device(setting: str = "auto") -> str:
    """Resolve `setting` (auto, cpu, cuda or cuda:N) to `cpu` or `cuda:N`. `auto` prefers a GPU."""
    setting = setting.strip().lower()
    if not may_use_gpu(setting):
        return "cpu"
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", setting)
    if not match:
        raise ModelError(f'unknown device "{setting}": use auto, cpu, cuda or cuda:N')

    import torch

    index, gpu_count = int(match[1] or 0), torch.cuda.device_count()
    if index < gpu_count and torch.cuda.is_available():
        return f"cuda:{index}"
    if setting == "auto":
        return "cpu"
    raise ModelError(f'device "{setting}" is not available ({gpu_count} GPUs found): set ERC_DEVICE=cpu')


def get_serving_dtype(device: str) -> torch.dtype:
    """Return the inference dtype of a large torch model on `device`: float16 on a GPU."""
    import torch

    return torch.float32 if device == "cpu" else torch.float16
