import subprocess
import sys
from types import SimpleNamespace

import pytest

from tilemul_core.errors import InvalidOption
from tilemul_worker.gpu import devices

H100 = {"device": "cuda", "index": 0, "name": "NVIDIA H100", "memory_bytes": 80 << 30, "capability": [9, 0]}
T4 = H100 | {"name": "Tesla T4", "capability": [7, 5]}


@pytest.mark.parametrize(
    ("installed", "gpus", "cause"),
    [(False, [H100], r"pip install .\.\[gpu\]"), (True, [], "no NVIDIA GPU"), (True, [T4], "Tesla T4 is older")],
)
def test_cuda_is_refused_with_its_cause(call, monkeypatch, installed, gpus, cause):
    monkeypatch.setattr(devices, "find_spec", lambda name: installed)
    monkeypatch.setattr(devices, "_gpus", lambda: gpus)
    with pytest.raises(InvalidOption, match=cause) as raised:
        call("matmul", a=[[1.0]], b=[2.0], device="cuda")
    assert raised.value.field == "device"
    assert devices.list_devices() == [{"device": "cpu"}]


def test_tf32_needs_cuda(call):
    with pytest.raises(InvalidOption, match="device=cuda"):
        call("matmul", a=[[1.0]], b=[2.0], tf32=True)


def test_devices_are_what_the_driver_says(monkeypatch):
    def put(place, value):
        getattr(place, "_obj", place).value = value
        return 0

    driver = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGetCount=lambda count: put(count, 1),
        cuDeviceGet=put,
        cuDeviceGetName=lambda name, size, device: put(name, b"NVIDIA H100"),
        cuDeviceTotalMem_v2=lambda size, device: put(size, 80 << 30),
        cuDeviceGetAttribute=lambda value, which, device: put(value, {75: 9, 76: 0}[which]),
    )
    monkeypatch.setattr(devices, "find_spec", lambda name: True)
    monkeypatch.setattr(devices, "_gpus", devices._gpus.__wrapped__)
    monkeypatch.setattr(devices, "ctypes", SimpleNamespace(**vars(devices.ctypes) | {"CDLL": lambda name: driver}))
    assert devices.list_devices() == [{"device": "cpu"}, H100]
    driver.cuInit = lambda flags: 100  # CUDA_ERROR_NO_DEVICE
    assert devices.list_devices() == [{"device": "cpu"}]


def test_listing_imports_neither_library():
    script = "import sys, tilemul_worker.gpu.devices as d; d.list_devices(); print({'torch','triton'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
