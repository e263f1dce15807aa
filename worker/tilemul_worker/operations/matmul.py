import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilemul_core.convert import to_array
from tilemul_core.dtypes import INT64, Array, arithmetic_type
from tilemul_core.errors import InvalidOption, ShapeMismatch
from tilemul_core.operations.matmul import MatmulOptions
from tilemul_core.reports import Kernel
from tilemul_core.tensor import Tensor

from .. import verify
from ..context import Context
from ..spmm.dense import DenseMultiplier
from ..spmm.epilogue import epilogue
from ..spmm.integers import integer_product
from ..spmm.product import Multiplier, Product
from ..spmm.shapes import ProductShape, broadcast
from ..spmm.sparse import SparseMultiplier
from .base import Operand, Outcome, finished


def run(operands: Mapping[str, Operand], options: MatmulOptions, context: Context) -> Outcome:
    a, b = _oriented(operands["a"].tensor, options.transpose_a), _oriented(operands["b"].tensor, options.transpose_b)
    shape, working = ProductShape.of(a.shape, b.shape), arithmetic_type(a.dtype, b.dtype)
    c, result_shape = None, shape.result
    if "c" in operands:
        c_shape = operands["c"].tensor.shape
        if (with_c := broadcast(shape.result, c_shape)) is None:
            raise ShapeMismatch(f"c has shape {list(c_shape)}, which does not broadcast with {list(shape.result)}", "c")
        if options.beta != 0:
            c, result_shape = operands["c"].tensor, with_c

    finish = epilogue(result_shape, working, c, options, context.budget)
    if shape.dense_flops == 0:
        zeros = context.budget.zeros(shape.result, working, "the result")
        product = Product(lambda: zeros, "empty", (operands["a"].tensor.format, operands["b"].tensor.format), 0, 1)
    else:
        multiplier = _multiplier(operands["a"], operands["b"], shape, options, context)
        product = integer_product(multiplier, shape.inner) if working == INT64 else multiplier.product(working)
    if options.format is None and options.dtype is None:
        result = Tensor.dense(context.measure(lambda: finish(product.run()), options.repeats))
    else:
        result = context.measure(
            lambda: finished(Tensor.dense(finish(product.run())), options, context.budget), options.repeats
        )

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
