import math
from collections.abc import Callable, Mapping
from typing import Any

from tilemul_core.dtypes import Array
from tilemul_core.operations.matmul import MatmulOptions
from tilemul_core.reports import Kernel
from tilemul_core.tensor import Tensor

from .. import verify
from ..context import Context
from ..products.dense_result import dense_result
from ..products.request import Effort, Request
from ..products.selected_result import selected_result
from ..products.sparse_result import sparse_result
from ..sharing import without_progress
from .base import Operand, Outcome, finished


def run(operands: Mapping[str, Operand], options: MatmulOptions, context: Context) -> Outcome:
    request = Request.of(operands["a"], operands["b"], operands["c"].tensor if "c" in operands else None, options)
    compute = _computation(request, context if options.repeats == 1 else without_progress(context))
    computed, effort = context.measure(compute, options.repeats)
    result = computed if isinstance(computed, Tensor) else Tensor.dense(computed)

    sections: dict[str, Any] = {"kernel": _kernel_report(effort, request, context)}
    if options.verify:
        a, b = request.factors
        sections["verify"] = verify.product(
            a, b, request.c, options.alpha, options.beta, request.working, result, context.budget, options
        )
    return Outcome(result, sections)


def _computation(request: Request, context: Context) -> Callable[[], tuple[Tensor | Array, Effort]]:
    options = request.options
    if options.selects:
        return selected_result(request, context)
    if request.is_sparse and request.result_shape:
        return sparse_result(request, context)
    product = dense_result(request, context)
    if options.format is None and options.dtype is None:
        return product

    def converted() -> tuple[Tensor, Effort]:
        array, effort = product()
        return finished(Tensor.dense(array), options, context.budget), effort

    return converted


def _kernel_report(effort: Effort, request: Request, context: Context) -> Kernel:
    seconds = context.stopwatch.kernel_seconds or math.inf
    return Kernel(
        name=effort.name,
        isa=context.cpu.isa,
        threads=effort.threads,
        layouts=dict(zip("ab", effort.layouts, strict=True)),
        flops=effort.flops,
        gflops=effort.flops / seconds / 1e9,
        dense_equivalent_gflops=request.shape.dense_flops / seconds / 1e9,
    )
