import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tilemul_core.convert import to_array
from tilemul_core.dtypes import DTYPES, FLOAT64, INT64, Array, DType, arithmetic_type, cast, is_integral
from tilemul_core.errors import InvalidOption, ShapeMismatch, blame
from tilemul_core.options import MatmulOptions
from tilemul_core.reports import Kernel
from tilemul_core.tensor import Tensor

from .. import verify
from ..context import Context
from ..spmm.dense import DenseMultiplier
from ..spmm.integers import integer_product, scaled_sum
from ..spmm.product import Multiplier, Product
from ..spmm.shapes import ProductShape, broadcast
from ..spmm.sparse import SparseMultiplier
from .base import Operand, Outcome, finished


def run(operands: Mapping[str, Operand], options: MatmulOptions, context: Context) -> Outcome:
    a, b = _oriented(operands["a"].tensor, options.transpose_a), _oriented(operands["b"].tensor, options.transpose_b)
    shape, working = ProductShape.of(a.shape, b.shape), arithmetic_type(a.dtype, b.dtype)
    c = operands["c"].tensor if "c" in operands else None
    if c is not None and broadcast(shape.result, c.shape) is None:
        raise ShapeMismatch(f"c has shape {list(c.shape)}, which does not broadcast with {list(shape.result)}", "c")
    if options.beta == 0:
        c = None

    finish = _epilogue(shape, working, c, options, context)
    if shape.dense_flops == 0:
        zeros = context.budget.zeros(shape.result, working, "the result")
        product = Product(lambda: zeros, "empty", (operands["a"].tensor.format, operands["b"].tensor.format), 0, 1)
    else:
        multiplier = _multiplier(operands["a"], operands["b"], shape, options, context)
        product = integer_product(multiplier, shape.inner) if working == INT64 else multiplier.product(working)
    plain = options.format is None and options.dtype is None
    compute = lambda: finish(product.run())  # noqa: E731
    if plain:
        result = Tensor.dense(context.measure(compute, options.repeats))
    else:
        result = context.measure(lambda: finished(Tensor.dense(compute()), options, context.budget), options.repeats)

    sections: dict[str, Any] = {"kernel": _kernel_report(product, shape, context)}
    if options.verify:
        sections["verify"] = verify.product(a, b, c, options.alpha, options.beta, working, result, context.budget)
    return Outcome(result, sections)


def _oriented(tensor: Tensor, transpose: bool) -> Tensor:
    return tensor.transposed() if transpose and tensor.rank > 1 else tensor


def _multiplier(a: Operand, b: Operand, shape: ProductShape, options: MatmulOptions, context: Context) -> Multiplier:
    def dense(operand: Operand, transpose: bool, sizes: tuple[int, ...]) -> Array:
        array = to_array(operand.tensor, context.budget)
        return (array.swapaxes(-1, -2) if transpose and array.ndim > 1 else array).reshape(sizes)

    def sparse(operand: Operand, transpose: bool, other: Array, swapped: bool) -> SparseMultiplier:
        oriented = replace(operand, tensor=_oriented(operand.tensor, transpose))
        sizes = shape.transposed() if swapped else shape
        return SparseMultiplier(oriented, other, sizes, swapped, operand.tensor.format, transpose, context)

    a_sizes, b_sizes = (*shape.a_batch, shape.rows, shape.inner), (*shape.b_batch, shape.inner, shape.columns)
    if a.tensor.encoding.is_sparse and b.tensor.encoding.is_sparse:
        raise InvalidOption("a and b are both sparse, but one must be dense; give b_format=dense", "b")
    if a.tensor.encoding.is_sparse:
        return sparse(a, options.transpose_a, dense(b, options.transpose_b, b_sizes), swapped=False)
    left = dense(a, options.transpose_a, a_sizes)
    if b.tensor.encoding.is_sparse:
        return sparse(b, not options.transpose_b, left.swapaxes(-1, -2), swapped=True)
    return DenseMultiplier(left, dense(b, options.transpose_b, b_sizes), shape, context)


def _epilogue(
    shape: ProductShape, working: DType, c: Tensor | None, options: MatmulOptions, context: Context
) -> Callable[[Array], Array]:
    """From the product, in whatever type its kernel used, to alpha · product + beta · c. It may overwrite the product."""
    alpha, beta = options.alpha, options.beta
    dtype = np.result_type(working, alpha)
    if c is not None:
        both_whole = is_integral(dtype) and is_integral(c.dtype)
        dtype = np.result_type(INT64 if both_whole else arithmetic_type(dtype, c.dtype), beta)
    result_shape = shape.result if c is None else broadcast(shape.result, c.shape) or ()
    context.budget.check_array(result_shape, dtype, "the result")
    if c is None and alpha == 1:
        # Sums that were made in the type asked for need no detour through int64.
        asked = DTYPES[options.dtype] if options.dtype and dtype == INT64 else dtype
        return lambda product: product if product.dtype in (dtype, asked) else product.astype(dtype)

    addend = None if c is None else to_array(c, context.budget)
    if dtype == INT64:
        whole = np.zeros((), INT64) if addend is None else addend
        return lambda product: scaled_sum(int(alpha.real), product, 0 if c is None else int(beta.real), whole)
    scalars = {}
    for name, value in (("alpha", alpha), ("beta", 1 if c is None else beta)):
        with blame(name):
            scalars[name] = cast(np.array(value, None if isinstance(value, complex) else FLOAT64), dtype)

    def finish(product: Array) -> Array:
        if product.dtype != dtype or product.shape != result_shape:
            product = np.broadcast_to(product, result_shape).astype(dtype, order="C")
        with np.errstate(all="ignore"):
            if alpha != 1:
                product *= scalars["alpha"]
            if addend is not None:
                product += (
                    addend.astype(dtype, copy=False) * scalars["beta"]
                    if beta != 1
                    else addend.astype(dtype, copy=False)
                )
        return product

    return finish


def _kernel_report(product: Product, shape: ProductShape, context: Context) -> Kernel:
    seconds = context.stopwatch.kernel_seconds or math.inf
    return Kernel(
        name=product.name,
        isa=context.cpu.isa,
        threads=product.threads,
        layouts=dict(zip("ab", product.layouts, strict=True)),
        flops=product.flops,
        gflops=product.flops / seconds / 1e9,
        dense_equivalent_gflops=shape.dense_flops / seconds / 1e9,
    )
