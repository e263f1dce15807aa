"""Which GPUs there are. The driver is asked directly, since importing PyTorch takes seconds."""

import ctypes
from functools import cache
from importlib.util import find_spec
from typing import Any

from tilemul_core.errors import InvalidOption

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
_OLDEST = 8  # The first compute capability with bfloat16 tensor cores.


def list_devices() -> list[dict[str, Any]]:
    """What the option `device` can name in this process. Products run on the first GPU."""
    return [{"device": "cpu"}, *([] if _obstacle() else _gpus())]


def require_gpu() -> None:
    if obstacle := _obstacle():
        raise unusable(obstacle)


def unusable(reason: str) -> InvalidOption:
    return InvalidOption(f"device=cuda cannot be used: {reason}. Give device=cpu to compute on the CPU", "device")


def _obstacle() -> str | None:
    if not (find_spec("torch") and find_spec("triton")):
        return "the extra gpu is not installed (in tilemul's source folder: pip install '.[gpu]')"
    if not (gpus := _gpus()):
        return "the worker finds no NVIDIA GPU, or no driver for one"
    if gpus[0]["capability"][0] < _OLDEST:
        return f"the {gpus[0]['name']} is older than compute capability {_OLDEST}.0"
    return None


@cache
def _gpus() -> list[dict[str, Any]]:
    """In CUDA's order, after CUDA_VISIBLE_DEVICES. No context is made, so no device memory is taken."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [gpu for index in range(count.value) if (gpu := _described(driver, index))]


def _described(driver: ctypes.CDLL, index: int) -> dict[str, Any] | None:
    handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    if (
        driver.cuDeviceGet(ctypes.byref(handle), index)
        or driver.cuDeviceGetName(name, len(name), handle)
        or driver.cuDeviceTotalMem_v2(ctypes.byref(memory), handle)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, handle)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, handle)
    ):
        return None
    return {
        "device": "cuda",
        "index": index,
        "name": name.value.decode(),
        "memory_bytes": memory.value,
        "capability": [major.value, minor.value],
    }
