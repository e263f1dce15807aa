"""Which kernel runs, and in what shape. A cost model reads the pattern; nothing is timed, so results repeat.

The rates are estimates for an H100, and have not been fitted to measurements.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tilemul_core.dtypes import DTYPES

ALIGNMENT = 16  # Triton vectorises along a size only if this divides it.
_PROCESSORS = 132
_L2_BYTES_PER_SECOND = 5e12
_GATHER_BYTES_PER_SECOND = 7e12  # Some rows of x are found in L1.
_STEP_SECONDS = 0.25e-6  # The least that a step of either kernel's loop takes: a trip to L2.
_BARRIER_SECONDS = 0.03e-6  # What a step of the block kernel takes besides its loads and products.
_SEGMENTS_IN_FLIGHT = 64 * _PROCESSORS
_HEIGHTS = 16, 32, 64, 128
_TENSOR_CORE_SUMS = 64 * 256


class Unit(NamedTuple):
    """How `tl.dot` multiplies one type of factor."""

    factor: str
    total: str
    precision: str
    depths: tuple[int, ...]
    """At most 64 bytes, so that two programs with deep pipelines fit one processor's shared memory."""
    max_sums: int
    """Per program: what its registers hold, and then its shared memory while they are stored."""
    flops_per_second: float
    needs_column_major: bool = False
    """Hopper's tensor cores transpose 16-bit operands only."""


UNITS = {
    "float16": Unit("float16", "float32", "ieee", (16, 32), _TENSOR_CORE_SUMS, 600e12),
    "bfloat16": Unit("bfloat16", "float32", "ieee", (16, 32), _TENSOR_CORE_SUMS, 600e12),
    "int8": Unit("int8", "int32", "ieee", (32, 64), _TENSOR_CORE_SUMS, 1200e12, needs_column_major=True),
    "tf32": Unit("float32", "float32", "tf32", (16,), _TENSOR_CORE_SUMS, 300e12, needs_column_major=True),
    "float32": Unit("float32", "float32", "ieee", (16,), 64 * 128, 20e12),
    "float64": Unit("float64", "float64", "ieee", (16,), 64 * 64, 25e12),
}


class Pattern(NamedTuple):
    rows: int
    nnz: int
    longest: int
    """The most non-zeros in one row."""


class Tiling(NamedTuple):
    tiles: int
    longest: int
    """The most tiles in one row of tiles."""


@dataclass(frozen=True)
class RowPlan:
    max_length: int
    """Longer rows are split."""
    segments: int
    unroll: int
    width: int


@dataclass(frozen=True)
class BlockPlan:
    unit: Unit
    height: int
    depth: int
    width: int

    @property
    def warps(self) -> int:
        """float32 and float64 keep their factors in registers too, so their largest blocks need more threads."""
        is_crowded = self.height * self.width == self.unit.max_sums < _TENSOR_CORE_SUMS
        return 8 if is_crowded else 4


def make_plan(
    pattern: Pattern, tiling: Callable[[int, int], Tiling], columns: int, itemsize: int, unit: Unit | None
) -> RowPlan | BlockPlan:
    """`itemsize` is that of x in the row kernel."""
    by_rows = row_plan(pattern, columns, itemsize)
    if unit is None or not pattern.nnz:
        return by_rows
    costs: dict[RowPlan | BlockPlan, float] = {by_rows: _row_seconds(by_rows, pattern, columns, itemsize)}
    for height in _HEIGHTS:
        for depth in unit.depths:
            tiles = tiling(height, depth)
            for plan in block_plans(unit, height, depth, columns):
                costs[plan] = _block_seconds(plan, tiles, pattern.rows, columns)
        if pattern.nnz < 2 * tiles.tiles:  # Scattered: taller tiles only add zeros.
            break
    return min(costs, key=costs.__getitem__)


def pinned_tile(unit: Unit, block: tuple[int, int]) -> tuple[int, int]:
    """The largest tile that divides the caller's block, or else the smallest that there is."""
    height, depth = (
        max((size for size in sizes if wanted % size == 0), default=sizes[0])
        for wanted, sizes in zip(block, (_HEIGHTS, unit.depths), strict=True)
    )
    return height, depth


def block_plan(unit: Unit, tile: tuple[int, int], tiling: Tiling, rows: int, columns: int) -> BlockPlan:
    return min(block_plans(unit, *tile, columns), key=lambda plan: _block_seconds(plan, tiling, rows, columns))


def block_plans(unit: Unit, height: int, depth: int, columns: int) -> Iterator[BlockPlan]:
    """Widest first, so that a tie goes to the one that loads less."""
    widest = min(max(_power_of_two(columns), ALIGNMENT), 256, unit.max_sums // max(height, 64))
    return (BlockPlan(unit, height, depth, width) for width in (widest, widest // 2, widest // 4) if width >= 16)


def row_plan(pattern: Pattern, columns: int, itemsize: int) -> RowPlan:
    width = min(_power_of_two(columns), 128)
    # Enough segments to fill the device, but no second launch for the sake of rows that are only a little longer.
    max_length = min(max(_power_of_two(pattern.nnz * -(-columns // width) // _SEGMENTS_IN_FLIGHT), 32), 512)
    if pattern.longest <= 2 * max_length:
        max_length *= 2
    # Each of 128 threads keeps eight loads in flight: from one segment, or from two where rows are short.
    unroll = 8 if pattern.nnz >= 12 * pattern.rows else 4
    per_load = 1 if columns < ALIGNMENT else min(16 // itemsize, 8)
    segments = min(max(128 * per_load // width, 1) * 8 // unroll, 64)
    return RowPlan(max_length, segments, unroll, width)


def _row_seconds(plan: RowPlan, pattern: Pattern, columns: int, itemsize: int) -> float:
    # A gather moves whole 32-byte sectors, and below two bytes an element its arithmetic is the limit.
    traffic = pattern.nnz * (max(columns * max(itemsize, 2), 32) + 8 * -(-columns // plan.width))
    chain = 2 * _STEP_SECONDS * min(pattern.longest, plan.max_length) / plan.unroll
    return max(traffic / _GATHER_BYTES_PER_SECOND, chain) + 2.5e-6 * (pattern.longest > plan.max_length)


def _block_seconds(plan: BlockPlan, tiling: Tiling, rows: int, columns: int) -> float:
    loaded = (plan.height + plan.width) * plan.depth * DTYPES[plan.unit.factor].itemsize
    flops = 2 * plan.height * plan.depth * plan.width
    step = _BARRIER_SECONDS + _PROCESSORS * max(loaded / _L2_BYTES_PER_SECOND, flops / plan.unit.flops_per_second)
    panels = -(-columns // plan.width)
    busy = min(panels * -(-rows // plan.height), _PROCESSORS)
    return max(tiling.tiles * panels * step / busy, tiling.longest * max(step, _STEP_SECONDS))


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
