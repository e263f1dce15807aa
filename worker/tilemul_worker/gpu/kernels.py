# mypy: ignore-errors
"""The two kernels of out = sparse @ x.

One program owns each element that it writes and sums it in a fixed order, so there are no atomics. Programs are
numbered panel by panel, so that those which run together read the same columns of x and find them in the L2 cache.
Offsets are 64 bits wide. Triton compiles a stride of 1, and sizes that 16 divides, into 16-byte accesses.
"""

from .libraries import tl, triton


@triton.jit(do_not_specialize=["tile_rows"])
def block_kernel(
    tiles,
    tile_columns,
    bounds,
    order,
    tile_rows,
    x,
    x_rows,
    x_columns,
    x_row_stride,
    x_column_stride,
    out,
    out_rows,
    out_columns,
    out_row_stride,
    out_column_stride,
    spoiled,
    HEIGHT: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """A program multiplies one row of HEIGHT × DEPTH tiles by WIDTH columns of x.

    A zero inside a tile turns an infinity into NaN, so `spoiled` is set if any result is not finite.
    """
    tile_row = tl.load(order + tl.program_id(0) % tile_rows).to(tl.int64)
    columns = (tl.program_id(0) // tile_rows).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
    first = tl.load(bounds + tile_row)
    count = (tl.load(bounds + tile_row + 1) - first).to(tl.int32)
    down, across = tl.arange(0, HEIGHT), tl.arange(0, DEPTH)
    in_tile = down[:, None] * DEPTH + across[None, :]
    slab = x + across[:, None].to(tl.int64) * x_row_stride + columns[None, :] * x_column_stride

    total = tl.zeros((HEIGHT, WIDTH), TOTAL)
    # A tile's column is read a step early, so that only the tile and its part of x take stages of the pipeline.
    upcoming = tl.load(tile_columns + first, count > 0, other=0)
    for step in range(count):
        top = upcoming * DEPTH
        upcoming = tl.load(tile_columns + first + step + 1, step + 1 < count, other=0)
        tile = tl.load(tiles + (first + step) * (HEIGHT * DEPTH) + in_tile)
        inside = (top + across[:, None] < x_rows) & (columns[None, :] < x_columns)
        part = tl.load(slab + top.to(tl.int64) * x_row_stride, inside, other=0.0)
        total = tl.dot(tile, part, total, input_precision=PRECISION, out_dtype=TOTAL)

    result = total.to(out.dtype.element_ty)
    if TOTAL.is_floating():
        tl.store(spoiled, 1, ~(tl.sum(tl.abs(result.to(TOTAL))) < float("inf")))
    rows = tile_row * HEIGHT + down
    tl.store(
        out + rows[:, None] * out_row_stride + columns[None, :] * out_column_stride,
        result,
        (rows[:, None] < out_rows) & (columns[None, :] < out_columns),
    )


@triton.jit(do_not_specialize=["groups"])
def row_kernel(
    values,
    indices,
    starts,
    lengths,
    targets,
    groups,
    x,
    out,
    pitch,
    SEGMENTS: tl.constexpr,
    UNROLL: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """A program sums SEGMENTS runs of non-zeros, the longest first, each times its rows of x, for WIDTH columns.

    Without `values` and `indices`, a segment is a run of x's own rows: the partial sums of a row that was split.
    """
    first = (tl.program_id(0) % groups).to(tl.int64) * SEGMENTS
    columns = tl.program_id(0) // groups * WIDTH + tl.arange(0, WIDTH)[None, :]
    segments = first + tl.arange(0, SEGMENTS)[:, None]
    start, length, target = tl.load(starts + segments), tl.load(lengths + segments), tl.load(targets + segments)
    panel = x + columns % pitch  # Columns past the edge wrap around, and need no mask until they are stored.
    # Segments are sorted by their number of steps, so none ends before the last one's last step.
    common = tl.maximum(tl.load(lengths + first + SEGMENTS - 1) - 1, 0) // UNROLL * UNROLL

    total = tl.zeros((SEGMENTS, WIDTH), out.dtype.element_ty)
    for done in range(0, common, UNROLL):
        total = _add_terms(total, values, indices, start + done, None, panel, pitch, UNROLL)
    for done in range(common, tl.load(lengths + first), UNROLL):
        total = _add_terms(total, values, indices, start + done, length - done, panel, pitch, UNROLL)
    tl.store(out + target * pitch + columns, total, (target >= 0) & (columns < pitch))


@triton.jit
def _add_terms(total, values, indices, start, left, panel, pitch, UNROLL: tl.constexpr):
    """UNROLL terms of each segment, or at most `left`. All loads come before any use, so that they overlap."""
    rows, factors, parts = (), (), ()
    for step in tl.static_range(UNROLL):
        if values is None:
            rows += (start + step,)
        else:  # As unsigned, a row times the pitch is one instruction.
            rows += (_term(indices + start + step, step, left).to(tl.uint32).to(tl.int64),)
            factors += (_term(values + start + step, step, left),)
    for step in tl.static_range(UNROLL):
        parts += (_term(panel + rows[step] * tl.cast(pitch, tl.uint32).to(tl.int64), step, left),)
    for step in tl.static_range(UNROLL):
        if values is None:
            total += parts[step]
        else:
            total += factors[step] * parts[step].to(total.dtype)
    return total


@triton.jit
def _term(pointers, step, left):
    return tl.load(pointers) if left is None else tl.load(pointers, step < left, other=0.0)
