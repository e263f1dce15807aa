import math
from collections.abc import Mapping
from typing import Any

from tilemul_core.dtypes import arithmetic_type
from tilemul_core.errors import ShapeMismatch
from tilemul_core.operations.matmul import MatmulOptions
from tilemul_core.reports import Kernel
from tilemul_core.tensor import Tensor

from .. import verify
from ..context import Context
from ..spmm.choice import oriented, product_of
from ..spmm.epilogue import epilogue
from ..spmm.product import Product
from ..spmm.shapes import ProductShape, broadcast
from .base import Operand, Outcome, finished


def run(operands: Mapping[str, Operand], options: MatmulOptions, context: Context) -> Outcome:
    a, b = oriented(operands["a"].tensor, options.transpose_a), oriented(operands["b"].tensor, options.transpose_b)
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
        product = product_of(operands["a"], operands["b"], shape, working, options, context)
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
