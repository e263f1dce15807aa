"""Which way a product with at least one dense operand is computed."""

from dataclasses import replace

from tilemul_core.convert import to_array
from tilemul_core.dtypes import INT64, Array, DType
from tilemul_core.errors import InvalidOption
from tilemul_core.operations.matmul import MatmulOptions
from tilemul_core.tensor import Tensor

from ..context import Context
from ..operations.base import Operand
from .dense import DenseMultiplier
from .integers import integer_product
from .product import Multiplier, Product
from .shapes import ProductShape
from .sparse import SparseMultiplier


def product_of(
    a: Operand, b: Operand, shape: ProductShape, working: DType, options: MatmulOptions, context: Context
) -> Product:
    """a @ b after the options' transposes, ready to run. Integers come out in any type that holds them exactly."""
    multiplier = _multiplier(a, b, shape, options, context)
    return integer_product(multiplier, shape.inner) if working == INT64 else multiplier.product(working)


def oriented(tensor: Tensor, transpose: bool) -> Tensor:
    return tensor.transposed() if transpose and tensor.rank > 1 else tensor


def _multiplier(a: Operand, b: Operand, shape: ProductShape, options: MatmulOptions, context: Context) -> Multiplier:
    def dense(operand: Operand, transpose: bool, sizes: tuple[int, ...]) -> Array:
        array = to_array(operand.tensor, context.budget)
        return (array.swapaxes(-1, -2) if transpose and array.ndim > 1 else array).reshape(sizes)

    def sparse(operand: Operand, transpose: bool, other: Array, swapped: bool) -> SparseMultiplier:
        flipped = replace(operand, tensor=oriented(operand.tensor, transpose))
        sizes = shape.transposed() if swapped else shape
        return SparseMultiplier(flipped, other, sizes, swapped, operand.tensor.format, transpose, context)

    a_sizes, b_sizes = (*shape.a_batch, shape.rows, shape.inner), (*shape.b_batch, shape.inner, shape.columns)
    if a.tensor.encoding.is_sparse and b.tensor.encoding.is_sparse:
        raise InvalidOption("a and b are both sparse, but one must be dense; give b_format=dense", "b")
    if a.tensor.encoding.is_sparse:
        return sparse(a, options.transpose_a, dense(b, options.transpose_b, b_sizes), swapped=False)
    left = dense(a, options.transpose_a, a_sizes)
    if b.tensor.encoding.is_sparse:
        return sparse(b, not options.transpose_b, left.swapaxes(-1, -2), swapped=True)
    return DenseMultiplier(left, dense(b, options.transpose_b, b_sizes), shape, context)
