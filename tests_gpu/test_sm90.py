"""What the compiler makes of the kernels for an H100. This needs no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

WGMMA = "wgmma.mma_async.sync.aligned"
BLOCKS = [
    ({"dtype": "bfloat16", "format": "bsr:64x64", "result": "bfloat16"}, f"{WGMMA}.m64n256k16.f32.bf16.bf16"),
    ({"dtype": "bfloat16", "format": "bsr:128x128"}, f"{WGMMA}.m64n128k16.f32.bf16.bf16"),
    ({"dtype": "float16", "format": "bsr:64x64", "side": "b"}, f"{WGMMA}.m64n256k16.f32.f16.f16"),
    ({"dtype": "float16", "format": "bsr:16x16", "columns": 20}, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"),
    ({"dtype": "int8", "format": "bsr:64x64"}, f"{WGMMA}.m64n128k32.s32.s8.s8"),
    ({"dtype": "float32", "format": "bsr:64x64", "tf32": True}, f"{WGMMA}.m64n256k8.f32.tf32.tf32"),
    ({"dtype": "float32", "format": "bsr:64x64"}, "fma.rn.f32"),
    ({"dtype": "float64", "format": "bsr:32x32"}, "mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64"),
]
ROWS = [
    {"dtype": "float32", "format": "csr"},
    {"dtype": "bfloat16", "format": "csr", "row_length": 3},
    {"dtype": "int8", "format": "csr"},
    {"dtype": "float64", "format": "csr", "columns": 1},
]
CASES = [case for case, _ in BLOCKS] + ROWS


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """For each case, the kernels that it launches."""
    here = Path(__file__).parent
    environment = os.environ | {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton")),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, here / "compiling.py", json.dumps([{"columns": 256} | case for case in CASES])]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    return {str(case): json.loads(line) for case, line in zip(CASES, lines, strict=True)}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_spills_atomics_or_unasked_tf32(compiled, case):
    assert compiled[str(case)]
    for kernel in compiled[str(case)]:
        assert kernel["stack"] == 0
        assert kernel["shared"] <= 99 << 10  # Two programs fit an H100's processor, and one fits any since Ampere.
        assert not [name for name in kernel["instructions"] if name.startswith(("atom.", "red.")) or ".ftz" in name]
        assert any("tf32" in name for name in kernel["instructions"]) == case.get("tf32", False)


@pytest.mark.parametrize(("case", "instruction"), BLOCKS, ids=str)
def test_blocks_use_their_unit_behind_asynchronous_copies(compiled, case, instruction):
    [kernel] = compiled[str(case)]
    assert kernel["name"] == "block_kernel"
    assert {instruction, "cp.async.commit_group"} <= set(kernel["instructions"])


@pytest.mark.parametrize("case", ROWS[:2], ids=str)
def test_rows_gather_16_bytes_at_a_time(compiled, case):
    for kernel in compiled[str(case)]:
        assert kernel["name"] == "row_kernel"
        assert "ld.global.v4.b32" in kernel["instructions"]
