"""Sparse × dense on the generated kernels. Dense × sparse is the same product transposed."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

import numpy as np

from tilemul_core.dtypes import INT64, Array, DType, largest_magnitude

from ..context import Context
from ..operations.base import Operand
from .groups import group_rows
from .launch import bind
from .layout import Layout, lay_out
from .pins import Pin, pin_of
from .plan import Plan, choose_grouping, make_plan
from .product import Product
from .profile import profile_of
from .rows import Rows, fold_rows
from .shapes import ProductShape
from .staging import Staged, as_matrix

Value = TypeVar("Value")


@dataclass(frozen=True)
class SparseMultiplier:
    """sparse @ dense, or with `swapped` its transpose."""

    sparse: Operand
    dense: Array
    """With the batch dimensions of `shape`."""
    shape: ProductShape
    swapped: bool
    format: str
    """The sparse operand's, as the caller knows it."""
    transposed: bool
    """Whether `sparse` is the transpose of what the caller gave."""
    context: Context

    def integer_bound(self) -> int:
        return self._rows.weight * largest_magnitude(self.dense)

    def exact_types(self) -> list[tuple[DType, int]]:
        return [(np.dtype(np.int32), 2**31), (INT64, 2**63)]

    def product(self, dtype: DType, absolute: bool = False) -> Product:
        shape, context, (rows, inner, columns) = self.shape, self.context, self.shape.folded
        sizes = (shape.columns, shape.rows) if self.swapped else (shape.rows, shape.columns)
        result = context.empty((*shape.batch, *sizes), dtype, "the result")
        folded_result = (result.swapaxes(-1, -2) if self.swapped else result).transpose(shape.folding_order)
        c = as_matrix(folded_result, rows, columns)
        unfolds = c is None
        if c is None:
            c = context.empty((rows, columns), dtype, "the result")
        staged = self._staged(dtype, absolute)
        b = staged.array.reshape(inner, columns, copy=False)

        transposes = not (b.flags.c_contiguous and c.flags.c_contiguous)
        plan, layout = self._planned(dtype, absolute, transposes)
        launch = bind(layout, plan, b, c, context)
        stores_zeros = dtype.kind in "fc" and self._rows.nnz < len(self._rows.csr.values)

        def run() -> Array:
            staged.refresh()
            launch()
            # A stored zero spoils the result only by meeting an infinity or a NaN, which then shows in both b and c.
            if stores_zeros and not np.isfinite(min(b, c, key=np.size)).all():
                bind(layout, plan, b, c, context, skips_zeros=True)()
            if unfolds:
                np.copyto(folded_result, c.reshape(folded_result.shape))
            return result.reshape(shape.result)

        read_as = self._read_as(layout)
        layouts = ("dense", read_as) if self.swapped else (read_as, "dense")
        return Product(run, _kernel_name(layout, columns), layouts, 2 * self._rows.nnz * columns, len(launch.tasks))

    @cached_property
    def _pin(self) -> Pin:
        return pin_of(self.sparse.tensor.encoding) if self.sparse.pinned else Pin()

    @cached_property
    def _rows(self) -> Rows:
        keep_zeros = self._pin.block_rows is not None
        return self._prepared(
            "rows", lambda: fold_rows(self.sparse.tensor, self.shape, keep_zeros, self.context.budget)
        )

    def _prepared(self, what: Hashable, make: Callable[[], Value]) -> Value:
        """Work that depends only on the sparse operand, done once if that is stored."""
        with self.context.stopwatch.phase("prepare"):
            folding = self.transposed, self._pin, self.shape.a_batch, self.shape.shared_axes
            return self.context.remember(self.sparse.key, (what, folding), make)

    def _planned(self, dtype: DType, absolute: bool, transposes: bool) -> tuple[Plan, Layout]:
        rows, inner, columns = self.shape.folded
        grouping = choose_grouping(self._pin, columns)
        groups = cache(lambda: group_rows(self._rows.csr, grouping, self.shape.rows))  # Needed only on a cache miss.

        def layout() -> Layout:
            self.context.budget.check_array(self._rows.csr.values.shape, dtype, f"the sparse values as {dtype.name}")
            return lay_out([part.as_type(dtype, absolute) for part in groups()], (rows, inner), plan.blocking)

        profile = self._prepared(("profile", grouping), lambda: profile_of(groups(), rows, inner))
        plan = make_plan(profile, self._pin, columns, dtype, transposes, self.context.cpu)
        return plan, self._prepared(("layout", grouping, plan.blocking, dtype, absolute), layout)

    def _staged(self, dtype: DType, absolute: bool) -> Staged:
        folded = self.dense.transpose(self.shape.folding_order)
        if as_matrix(folded, *self.shape.folded[1:]) is not None:
            return Staged.of(folded, dtype, absolute, self.context)
        return Staged(self.context.empty(folded.shape, dtype, "the dense operand"), folded, absolute)

    def _read_as(self, layout: Layout) -> str:
        if self._pin.block_rows or self._pin.tile:
            return self.format
        if layout.heights != (1,):
            return "column-groups" if self.transposed else "row-groups"
        if self.sparse.tensor.rank == 1:
            return "coo"
        return "csc" if self.transposed else "csr"


def _kernel_name(layout: Layout, columns: int) -> str:
    if columns == 1:
        return "matrix-vector"
    return "+".join(dict.fromkeys("row-panel" if height == 1 else "block" for height in layout.heights))
