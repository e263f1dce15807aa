"""CSR to CSC and back, by a counting sort.

Where neighbouring values go to far-apart columns, every write of that sort would miss the cache. Then the values are
first dealt into a few hundred buckets of columns, and each bucket is sorted within the cache.
"""

import numpy as np

from ..budget import Budget
from ..dtypes import INT64, Array, as_bits
from ..encoding import Encoding
from ..levels import LevelArrays, coordinate_type, run_starts
from ..passes import compiled, prefetch
from ..tensor import Tensor

_BUCKETS = 128
_SAMPLE = 1 << 14
_AHEAD = 16  # A cache line of 4-byte items.


def other_way(tensor: Tensor, encoding: Encoding, budget: Budget) -> Tensor:
    outer, inner = (level.size(tensor.shape) for level in encoding.levels)
    source, count = tensor.levels[1], len(tensor.values)
    bounds = budget.zeros([outer + 1], INT64, f"the positions of {encoding}")
    rows, values = np.empty(count, coordinate_type(inner)), np.empty_like(tensor.values)
    shift = min((outer // _BUCKETS).bit_length(), 16) if _is_scattered(source.coordinates) else 0
    # Each cursor starts where its bucket does, and so ends where the next one starts.
    cursors, bits = np.zeros(-(-outer >> shift), coordinate_type(count + 1)), as_bits(values)
    rest = np.empty(count, np.uint16) if shift else None
    _deal(source.positions, source.coordinates, as_bits(tensor.values), shift, cursors, rows, bits, rest)
    if rest is None:
        bounds[1:] = cursors
    else:
        room = int(np.diff(cursors, prepend=0).max())
        _sort_buckets(cursors, shift, rest, rows, bits, np.empty(room, rows.dtype), np.empty(room, bits.dtype), bounds)
    return Tensor.of(tensor.shape, encoding, [LevelArrays(), LevelArrays(bounds, rows)], values)


def _is_scattered(columns: Array) -> bool:
    """Whether a stretch of a large matrix touches many separate runs of columns."""
    if len(columns) < 16 * _SAMPLE:
        return False
    runs = np.sort(columns[len(columns) // 2 :][:_SAMPLE] >> 3)
    return bool(np.count_nonzero(run_starts(runs)) > _SAMPLE // 4)


@compiled
def _counts_to_starts(cursors: Array, start: int) -> None:
    for number in range(len(cursors)):
        start, cursors[number] = start + cursors[number], start


@compiled
def _deal(
    bounds: Array,
    columns: Array,
    values: Array,
    shift: int,
    cursors: Array,
    rows: Array,
    dealt: Array,
    rest: Array | None,
) -> None:
    """Into buckets of 2**shift columns. `rest` gets each value's column within its bucket; None means a shift of 0."""
    bits, mask = np.uint64(0 if rest is None else shift), np.uint64((1 << shift) - 1)
    for p in range(len(columns)):
        cursors[np.uint64(columns[p]) >> bits] += 1
    _counts_to_starts(cursors, 0)
    for row in range(len(bounds) - 1):
        for p in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            column, value = np.uint64(columns[p]), values[p]
            q = cursors[column >> bits]
            cursors[column >> bits] = q + 1
            rows[np.uint64(q)], dealt[np.uint64(q)] = row, value
            prefetch(rows, q + _AHEAD)
            prefetch(dealt, q + _AHEAD)
            if rest is not None:
                rest[np.uint64(q)] = column & mask
                prefetch(rest, q + 2 * _AHEAD)


@compiled
def _sort_buckets(
    ends: Array, shift: int, rest: Array, rows: Array, values: Array, old_rows: Array, old_values: Array, bounds: Array
) -> None:
    start = 0
    for bucket in range(len(ends)):
        first, count = np.uint64(start), np.uint64(ends[bucket] - start)
        cursors = bounds[1 + (bucket << shift) :][: 1 << shift]
        for p in range(count):
            old_rows[p], old_values[p] = rows[first + p], values[first + p]
        for p in range(count):
            cursors[rest[first + p]] += 1
        _counts_to_starts(cursors, start)
        for p in range(count):
            column, row, value = rest[first + p], old_rows[p], old_values[p]
            q = cursors[column]
            cursors[column] = q + 1
            rows[np.uint64(q)], values[np.uint64(q)] = row, value
        start = ends[bucket]
