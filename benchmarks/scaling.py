"""Time and peak memory of an upload, `tiles` and `matmul`, at two sizes of matrix. Linux only; exits 1 on a miss."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from serving import NPY, as_file, serving

PER_ROW, COLUMNS, WIDTH = 500, 20_000, 32
WARM_BYTES = 4 << 30
MAX_FRONT_BYTES = 300e6


def matrix(nonzeros, seed):
    """Each row has one non-zero in every stretch of columns, so it is sorted as it is made."""
    rng, rows, stretch = np.random.default_rng(seed), nonzeros // PER_ROW, COLUMNS // PER_ROW
    columns = rng.integers(0, stretch, (rows, PER_ROW), np.uint8) + np.arange(0, COLUMNS, stretch, np.int32)
    values = rng.integers(1, 4, columns.size, np.uint8).astype("float32")
    return sp.csr_array((values, columns.reshape(-1), np.arange(rows + 1, dtype=np.int32) * PER_ROW), (rows, COLUMNS))


def kilobytes(process, name):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name))


def measured(server, at_rest, operation, **request):
    """The reply, the seconds, and how far the worker's resident memory rose, mapped files included."""
    [worker] = server.workers()
    # A virtual machine may hand free pages back to its host, and getting them again costs several times a page fault.
    np.ones(WARM_BYTES, np.uint8)
    Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # Resets the peak.
    started = time.perf_counter()
    reply = server.post(operation, **request)
    return reply, time.perf_counter() - started, 1024 * (kilobytes(worker, "VmHWM") - at_rest)


def figures(server, a, at_rest=0):
    b, file = np.ones((COLUMNS, WIDTH), "float32"), memoryview(as_file(a))
    chunks = (bytes(file[start : start + (1 << 20)]) for start in range(0, len(file), 1 << 20))
    stored, *upload = measured(server, at_rest, "tensors", content=chunks, headers={"Content-Length": str(len(file))})
    query = {"a": stored.json()["id"]}
    counted, *tiles = measured(server, at_rest, "tiles", params=query | {"output": "none"})
    product, *matmul = measured(server, at_rest, "matmul", params=query, content=as_file(b), headers=NPY)
    assert counted.json()["report"]["operands"]["a"]["nnz"] == a.nnz
    assert product.content == as_file(np.repeat(a.sum(1)[:, None], WIDTH, 1))
    server.http.delete(f"/v1/tensors/{query['a']}")
    time.sleep(1.5)  # For the worker to let go of it.
    return {"upload": upload, "tiles": tiles, "matmul": matmul}


def best_of_three(server, a, at_rest):
    runs = [figures(server, a, at_rest) for _ in range(3)]
    return {name: (min(run[name][0] for run in runs), min(run[name][1] for run in runs)) for name in runs[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nonzeros", type=int, default=10_000_000, help="the smaller size; the larger is ten times it")
    size = parser.parse_args().nonzeros
    with serving("--workers=1") as server:
        figures(server, matrix(size // 20, 0))  # Loads the compilers.
        at_rest = kilobytes(server.workers()[0], "VmRSS")
        small, large = (best_of_three(server, matrix(nonzeros, 1), at_rest) for nonzeros in (size, 10 * size))
        front = 1024 * kilobytes(server.front(), "VmHWM")
    growths = []
    for name in small:
        (seconds, peak), (more_seconds, higher_peak) = small[name], large[name]
        growths += [more_seconds / seconds, higher_peak / peak]
        print(
            f"{name:7} {seconds:6.3f} s to {more_seconds:6.3f} s ({growths[-2]:4.1f}x)"
            f"   {peak / 1e6:5.0f} MB to {higher_peak / 1e6:5.0f} MB ({growths[-1]:4.1f}x)"
        )
    print(f"The front process peaked at {front / 1e6:.0f} MB.")
    return max(growths) > 12 or front > MAX_FRONT_BYTES


if __name__ == "__main__":
    sys.exit(main())
