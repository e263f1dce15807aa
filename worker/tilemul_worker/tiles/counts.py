"""The non-zeros in each tile. The cost follows what is stored, never the size of the grid."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from tilemul_core import direct
from tilemul_core.budget import Budget
from tilemul_core.convert import convert
from tilemul_core.dtypes import INT64, Array, nonzero_mask
from tilemul_core.entries import Entries, pieces, sort_order, unpack
from tilemul_core.levels import coordinate_type
from tilemul_core.passes import compiled
from tilemul_core.tensor import Tensor

Item = TypeVar("Item")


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
        encoding, within_a_batch = tensor.encoding, math.prod(tile[:-2]) == 1
        if encoding.is_row_major and within_a_batch:
            return _count_dense(tensor, tile, grid)
        is_smaller_as_csr = encoding == direct.COO and 2 * tensor.shape[0] <= len(tensor.values)
        if is_smaller_as_csr and direct.fits_a_table(tensor, grid[1]):
            return _count_csr(convert(tensor, direct.CSR, budget), tile, grid, budget)
        if tensor.rank > 1 and within_a_batch:
            if encoding.compresses_rows and direct.fits_a_table(tensor, grid[-1]):
                return _count_csr(tensor, tile, grid, budget)
            if (flipped := tensor.transposed()).encoding.compresses_rows and direct.fits_a_table(tensor, grid[-2]):
                counts = _count_csr(flipped, _swapped(tile), _swapped(grid), budget)
                return Entries(grid, _swapped(counts.indices), counts.values)
        if math.prod(grid) <= len(tensor.values):
            return _count_in_a_table(tensor, tile, grid)
    return _count_by_sorting(tensor, tile, grid)


def _swapped(items: tuple[Item, ...]) -> tuple[Item, ...]:
    return (*items[:-2], items[-1], items[-2])


def _count_csr(csr: Tensor, tile: tuple[int, ...], grid: tuple[int, ...], budget: Budget) -> Entries:
    csr = convert(csr, csr.encoding, budget)  # Stored zeros do not count.
    bounds, columns, counts = direct.occupied_blocks(csr, *tile[-2:])
    rows, lengths = np.unravel_index(np.arange(len(bounds) - 1), grid[:-1]), np.diff(bounds)
    outer = (np.repeat(axis.astype(coordinate_type(size)), lengths) for axis, size in zip(rows, grid, strict=False))
    return Entries(grid, (*outer, columns), counts.astype(INT64))


def _tiles_of(nonzeros: Entries, tile: tuple[int, ...]) -> list[Array]:
    return [
        (axis.astype(INT64) if step >= 2**31 else axis) // step
        for axis, step in zip(nonzeros.indices, tile, strict=True)
    ]


def _count_in_a_table(tensor: Tensor, tile: tuple[int, ...], grid: tuple[int, ...]) -> Entries:
    table = np.zeros(math.prod(grid), INT64)
    for nonzeros in pieces(tensor):
        numbers = np.zeros(len(nonzeros.values), INT64)
        for axis, size in zip(_tiles_of(nonzeros, tile), grid, strict=True):
            numbers *= size
            numbers += axis
        np.add.at(table, numbers, 1)
    numbers = np.flatnonzero(table)
    return Entries(grid, np.unravel_index(numbers, grid), table[numbers])


def _count_by_sorting(tensor: Tensor, tile: tuple[int, ...], grid: tuple[int, ...]) -> Entries:
    nonzeros = unpack(tensor)
    tiles, count = _tiles_of(nonzeros, tile), len(nonzeros.values)
    del nonzeros
    order, starts = sort_order(tiles, grid, count)
    first = np.flatnonzero(starts)
    members = first if order is None else order[first]
    return Entries(grid, tuple(axis[members] for axis in tiles), np.diff(first, append=count))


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
