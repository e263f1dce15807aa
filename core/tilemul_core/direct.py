"""Direct conversions for the common pairs of matrix formats, which need no sort of the non-zeros."""

from dataclasses import replace

import numpy as np

from .budget import Budget
from .dtypes import INT64, Array, as_bits
from .encoding import Encoding
from .formats import encoding_for
from .levels import LevelArrays, coordinate_type
from .passes import compiled
from .tensor import Tensor

CSR, CSC = encoding_for("csr", 2), encoding_for("csc", 2)
WORTH_COMPILING = 2048  # With fewer values the general way is as quick, and a first call need not wait for Numba.


def convert(tensor: Tensor, encoding: Encoding, budget: Budget) -> Tensor | None:
    """None if there is no direct way. Stored zeros stay."""
    if tensor.encoding not in (CSR, CSC) or len(tensor.values) < WORTH_COMPILING:
        return None
    if encoding in (CSR, CSC):
        return _other_way(tensor, encoding, budget)
    rows, columns = encoding.block_shape
    bsr, tiled = (encoding_for(f"{family}:{rows}x{columns}", 2) for family in ("bsr", "tiled"))
    if encoding not in (bsr, tiled) or not fits_a_table(tensor, -(-tensor.shape[1] // columns)):
        return None
    if tensor.encoding == CSC:
        if not fits_a_table(tensor, tensor.shape[0]):
            return None
        tensor = _other_way(tensor, CSR, budget)
    blocks = _to_blocks(tensor, bsr, budget)
    return replace(blocks, encoding=encoding) if encoding == bsr else _without_empty_rows(blocks, encoding)


def fits_a_table(tensor: Tensor, size: int) -> bool:
    """Whether a scratch table of this size keeps the cost in step with what is stored."""
    return size <= 4 * len(tensor.values) + 4096


def _other_way(tensor: Tensor, encoding: Encoding, budget: Budget) -> Tensor:
    outer, inner = (level.size(tensor.shape) for level in encoding.levels)
    source = tensor.levels[1]
    bounds = budget.zeros([outer + 1], INT64, f"the positions of {encoding}")
    coordinates, values = np.empty(len(tensor.values), coordinate_type(inner)), np.empty_like(tensor.values)
    _transpose(source.positions, source.coordinates, as_bits(tensor.values), bounds, coordinates, as_bits(values))
    return Tensor.of(tensor.shape, encoding, [LevelArrays(), LevelArrays(bounds, coordinates)], values)


@compiled
def _transpose(bounds: Array, columns: Array, values: Array, new_bounds: Array, rows: Array, new_values: Array) -> None:
    cursors = new_bounds[1:]  # Each starts where its column does, and so ends where the next one starts.
    for p in range(len(columns)):
        cursors[np.uint64(columns[p])] += 1
    start = 0
    for number in range(len(cursors)):
        start, cursors[number] = start + cursors[number], start
    for row in range(len(bounds) - 1):
        for p in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            column = np.uint64(columns[p])
            q = np.uint64(cursors[column])
            rows[q], new_values[q] = row, values[p]
            cursors[column] += 1


def _to_blocks(csr: Tensor, encoding: Encoding, budget: Budget) -> Tensor:
    (height, width), source = encoding.block_shape, csr.levels[1]
    bounds, coordinates, _ = occupied_blocks(csr, height, width)
    values = budget.zeros([len(coordinates), height, width], csr.dtype, f"the values of {encoding}").reshape(-1)
    slots = np.empty(-(-csr.shape[1] // width), INT64)
    _fill_blocks(
        source.positions,
        source.coordinates,
        as_bits(csr.values),
        height,
        width,
        bounds,
        coordinates,
        slots,
        as_bits(values),
    )
    levels = [LevelArrays(), LevelArrays(bounds, coordinates), LevelArrays(), LevelArrays()]
    return Tensor.of(csr.shape, encoding, levels, values)


def occupied_blocks(csr: Tensor, height: int, width: int) -> tuple[Array, Array, Array]:
    """The grid of blocks as CSR: its positions, its coordinates, and how many values each block stores."""
    source, rows, columns = csr.levels[1], -(-csr.shape[0] // height), -(-csr.shape[1] // width)
    capacity = min(len(csr.values), rows * columns) + 1
    bounds, counts = np.zeros(rows + 1, INT64), np.empty(capacity, INT64)
    coordinates = np.empty(capacity, source.coordinates.dtype)
    tally = np.zeros(columns, INT64)
    _count_blocks(
        source.positions,
        source.coordinates,
        min(height, len(source.positions)),
        width,
        tally,
        bounds,
        coordinates,
        counts,
    )
    return bounds, coordinates[: bounds[-1]], counts[: bounds[-1]]


@compiled
def _block_of(column: int, width: int, shift: int) -> np.uint64:
    return np.uint64(column) >> np.uint64(shift) if shift >= 0 else np.uint64(column) // np.uint64(width)


@compiled
def _shift_for(width: int) -> int:
    """The shift that divides by `width`, or -1."""
    for shift in range(63):
        if width == 1 << shift:
            return shift
    return -1


@compiled
def _count_blocks(
    bounds: Array, columns: Array, height: int, width: int, tally: Array, grid: Array, found: Array, counts: Array
) -> None:
    shift, end = _shift_for(width), 0
    for block_row in range(len(grid) - 1):
        first_row, start = block_row * height, end
        first, last = bounds[first_row], bounds[min(first_row + height, len(bounds) - 1)]
        for p in range(np.uint64(first), np.uint64(last)):
            block = _block_of(columns[p], width, shift)
            found[np.uint64(end)] = block
            end += tally[block] == 0
            tally[block] += 1
        _sort_found(found[start:end], tally)
        for q in range(start, end):
            counts[q], tally[found[q]] = tally[found[q]], 0
        grid[block_row + 1] = end


@compiled
def _sort_found(found: Array, tally: Array) -> None:
    """Sort the blocks that were found, which are those whose tally is not zero."""
    low, high = len(tally), -1
    for block in found:
        low, high = min(low, block), max(high, block)
    if high - low < 24 * len(found):
        count = 0
        for block in range(low, high + 1):
            found[np.uint64(count)] = block
            count += tally[np.uint64(block)] != 0
        return
    gap = len(found)
    while gap > 1:  # Shell sort: Numba's own sort takes seconds to compile.
        gap = max(1, gap * 5 // 11) if gap > 4 else 1
        for q in range(gap, len(found)):
            block, hole = found[q], q
            while hole >= gap and found[hole - gap] > block:
                found[hole] = found[hole - gap]
                hole -= gap
            found[hole] = block


@compiled
def _fill_blocks(
    bounds: Array,
    columns: Array,
    values: Array,
    height: int,
    width: int,
    grid: Array,
    found: Array,
    slots: Array,
    blocks: Array,
) -> None:
    shift = _shift_for(width)
    for block_row in range(len(grid) - 1):
        for q in range(grid[block_row], grid[block_row + 1]):
            slots[found[q]] = q * height * width - found[q] * width
        for row in range(block_row * height, min((block_row + 1) * height, len(bounds) - 1)):
            offset = (row - block_row * height) * width
            for p in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
                blocks[np.uint64(slots[_block_of(columns[p], width, shift)] + offset + columns[p])] = values[p]


def _without_empty_rows(bsr: Tensor, encoding: Encoding) -> Tensor:
    blocks = bsr.levels[1]
    rows = np.flatnonzero(np.diff(blocks.positions))
    outer = LevelArrays(np.array([0, len(rows)]), rows)
    inner = LevelArrays(np.append(0, blocks.positions[rows + 1]), blocks.coordinates)
    return Tensor.of(bsr.shape, encoding, [outer, inner, *bsr.levels[2:]], bsr.values)
