"""alpha · a @ b + beta · c again."""

import math

import numpy as np

from tilemul_core.budget import Budget
from tilemul_core.convert import to_array
from tilemul_core.dtypes import FLOAT64, INT64, Array, DType, is_integral
from tilemul_core.entries import Entries, unpack
from tilemul_core.operations.matmul import MatmulOptions
from tilemul_core.reports import Verification
from tilemul_core.tensor import Tensor

from ..patterns import lined_up, scattered
from .comparison import compare, precision, widened
from .selections import compare_selection
from .sparse_products import sparse_product

_PLAIN = MatmulOptions()


def product(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    alpha: complex,
    beta: complex,
    working: DType,
    result: Tensor,
    budget: Budget,
    options: MatmulOptions = _PLAIN,
) -> Verification:
    """The products and sums were made in the type `working`. `options` says how they were aggregated and selected."""
    tensors = [tensor for tensor in (a, b, c) if tensor is not None]
    whole_factors = is_integral(working)
    exact = whole_factors and is_integral(tensors[-1].dtype) and isinstance(alpha, int) and isinstance(beta, int)
    complex_ = any(tensor.dtype.kind == "c" for tensor in tensors) or complex in (type(alpha), type(beta))
    wide = INT64 if exact else np.dtype(np.complex128) if complex_ else FLOAT64
    factor_type = wide if exact or working.kind == "c" else FLOAT64
    stays_sparse = result.rank > 0 and all(tensor.encoding.is_sparse for tensor in tensors)
    if not stays_sparse:
        budget.check_array(result.shape, wide, "verify's copy of the whole product")

    with np.errstate(all="ignore"):
        if options.aggregate == "sum" and not (a.encoding.is_sparse and b.encoding.is_sparse):
            sums = _dense_product(a, b, factor_type, False, budget)
            scale = np.zeros(()) if exact else _dense_product(a, b, FLOAT64, True, budget)
        else:
            parts = sparse_product(a, b, factor_type, options, budget)
            if stays_sparse:
                addends = Entries((), (), np.zeros(0, wide)) if c is None else unpack(c)
                lists = lined_up([unpack(result), *parts, addends], budget)
                got, sums, scale, addend = (entries.values for entries in lists)
            else:
                sums, scale = (scattered(entries, budget) for entries in parts)
        if not stays_sparse:
            got, addend = to_array(result, budget), np.zeros(()) if c is None else to_array(c, budget)
        addend = addend.astype(wide)

        bound: Array | float = 0
        if exact:  # int64 arithmetic is right modulo 2**64, and a result that does not fit has been refused.
            alpha_bits, beta_bits = (np.uint64(int(scalar.real) % 2**64).astype(INT64) for scalar in (alpha, beta))
            expected = np.asarray(alpha_bits * sums + beta_bits * addend)
        else:
            expected = np.asarray(alpha * sums + beta * addend)
            epsilon, smallest = precision(FLOAT64 if whole_factors else working)
            terms = (min(a.shape[-1], len(a.values), len(b.values)) + 3) * (2 if complex_ else 1)
            bound = terms * (epsilon * (abs(alpha) * scale + abs(beta) * abs(addend)) + smallest * max(1, abs(alpha)))
        if not options.selects:
            return compare(got, expected, bound)
        indices = lists[0].indices if stays_sparse else tuple(np.indices(got.shape).reshape(got.ndim, got.size))
        got, expected, bounds = (array.reshape(-1) for array in np.broadcast_arrays(got, expected, bound))
        return compare_selection(Entries(result.shape, indices, got), expected, bounds, options)


def _dense_product(a: Tensor, b: Tensor, dtype: DType, absolute: bool, budget: Budget) -> Array:
    """With a dense operand on at least one side."""

    def values(array: Array) -> Array:
        return abs(widened(array)) if absolute else array.astype(dtype)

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
