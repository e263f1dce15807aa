"""Sparse × sparse with sorted output, on one thread: A @ A, or the smaller of A @ Aᵀ and Aᵀ @ A if A is not square.

    python benchmarks/spgemm.py FOLDER

Needs the `bench` extra. Every time covers a whole call, from two CSR matrices to a new one.
"""

import ctypes
import statistics
import sys
from pathlib import Path

import graphblas
import numpy as np

from in_process import best_ms, matrices, operand, tilemul

SECONDS = 0.06


def with_scipy(a, b):
    return lambda: (a @ b).sort_indices()


def with_mkl(a, b):
    library = next(Path(sys.prefix, "lib").glob("libmkl_rt.so*"), None)
    if library is None:
        return None
    mkl, no_transpose, handles = ctypes.CDLL(str(library)), 10, [ctypes.c_void_p(), ctypes.c_void_p()]
    mkl.MKL_Set_Num_Threads(1)
    create = mkl.mkl_sparse_s_create_csr if a.dtype == np.float32 else mkl.mkl_sparse_d_create_csr
    for handle, m in zip(handles, (a, b), strict=True):
        arrays = (array.ctypes for array in (m.indptr, m.indptr[1:], m.indices, m.data))
        assert create(ctypes.byref(handle), 0, *m.shape, *arrays) == 0

    def run():
        result = ctypes.c_void_p()
        assert mkl.mkl_sparse_spmm(no_transpose, *handles, ctypes.byref(result)) == 0
        assert mkl.mkl_sparse_order(result) == 0
        mkl.mkl_sparse_destroy(result)

    return run


def with_graphblas(a, b):
    graphblas.ss.config["nthreads"] = 1
    left, right = (graphblas.io.from_scipy_sparse(m) for m in (a, b))
    return lambda: left.mxm(right).new().wait("materialize")  # It sorts only when it must.


def main():
    peers, speedups = {"SciPy": with_scipy, "MKL": with_mkl, "GraphBLAS": with_graphblas}, {}
    print(f"{'':36}{'entries':>12}{'tilemul ms':>12}" + "".join(f"{f'vs {peer}':>14}" for peer in peers))
    for name, a in matrices(__doc__):
        b = a if a.shape[0] == a.shape[1] else a.T.tocsr()
        a, b = (a, b) if a.shape[0] <= a.shape[1] else (b, a)
        run = tilemul("matmul", a=operand(a), b=operand(b))
        result, _ = run()
        entries = len(result.values)
        assert np.isclose(result.values.sum(dtype=float), a.sum(axis=0) @ b.sum(axis=1), rtol=1e-4)
        del result
        ms = best_ms(run, SECONDS)
        ratios = {peer: best_ms(other, SECONDS) / ms for peer, make in peers.items() if (other := make(a, b))}
        for peer, ratio in (ratios | {"the fastest": min(ratios.values())}).items():
            speedups.setdefault(peer, []).append(ratio)
        print(f"{name:36}{entries:12,}{ms:12.3f}" + "".join(f"{ratios.get(peer, np.nan):13.2f}×" for peer in peers))
    for peer, ratios in speedups.items():
        print(f"vs {peer}: geometric mean {statistics.geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
