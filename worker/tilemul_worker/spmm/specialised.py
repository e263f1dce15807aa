"""A kernel with the pattern compiled into its instructions, for a small matrix that has done much work.

A tile of many rows by two vectors stays in registers, so each strip of b that is loaded serves all those rows, and
no index is read. Every sum is made in the order of the general kernels, so the bits do not change.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np
from llvmlite import ir

from tilemul_core.dtypes import INT64, Array
from tilemul_core.levels import ABSENT

from ..jit.builder import Builder, Value
from ..jit.cpu import Cpu
from ..jit.record import Fields, address_of
from .arithmetic import Arithmetic
from .layout import Layout, Part
from .plan import Plan
from .records import KERNEL_PARAMETERS, Step
from .scheme import Scheme
from .strips import strips_for

_MAX_SIZE = 4096  # Values plus rows. More code than this falls out of the instruction caches.
_VECTORS = 2
_STRIPS_PER_PANEL = 4
STRIPS_PER_COMPILE = 1 << 19  # Compiling an instruction takes about as long as running it this often.


@dataclass(frozen=True)
class SpecialisedKernel:
    dtype: str
    rows: int
    pattern: bytes
    """A row and a column, as int64, for each value in the order of use. Rows rise from tile to tile."""

    def generate(self, cpu: Cpu) -> str:
        b = Builder(*KERNEL_PARAMETERS)
        math, height = Arithmetic(b, self.dtype, cpu), _tile_rows(cpu)
        lanes, (step, dense, dense_stride, result, result_stride, width) = cpu.lanes(math.itemsize), b.arguments
        values, tiles = Fields(b, step, Step).values, defaultdict(list)
        for number, (row, column) in enumerate(np.frombuffer(self.pattern, INT64).reshape(-1, 2).tolist()):
            tiles[row // height].append((number, row, column))
        offsets, strip = range(0, _VECTORS * cpu.vector_bytes, cpu.vector_bytes), _VECTORS * lanes
        for top in range(0, self.rows, height):
            with b.loop(0, width, strip, name="strip") as first:
                # A last, partial strip overlaps the one before, even in another panel.
                start = b.minimum(first, width - strip) * math.itemsize
                sums = {row: [math.zero(lanes)] * _VECTORS for row in range(top, min(top + height, self.rows))}
                place = dense + start
                for column, entries in groupby(tiles[top // height], key=lambda entry: entry[2]):
                    line, changed = place + dense_stride * column, []
                    loaded = [b.load(line + offset, math.type(lanes)) for offset in offsets]
                    for number, row, _ in entries:
                        a = math.broadcast(values + number * math.itemsize, lanes)
                        sums[row] = [math.multiply_add(a, x, total) for x, total in zip(loaded, sums[row], strict=True)]
                        changed += sums[row]
                    _finish_here(b, changed, cpu)
                for row, totals in sums.items():
                    for offset, total in zip(offsets, totals, strict=True):
                        b.store(result + start + result_stride * row + offset, total)
        return b.finish()


@dataclass(frozen=True)
class Specialised:
    kernel: SpecialisedKernel
    layout: Layout
    """One step, which holds only the values."""
    plan: Plan


_strips_run: WeakKeyDictionary[Layout, int] = WeakKeyDictionary()
_made: WeakKeyDictionary[Layout, Specialised] = WeakKeyDictionary()


def specialise(layout: Layout, plan: Plan, scheme: Scheme, c: Array, repeats: int, cpu: Cpu) -> Specialised | None:
    """Count this use of a layout. None until its uses have taken as long as compiling will, or if it is unfit."""
    (rows, columns), strip = c.shape, _VECTORS * cpu.lanes(c.itemsize)
    # Rows in groups share their loads already, and with 16 registers a tile has too few rows to share many.
    gains = layout.heights == (1,) and cpu.vector_registers >= 32 and not plan.packs and c.nbytes <= cpu.l2_bytes
    is_real = scheme.dense == scheme.total and c.dtype.kind == "f"
    if not (gains and is_real and layout.stored + rows <= _MAX_SIZE and columns >= strip):
        return None
    if strips_for(cpu, scheme, 1, columns, plan.panel).copies > 1:
        return None  # That kernel sums in another order.
    _strips_run[layout] = _strips_run.get(layout, 0) + repeats * columns // strip
    if _strips_run[layout] < STRIPS_PER_COMPILE:
        return None
    if layout not in _made:
        pattern, values = _in_order_of_use(layout.parts[0], _tile_rows(cpu))
        step = Step._make([0] * len(Step._fields))._replace(height=1, values=address_of(values))
        chunk = layout.chunk_rows[[0, -1]], layout.chunk_work[[0, -1]]
        single = Layout(np.array([step], INT64), (Part(1, ABSENT, ABSENT, ABSENT, values),), *chunk)
        kernel = SpecialisedKernel(scheme.total, rows, pattern.tobytes())
        _made[layout] = Specialised(kernel, single, Plan(plan.blocking, panel=_STRIPS_PER_PANEL * strip))
    return _made[layout]


def _finish_here(b: Builder, values: Sequence[Value], cpu: Cpu) -> None:
    """Empty assembly that needs these values. Left free, LLVM loads so far ahead that the sums lose their registers."""
    signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    constraints = ("v," if cpu.is_x86 else "w,") * len(values) + "~{memory}"
    b.ir.asm(signature, "", constraints, [value.raw for value in values], side_effect=True)


def _tile_rows(cpu: Cpu) -> int:
    return (cpu.vector_registers - _VECTORS - 2) // _VECTORS


def _in_order_of_use(part: Part, tile_rows: int) -> tuple[Array, Array]:
    rows = np.repeat(part.headers >> 1, np.diff(part.bounds)).astype(INT64)
    columns = part.columns[: len(rows)].astype(INT64)
    order = np.lexsort((columns, rows // tile_rows))
    return np.column_stack([rows, columns])[order], part.values[order]
