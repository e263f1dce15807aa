"""Other libraries' sparse × dense products. Each prepares its matrix first, and writes into memory that exists."""

import ctypes
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import graphblas
import numpy as np
import torch
from scipy.sparse import _sparsetools


class Contender(NamedTuple):
    run: Callable[[], object]
    result: Callable[[], np.ndarray]
    """What the first run computed."""


def aligned(array):
    """A copy that starts on a cache line."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    copy = memory[skip : skip + array.nbytes].view(array.dtype).reshape(array.shape)
    np.copyto(copy, array)
    return copy


def scipy_csr(a, b, c, threads):
    arrays = a.indptr, a.indices, a.data, b.ravel(), c.ravel()
    routine, width = (_sparsetools.csr_matvec, ()) if b.shape[1] == 1 else (_sparsetools.csr_matvecs, b.shape[1:])
    return Contender(lambda: (c.fill(0), routine(*a.shape, *width, *arrays)), lambda: c)


class _MatrixKind(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("type", "fill", "diagonal"))


_MKL_GENERAL, _MKL_AS_IT_IS, _MKL_ROW_MAJOR, _MKL_EXPECTED_CALLS = _MatrixKind(20), 10, 101, 1000


def mkl(a, b, c, threads):
    paths = sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))
    if not paths:
        return None
    library, matrix, width = ctypes.CDLL(str(paths[0])), ctypes.c_void_p(), b.shape[1]
    prefix, number = {4: ("mkl_sparse_s", ctypes.c_float), 8: ("mkl_sparse_d", ctypes.c_double)}[a.dtype.itemsize]
    starts, ends, columns, values, x, y = (v.ctypes for v in (a.indptr, a.indptr[1:], a.indices, a.data, b, c))
    library.MKL_Set_Num_Threads(threads)
    library[f"{prefix}_create_csr"](ctypes.byref(matrix), 0, *a.shape, starts, ends, columns, values)
    x, y, common = x.data_as(ctypes.c_void_p), y.data_as(ctypes.c_void_p), (matrix, _MKL_AS_IT_IS, _MKL_GENERAL)
    if width == 1:
        library.mkl_sparse_set_mv_hint(*common, _MKL_EXPECTED_CALLS)
        routine, dense = library[f"{prefix}_mv"], (x, number(0), y)
    else:
        library.mkl_sparse_set_mm_hint(*common, _MKL_ROW_MAJOR, width, _MKL_EXPECTED_CALLS)
        routine, dense = library[f"{prefix}_mm"], (_MKL_ROW_MAJOR, x, width, width, number(0), y, width)
    library.mkl_sparse_optimize(matrix)
    arguments = _MKL_AS_IT_IS, number(1), matrix, _MKL_GENERAL, *dense
    return Contender(lambda: routine(*arguments), lambda: c)


def suitesparse(a, b, c, threads):
    """It is quickest when it adds to a dense result."""
    graphblas.ss.config["nthreads"] = threads
    sparse, dense, total = graphblas.io.from_scipy_sparse(a), *map(graphblas.Matrix.from_dense, (b, np.zeros_like(c)))
    return Contender(lambda: total(accum=graphblas.binary.plus) << sparse @ dense, total.to_dense)


def pytorch(a, b, c, threads):
    torch.set_num_threads(threads)
    with warnings.catch_warnings(action="ignore"):
        sparse = torch.sparse_csr_tensor(*map(torch.from_numpy, (a.indptr, a.indices, a.data)), a.shape)
    dense, out = torch.from_numpy(b), torch.from_numpy(c)
    return Contender(lambda: torch.addmm(out, sparse, dense, beta=0, out=out), lambda: c)


def blas(a, b, c, threads):
    if a.shape[0] * a.shape[1] > 100 * a.nnz:
        return None
    dense = aligned(a.toarray())
    return Contender(lambda: np.matmul(dense, b, out=c), lambda: c)


PEERS = {"SciPy": scipy_csr, "MKL": mkl, "GraphBLAS": suitesparse, "PyTorch": pytorch, "BLAS": blas}
