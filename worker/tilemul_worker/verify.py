"""`verify`: each result again, the plain way, with NumPy and SciPy in wide precision."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tilemul_core.budget import Budget
from tilemul_core.convert import to_array
from tilemul_core.dtypes import FLOAT64, INT64, Array, DType, is_integral
from tilemul_core.entries import Entries, unpack
from tilemul_core.reports import Verification
from tilemul_core.tensor import Tensor


def compare(result: Array, expected: Array, bound: Array | float) -> Verification:
    """Infinities and NaNs must match. `bound` leaves out the last rounding, to the result's own type."""
    with np.errstate(invalid="ignore", over="ignore"):
        if is_integral(result.dtype) and is_integral(expected.dtype):
            error = np.where(result == expected, 0, np.maximum(abs(result.astype(FLOAT64) - expected), 1))
        else:
            epsilon, smallest = precision(result.dtype)
            result, expected = _wide(result), _wide(expected)
            both_lost = ~np.isfinite(result) & ~np.isfinite(expected)
            # Complex products may turn an infinity into NaN or not, depending on the order of their terms.
            same = (
                both_lost if "c" in (result.dtype.kind, expected.dtype.kind) else np.isnan(result) & np.isnan(expected)
            )
            error = np.where(same | (result == expected), 0, abs(result - expected))
            error = np.where(np.isnan(error), np.inf, error)
            bound = bound + epsilon * abs(expected) + smallest
        ok = (error == 0) | ((error <= bound) & np.isfinite(error))
    return Verification(ok=bool(ok.all()), max_abs_error=float(error.max(initial=0)))


def precision(dtype: DType) -> tuple[float, float]:
    """The machine epsilon and the smallest positive number."""
    if is_integral(dtype):
        return 0, 0
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return float(info.eps), float(info.smallest_subnormal)


def conversion(source: Tensor, result: Tensor) -> Verification:
    return _compare_entries(unpack(result), unpack(source))


def tile_counts(tensor: Tensor, tile: Sequence[int], result: Tensor) -> Verification:
    nonzeros = unpack(tensor)
    tiles = tuple(axis.astype(INT64) // step for axis, step in zip(nonzeros.indices, tile, strict=True))
    return _compare_entries(unpack(result), Entries(result.shape, tiles, np.ones(len(nonzeros.values), INT64)))


def _compare_entries(result: Entries, expected: Entries) -> Verification:
    """Compare at every index that either has. Duplicates are summed."""
    count = len(result.values)
    axes = [np.concatenate(pair) for pair in zip(result.indices, expected.indices, strict=True)]
    indices = np.column_stack(axes or [np.zeros(count + len(expected.values))])
    distinct, places = np.unique(indices, axis=0, return_inverse=True)
    got, wanted = np.zeros(len(distinct), result.values.dtype), np.zeros(len(distinct), expected.values.dtype)
    np.add.at(got, places[:count], result.values)
    np.add.at(wanted, places[count:], expected.values)
    return compare(got, wanted, 0)


def product(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    alpha: complex,
    beta: complex,
    working: DType,
    result: Tensor,
    budget: Budget,
) -> Verification:
    """Of alpha · a @ b + beta · c, whose products and sums were made in the type `working`."""
    dtypes = [tensor.dtype for tensor in (a, b, c) if tensor is not None]
    exact = all(map(is_integral, dtypes)) and isinstance(alpha, int) and isinstance(beta, int)
    complex_ = any(dtype.kind == "c" for dtype in dtypes) or isinstance(alpha, complex) or isinstance(beta, complex)
    wide = INT64 if exact else np.dtype(np.complex128) if complex_ else FLOAT64
    budget.check_array(result.shape, wide, "verify's copy of the result")
    addend = np.zeros((), wide) if c is None else to_array(c, budget).astype(wide)
    with np.errstate(all="ignore"):
        if exact:  # int64 arithmetic is right modulo 2**64, and a result that does not fit has been refused.
            alpha_bits, beta_bits = (np.uint64(int(scalar.real) % 2**64).astype(INT64) for scalar in (alpha, beta))
            expected = alpha_bits * _matmul(a, b, wide, False, budget) + beta_bits * addend
            return compare(to_array(result, budget), np.asarray(expected), 0)
        factor_type = wide if any(tensor.dtype.kind == "c" for tensor in (a, b)) else FLOAT64
        expected = alpha * _matmul(a, b, factor_type, False, budget) + beta * addend
        scale = abs(alpha) * _matmul(a, b, FLOAT64, True, budget) + abs(beta) * abs(addend)
        epsilon, smallest = precision(FLOAT64 if is_integral(working) else working)
        terms = (a.shape[-1] + 2) * (2 if complex_ else 1)
        bound = terms * (epsilon * scale + smallest * max(1, abs(alpha)))
    return compare(to_array(result, budget), np.asarray(expected), bound)


def _matmul(a: Tensor, b: Tensor, dtype: DType, absolute: bool, budget: Budget) -> Array:
    def values(array: Array) -> Array:
        return abs(_wide(array)) if absolute else array.astype(dtype)

    if not (a.encoding.is_sparse or b.encoding.is_sparse):
        return np.asarray(values(to_array(a, budget)) @ values(to_array(b, budget)))

    def matrices(tensor: Tensor, new_axis: int) -> Array:
        """One matrix for each batch. SciPy would multiply stored zeros, so `unpack` drops them."""
        from scipy.sparse import coo_array  # Only `verify` needs SciPy, and it is slow to import.

        shape = list(tensor.shape)
        if tensor.rank == 1:
            shape.insert(new_axis, 1)
        batches = np.empty(math.prod(shape[:-2]), object)
        if not tensor.encoding.is_sparse:
            for number, matrix in enumerate(values(to_array(tensor, budget)).reshape(len(batches), *shape[-2:])):
                batches[number] = matrix
            return batches.reshape(shape[:-2])
        entries = unpack(tensor)
        indices = list(entries.indices)
        if tensor.rank == 1:
            indices.insert(new_axis, np.zeros_like(indices[0]))
        owners = np.ravel_multi_index(indices[:-2], shape[:-2]) if tensor.rank > 2 else np.zeros_like(indices[0])
        groups = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners, minlength=len(batches))))
        for number, group in enumerate(groups[: len(batches)]):
            batches[number] = coo_array(
                (values(entries.values[group]), (indices[-2][group], indices[-1][group])), shape[-2:]
            ).tocsr()
        return batches.reshape(shape[:-2])

    left, right = np.broadcast_arrays(matrices(a, 0), matrices(b, 1))
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    products = np.zeros((*left.shape, *rows, *columns), dtype)
    for batch in np.ndindex(left.shape):
        products[batch] = (left[batch] @ right[batch]).reshape((*rows, *columns))
    return products


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else FLOAT64)
