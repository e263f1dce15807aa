"""Cuts groups of rows into segments, and stores those in the order in which the kernels will visit them.

The order is: stages of columns, chunks of rows, heights (tallest first), blocks of columns, windows of rows, and
last the segments' lengths, so that the branch at the end of each is predictable. It fixes the order of every sum.
Threads take whole chunks, so they cannot change it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilemul_core.dtypes import INT64, Array, as_bits
from tilemul_core.entries import sort_order
from tilemul_core.levels import run_starts
from tilemul_core.passes import compiled

from .groups import ADDS, Groups
from .records import Step

MAX_PREFETCH = 64


@dataclass(frozen=True)
class Blocking:
    """Sizes in rows and columns of the sparse matrix."""

    block: int
    """A segment stays within one block of columns."""
    stage: int
    """A multiple of `block`: the columns whose rows of b are packed together."""
    chunk: int
    """The most rows in a chunk."""
    window: int
    """Segments are sorted by length among this many rows."""


@dataclass(frozen=True, eq=False)
class Layout:
    steps: Array
    """One `Step` in each row. It holds the addresses of `arrays`."""
    arrays: tuple[Array, ...]
    heights: tuple[int, ...]
    chunk_rows: Array
    """Chunk i has the rows from chunk_rows[i] up to chunk_rows[i + 1]."""
    chunk_work: Array
    """The work before each chunk, and at last the total."""

    @property
    def nbytes(self) -> int:
        return self.steps.nbytes + sum(array.nbytes for array in self.arrays)


def lay_out(parts: Sequence[Groups], shape: tuple[int, int], blocking: Blocking) -> Layout:
    chunk_rows, chunk_work = _chunks(parts, shape[0], blocking.chunk)
    tables, arrays = zip(*(_segments(groups, shape, chunk_rows, blocking) for groups in parts), strict=True)
    steps = np.concatenate(tables)
    step = Step(*steps.T)
    steps = steps[np.lexsort((-step.height, step.chunk, step.stage_start))]
    return Layout(steps, sum(arrays, ()), tuple(groups.height for groups in parts), chunk_rows, chunk_work)


_CHUNKS = 64
_ROW_WORK = 4  # Storing a row of the result costs about as much as this many non-zeros.
_MIN_CHUNK_WORK = 1024


def _chunks(parts: Sequence[Groups], rows: int, max_rows: int) -> tuple[Array, Array]:
    """Cuts between groups, with about equal work between them."""
    work, may_cut = np.full(rows + 1, _ROW_WORK), np.ones(rows + 1, bool)
    work[0] = 0
    for groups in parts:
        work[groups.rows + 1] += np.diff(groups.bounds) * groups.height
        for member in range(1, groups.height):
            may_cut[groups.rows + member] = False
    cuts = np.flatnonzero(may_cut)
    before = np.cumsum(work)[cuts]
    share = max(int(before[-1]) // _CHUNKS + 1, _MIN_CHUNK_WORK)
    starts = run_starts(before // share, cuts // max_rows)
    starts[-1] = True
    return cuts[starts], before[starts]


def _segments(
    groups: Groups, shape: tuple[int, int], chunk_rows: Array, blocking: Blocking
) -> tuple[Array, tuple[Array, ...]]:
    owners, blocks, starts, lengths, adds = _cut(groups.bounds, groups.columns, groups.opens_at, blocking.block)
    rows = groups.rows[owners]
    chunks = (np.searchsorted(chunk_rows, groups.rows, side="right") - 1)[owners]
    stages, blocks = np.divmod(blocks, blocking.stage // blocking.block)
    windows = (rows - chunk_rows[chunks]) // blocking.window
    keys = stages, chunks, blocks, windows, adds, lengths
    order, _ = sort_order(keys, [int(key.max()) + 1 for key in keys], len(rows))
    if order is not None:
        stages, chunks, rows, starts, lengths, adds = (x[order] for x in (stages, chunks, rows, starts, lengths, adds))
    headers, bounds = (2 * rows + adds).astype(np.uint32), np.append(0, np.cumsum(lengths))
    columns, values = np.zeros(len(groups.columns) + MAX_PREFETCH, np.uint32), np.empty_like(groups.values)
    _gather(groups.columns.view(np.uint32), starts, bounds, 1, columns)
    _gather(
        as_bits(groups.values).view(np.uint32),
        starts,
        bounds,
        groups.height * values.itemsize // 4,
        values.view(np.uint32),
    )

    first = np.flatnonzero(run_starts(stages, chunks))
    stage_start = stages[first] * blocking.stage
    fields = {
        "chunk": chunks[first],
        "stage_start": stage_start,
        "stage_size": np.minimum(blocking.stage, shape[1] - stage_start),
        "height": groups.height,
        "segments": np.diff(first, append=len(rows)),
        "rows": headers.ctypes.data + first * headers.itemsize,
        "bounds": bounds.ctypes.data + first * bounds.itemsize,
        "columns": columns.ctypes.data,
        "values": values.ctypes.data,
    }
    table = np.empty((len(first), len(fields)), INT64)
    for number, name in enumerate(Step._fields):
        table[:, number] = fields[name]
    return table, (headers, bounds, columns, values)


@compiled
def _cut(bounds: Array, columns: Array, opens_at: Array, block: int) -> tuple[Array, Array, Array, Array, Array]:
    """Each segment's group, block, start, length, and whether it adds to the result."""
    capacity = len(opens_at)
    for group in range(len(opens_at)):
        start, end = bounds[group], bounds[group + 1]
        if start < end:
            capacity += min(end - start, columns[end - 1] // block - columns[start] // block + 1)
    table, count = np.empty((5, capacity), np.int64), 0
    for group in range(len(opens_at)):
        p, end, adds = bounds[group], bounds[group + 1], opens_at[group] == ADDS
        while p < end or not adds:
            number, start = (columns[p] if adds else opens_at[group]) // block, p
            while p < end and columns[p] < (number + 1) * block:
                p += 1
            table[0, count], table[1, count], table[2, count] = group, number, start
            table[3, count], table[4, count] = p - start, adds
            count, adds = count + 1, True
    return table[0, :count], table[1, :count], table[2, :count], table[3, :count], table[4, :count]


@compiled
def _gather(source: Array, starts: Array, bounds: Array, words: int, target: Array) -> None:
    """Copy each segment, of `words` words per column, from `starts` to `bounds`."""
    for segment in range(len(starts)):
        before, after = source[starts[segment] * words :], target[bounds[segment] * words :]
        for word in range((bounds[segment + 1] - bounds[segment]) * words):
            after[word] = before[word]
