"""Parts of a matrix that stand in for a format which is large, so that a slow one costs little to rule out."""

import math

import numpy as np

from tilemul_core.budget import Budget
from tilemul_core.dtypes import INT64
from tilemul_core.encoding import Encoding
from tilemul_core.entries import Entries, pack, unpack
from tilemul_core.levels import run_starts
from tilemul_core.operations.prune import Side
from tilemul_core.tensor import Tensor

SPARSE_VALUES = 1 << 20
DENSE_VALUES = 1 << 24  # More than a last-level cache holds, like the whole.
_ROWS_PER_THREAD = 512  # BLAS reaches its full rate with so many.


def bands(a: Tensor, encoding: Encoding, stored: int, side: Side, budget: Budget) -> Tensor:
    """Evenly spaced bands of blocks, which give whole rows (or with side=right, columns) of the product."""
    axis = a.rank - 2 if side == "left" else a.rank - 1
    entries, height = unpack(a, budget=budget), encoding.block_shape[axis]
    band, inside = np.divmod(entries.indices[axis].astype(INT64), height)
    ordered = np.sort(band)
    occupied, step = ordered[run_starts(ordered)], -(-stored // SPARSE_VALUES)
    chosen = occupied[min(step, len(occupied)) // 2 :: step]
    place = np.searchsorted(chosen, band)
    indices = (*entries.indices[:axis], place * height + inside, *entries.indices[axis + 1 :])
    shape = (*a.shape[:axis], min(max(len(chosen), 1) * height, a.shape[axis]), *a.shape[axis + 1 :])
    return pack(Entries(shape, indices, entries.values).select(np.isin(band, chosen)), encoding, budget)


def corner(a: Tensor, side: Side, threads: int) -> Tensor:
    """A dense matrix that fits inside a. BLAS takes as long whatever the values are."""
    outer, inner = a.shape[-2:] if side == "left" else a.shape[:-3:-1]
    outer = min(outer, max(_ROWS_PER_THREAD * threads, math.isqrt(DENSE_VALUES), DENSE_VALUES // inner))
    inner = min(inner, max(DENSE_VALUES // outer, _ROWS_PER_THREAD))
    return Tensor.dense(np.ones((outer, inner) if side == "left" else (inner, outer), a.dtype))
