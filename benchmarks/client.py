"""What the Python client adds to a kernel: its import, and whole calls beside SciPy's.

python benchmarks/client.py [URL]
"""

import subprocess
import sys
import timeit

import numpy as np
import scipy.sparse as sp

import tilemul

IMPORT = "import scipy.sparse, time; started = time.perf_counter(); {}; print(time.perf_counter() - started)"


def best_ms(run):
    run()
    return 1000 * min(timeit.repeat(run, number=1, repeat=40))


def main():
    for statement in ("import tilemul", "from tilemul import Client"):
        runs = [float(subprocess.check_output([sys.executable, "-c", IMPORT.format(statement)])) for _ in range(3)]
        print(f"{statement:28} {1000 * min(runs):7.1f} ms after scipy.sparse")
    rng = np.random.default_rng(0)
    print(f"\n{'ms':24} {'SciPy':>8} {'stored':>8} {'unstored':>8} {'kernel':>8}")
    with tilemul.Client(*sys.argv[1:]) as client:
        for size, density, columns in ((100, 0.05, 1), (20_000, 0.001, 1), (4096, 0.02, 128)):
            a = sp.random_array((size, size), density=density, format="csr", dtype="float32", rng=rng)
            x, handle = rng.random((size, columns), "float32"), client.store(a)
            times = [
                best_ms(lambda a=a, x=x: a @ x),
                best_ms(lambda handle=handle, x=x: handle @ x),
                best_ms(lambda a=a, x=x: client.matmul(a, x, stats=False)),
                client.matmul(handle, x, repeats=40).report.timing.kernel_ms,
            ]
            print(f"{f'{size}², {density:.1%}, × {columns}':24}", *(f"{time:8.3f}" for time in times))
            handle.delete()


if __name__ == "__main__":
    main()
