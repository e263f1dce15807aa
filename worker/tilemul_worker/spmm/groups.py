"""A sparse matrix as groups of adjacent rows that share their columns, which is what the micro-kernels read.

. a . b . .        height 2: rows 0-1, columns [1, 3], values [a c, b d]
. c . d . e        height 1: row 1, columns [5], values [e], added to the group's result
f . . . . .        height 1: row 2, columns [0], values [f]
"""

from dataclasses import dataclass, replace

import numpy as np

from tilemul_core.dtypes import INT64, Array, DType
from tilemul_core.passes import compiled
from tilemul_core.tensor import Tensor, frozen

MAX_HEIGHT = 6
ADDS = -1


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups of one height, by rising row. Group g has the columns at bounds[g] <= p < bounds[g + 1], sorted."""

    height: int
    rows: Array
    opens_at: Array
    """A column at or before the first one of its rows, where it clears them. ADDS if another group clears them."""
    bounds: Array
    columns: Array
    values: Array
    """`height` values for each column."""

    @staticmethod
    def of(height: int, rows: Array, opens_at: Array, bounds: Array, columns: Array, values: Array) -> "Groups":
        rows, opens_at, bounds = (frozen(array, INT64) for array in (rows, opens_at, bounds))
        return Groups(height, rows, opens_at, bounds, frozen(columns, np.dtype(np.int32)), frozen(values, values.dtype))

    def as_type(self, dtype: DType, absolute: bool) -> "Groups":
        values = self.values.astype(dtype, copy=False)
        return replace(self, values=frozen(abs(values) if absolute else values, dtype))


@dataclass(frozen=True)
class Grouping:
    """The default leaves every row on its own."""

    gains: tuple[float, ...] = ()
    """What a shared column saves in a group of each height, from 0 up."""
    overhead: float = 0
    """What it costs to visit a row twice: in its group, and for the columns that it has alone."""
    least_gain: float = 0
    """For each non-zero of the matrix. A height that saves less in all is not worth its pass over b and c."""
    block_rows: int | None = None
    """Instead of a search: all rows in each block of this many have the same columns."""


def group_rows(csr: Tensor, grouping: Grouping, batch_rows: int) -> list[Groups]:
    """Groups with the columns that all their rows have, tallest first, and single rows with what is left."""
    bounds, columns = csr.levels[1].positions, csr.levels[1].coordinates
    # An empty row takes a neighbour's first column, so that it opens no stage of its own.
    opens_at = columns.take(bounds[:-1], mode="clip") if len(columns) else np.zeros(csr.shape[0], INT64)
    rows = Groups.of(1, np.arange(csr.shape[0]), opens_at, bounds, columns, csr.values)
    if grouping.block_rows:
        heights = np.tile(_block_heights(batch_rows, grouping.block_rows), csr.shape[0] // batch_rows)
        return _split(rows, heights, np.diff(bounds))
    if grouping.gains:
        heights, shared, saved = _choose_heights(rows.bounds, rows.columns, np.array(grouping.gains), grouping.overhead)
        worth = grouping.least_gain * len(columns) + grouping.overhead * csr.shape[0] / 4
        if saved.sum() > worth:
            return _split(rows, np.where(saved[heights] > worth / 8, heights, 1), shared)
    return [rows]


def _block_heights(rows: int, block_rows: int) -> Array:
    """At each row that starts a group, its height; 0 elsewhere. A block is cut into groups of near equal height."""

    def one_block(size: int) -> Array:
        count = -(-size // MAX_HEIGHT)
        cuts, heights = np.arange(count + 1) * size // max(count, 1), np.zeros(size, INT64)
        heights[cuts[:-1]] = np.diff(cuts)
        return heights

    whole, rest = divmod(rows, min(block_rows, rows))
    return np.append(np.tile(one_block(min(block_rows, rows)), whole), one_block(rest))


def _split(rows: Groups, heights: Array, shared: Array) -> list[Groups]:
    """`shared` is the number of columns that each group's rows have in common."""
    if heights.max() == 1:
        return [rows]
    lengths, leftover, parts = np.diff(rows.bounds), np.ones(len(rows.columns), bool), []
    grouped = np.zeros(len(lengths), bool)
    for height in np.unique(heights[heights > 1])[::-1].tolist():
        first = np.flatnonzero(heights == height)
        members = first[:, None] + np.arange(height)
        bounds = np.append(0, np.cumsum(shared[first]))
        sources = _shared_positions(rows.bounds, rows.columns, first, height, bounds[-1])
        leftover[sources], grouped[members] = False, True
        lengths[members] -= shared[first, None]
        opens_at = rows.opens_at[members].min(axis=1)
        parts.append(Groups.of(height, first, opens_at, bounds, rows.columns[sources[::height]], rows.values[sources]))
    rest = np.flatnonzero(~grouped | (lengths > 0))
    if len(rest):
        opens_at, bounds = np.where(grouped[rest], ADDS, rows.opens_at[rest]), np.append(0, np.cumsum(lengths[rest]))
        parts.append(Groups.of(1, rest, opens_at, bounds, rows.columns[leftover], rows.values[leftover]))
    return parts


@compiled
def _choose_heights(bounds: Array, columns: Array, gains: Array, overhead: float) -> tuple[Array, Array, Array]:
    """Greedily, for each row that starts a group, the height that saves most per row and the columns it shares.

    Also what all the groups of each height save.
    """
    count = len(bounds) - 1
    heights, shared = np.zeros(count, np.int64), np.zeros(count, np.int64)
    totals, longest = np.zeros(len(gains)), 0
    for row in range(count):
        longest = max(longest, bounds[row + 1] - bounds[row])
    common = np.empty(longest, np.int32)
    row = 0
    while row < count:
        size = bounds[row + 1] - bounds[row]
        for k in range(size):
            common[k] = columns[bounds[row] + k]
        heights[row], best = 1, 0.0
        for height in range(2, min(len(gains) - 1, count - row) + 1):
            p, end, k, kept = bounds[row + height - 1], bounds[row + height], 0, 0
            while k < size and p < end:
                mine, theirs = common[k], columns[p]
                common[kept] = mine
                kept += mine == theirs
                k += mine <= theirs
                p += theirs <= mine
            size = kept
            saved = size * gains[height]
            for member in range(row, row + height):
                saved -= overhead * (bounds[member + 1] - bounds[member] > size)
            if saved > best * height:
                heights[row], shared[row], best = height, size, saved / height
            if size == 0:
                break
        totals[heights[row]] += best * heights[row]
        row += heights[row]
    return heights, shared, totals


@compiled
def _shared_positions(bounds: Array, columns: Array, first_rows: Array, height: int, total: int) -> Array:
    """For each shared column of each group, its position in each of the group's rows."""
    sources, cursors, filled = np.empty(total * height, np.int64), np.empty(height, np.int64), 0
    for row in first_rows:
        for member in range(height):
            cursors[member] = bounds[row + member]
        for p in range(bounds[row], bounds[row + 1]):
            in_all = True
            for member in range(height):
                end = bounds[row + member + 1]
                while cursors[member] < end and columns[cursors[member]] < columns[p]:
                    cursors[member] += 1
                in_all = in_all and cursors[member] < end and columns[cursors[member]] == columns[p]
            if in_all:
                for member in range(height):
                    sources[filled + member] = cursors[member]
                filled += height
    return sources
