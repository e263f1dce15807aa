"""The non-zeros in each tile. The cost follows what is stored, never the size of the grid."""

import math
from collections.abc import Sequence

import numpy as np

from tilemul_core import direct
from tilemul_core.budget import Budget
from tilemul_core.convert import convert
from tilemul_core.dtypes import INT64, Array, nonzero_mask
from tilemul_core.entries import Entries, sort_order, unpack
from tilemul_core.passes import compiled
from tilemul_core.tensor import Tensor


def tile_for(rank: int, sizes: Sequence[int]) -> tuple[int, ...]:
    """The sizes cover the last dimensions, and earlier ones get 1."""
    padded = (1,) * rank + tuple(sizes)
    return padded[len(padded) - rank :]


def grid_of(shape: Sequence[int], tile: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // step) for size, step in zip(shape, tile, strict=True))


def count_tiles(tensor: Tensor, tile: tuple[int, ...], budget: Budget) -> Entries:
    """The tiles that have non-zeros, once each and in any order, with their counts."""
    grid = grid_of(tensor.shape, tile)
    tile = tuple(min(step, max(size, 1)) for size, step in zip(tensor.shape, tile, strict=True))
    if len(tensor.values) >= direct.WORTH_COMPILING:
        if tensor.encoding.is_row_major and math.prod(tile[:-2]) == 1:
            return _count_dense(tensor, tile, grid)
        if tensor.encoding == direct.CSR and direct.fits_a_table(tensor, grid[1]):
            return _count_csr(tensor, tile, grid, budget)
        if tensor.encoding == direct.CSC and direct.fits_a_table(tensor, grid[0]):
            flipped = _count_csr(tensor.transposed(), tile[::-1], grid[::-1], budget)
            return Entries(grid, flipped.indices[::-1], flipped.values)
    nonzeros = unpack(tensor)
    tiles = [axis.astype(INT64) // step for axis, step in zip(nonzeros.indices, tile, strict=True)]
    order, starts = sort_order(tiles, grid, len(nonzeros.values))
    first = np.flatnonzero(starts)
    members = first if order is None else order[first]
    return Entries(grid, tuple(axis[members] for axis in tiles), np.diff(first, append=len(starts)))


def _count_csr(csr: Tensor, tile: tuple[int, ...], grid: tuple[int, ...], budget: Budget) -> Entries:
    bounds, columns, counts = direct.occupied_blocks(convert(csr, direct.CSR, budget), *tile)
    return Entries(grid, (np.repeat(np.arange(grid[0]), np.diff(bounds)), columns), counts)


def _count_dense(tensor: Tensor, tile: tuple[int, ...], grid: tuple[int, ...]) -> Entries:
    (rows, columns), (height, width) = (1, *tensor.shape)[-2:], (1, *tile)[-2:]
    mask = nonzero_mask(tensor.values).view(np.uint8).reshape(-1, rows, columns)
    numbers, counts = np.empty(math.prod(grid), INT64), np.empty(math.prod(grid), INT64)
    found = _sum_tiles(mask, height, width, numbers, counts)
    return Entries(grid, np.unravel_index(numbers[:found], grid), counts[:found])


_BAND = 4096  # Columns summed at once, so that their sums stay in the L1 cache.


@compiled
def _sum_tiles(mask: Array, height: int, width: int, numbers: Array, counts: Array) -> int:
    _, rows, columns = mask.shape
    sums, number, found = np.zeros(_BAND, np.int64), 0, 0
    for matrix in mask:
        for top in range(0, rows, height):
            count, remaining = 0, width
            for left in range(0, columns, _BAND):
                band = min(_BAND, columns - left)
                for row in range(top, min(top + height, rows)):
                    line = matrix[row, left : left + band]
                    for column in range(band):
                        sums[column] += line[column]
                for column in range(band):
                    count, sums[column], remaining = count + sums[column], 0, remaining - 1
                    if remaining == 0 or left + column == columns - 1:
                        numbers[found], counts[found] = number, count
                        number, found, count, remaining = number + 1, found + (count > 0), 0, width
    return found
