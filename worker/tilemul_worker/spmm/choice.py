"""Which way a product with at least one dense operand is computed."""

from dataclasses import dataclass, replace

from tilemul_core.convert import to_array, to_format
from tilemul_core.dtypes import INT64, Array, DType
from tilemul_core.operations.matmul import MatmulOptions
from tilemul_core.tensor import Tensor

from ..context import Context
from ..operations.base import Operand
from .dense import DenseMultiplier
from .density import count_nonzero, quicker_form
from .integers import integer_product
from .preparation import Preparation
from .product import Multiplier, Product, guarded
from .ranges import is_finite
from .shapes import ProductShape
from .sparse import SparseMultiplier


def product_of(
    a: Operand, b: Operand, shape: ProductShape, working: DType, options: MatmulOptions, context: Context
) -> Product:
    """a @ b after the options' transposes, ready to run. Integers come out in any type that holds them exactly."""
    assert not (a.tensor.encoding.is_sparse and b.tensor.encoding.is_sparse)

    def product(operands: list[Operand]) -> Product:
        multiplier = _Factors(operands[0], operands[1], shape, options, context).multiplier()
        return integer_product(multiplier, shape.inner) if working == INT64 else multiplier.product(working)

    given = [a, b]
    with context.stopwatch.phase("prepare"):
        change = quicker_form(given, shape, working, context)
        if change is not None:
            side, format = change
            key, tensor, budget = given[side].key, given[side].tensor, context.budget
            converted = context.remember(key, format, lambda: to_format(tensor, format, budget))
    if change is None:
        return product(given)
    changed, other = (
        Operand(converted, None if key is None else (key, format)),
        to_array(given[1 - side].tensor, budget),
    )
    quicker = product([a, changed] if side else [changed, b])
    if format == "dense":
        quicker.flops = quicker.flops * count_nonzero(given[side], context) // len(converted.values)
    # The two forms differ only in what a zero does to an infinity or a NaN.
    return guarded(quicker, lambda: is_finite(other), lambda: product(given))


def oriented(tensor: Tensor, transpose: bool) -> Tensor:
    return tensor.transposed() if transpose and tensor.rank > 1 else tensor


@dataclass(frozen=True)
class _Factors:
    a: Operand
    b: Operand
    shape: ProductShape
    options: MatmulOptions
    context: Context

    def multiplier(self) -> Multiplier:
        a, b, shape, options = self.a, self.b, self.shape, self.options
        a_sizes, b_sizes = (*shape.a_batch, shape.rows, shape.inner), (*shape.b_batch, shape.inner, shape.columns)
        if a.tensor.encoding.is_sparse:
            return self._sparse(a, options.transpose_a, self._dense(b, options.transpose_b, b_sizes), swapped=False)
        left = self._dense(a, options.transpose_a, a_sizes)
        if b.tensor.encoding.is_sparse:
            return self._sparse(b, not options.transpose_b, left.swapaxes(-1, -2), swapped=True)
        return DenseMultiplier(left, self._dense(b, options.transpose_b, b_sizes), shape, self.context)

    def _dense(self, operand: Operand, transpose: bool, sizes: tuple[int, ...]) -> Array:
        array = to_array(operand.tensor, self.context.budget)
        return (array.swapaxes(-1, -2) if transpose and array.ndim > 1 else array).reshape(sizes)

    def _sparse(self, operand: Operand, transpose: bool, other: Array, swapped: bool) -> SparseMultiplier:
        flipped = replace(operand, tensor=oriented(operand.tensor, transpose)) if transpose else operand
        sparse = Preparation(flipped, self.shape.transposed() if swapped else self.shape, transpose, self.context)
        return SparseMultiplier(sparse, other, swapped, operand.tensor.format, self.options.repeats, self.context)
