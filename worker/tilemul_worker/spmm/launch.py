"""Binds a layout to dense operands: loads its kernels, and shares the work among threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from tilemul_core.dtypes import INT64, Array, name_of

from ..context import Context
from ..jit.compiler import Description
from ..jit.record import Address
from .copies import Copy, Transpose
from .driver import Driver
from .groups import MAX_HEIGHT
from .layout import Layout
from .panel_kernel import PanelKernel
from .plan import Plan
from .records import Task
from .vector_kernel import VectorKernel

_WORK_PER_THREAD = 400_000  # In vector multiply-adds: about twice the time that it takes to wake a thread.


@dataclass(frozen=True, eq=False)
class Launch:
    """Calling it computes c = a @ b."""

    tasks: list[Callable[[], object]]
    context: Context
    alive: tuple[object, ...]
    """Everything whose address the tasks hold."""

    def __call__(self) -> None:
        self.context.in_parallel(self.tasks)


def bind(layout: Layout, plan: Plan, b: Array, c: Array, context: Context, skips_zeros: bool = False) -> Launch:
    """`b` and `c` are matrices of the layout's type, each in C or Fortran order."""
    cpu, dtype, columns = context.cpu, b.dtype, b.shape[1]
    alive: list[object] = [layout, b, c]

    def load(description: Description) -> int:
        code = context.resources.jit.load(description, context.stopwatch)
        alive.append(code)
        return code.address

    def scratch(rows: int) -> Address:
        panel = context.empty([rows, packed_columns], dtype, "a packed panel")
        alive.append(panel)
        return Address(panel.ctypes.data)

    b_transposed, c_transposed = (not matrix.flags.c_contiguous for matrix in (b, c))
    packs = columns > 1 and (plan.packs or b_transposed)
    lanes = cpu.lanes(dtype.itemsize)
    panel = min(plan.panel, columns)
    packed_columns = -(-panel // lanes) * lanes
    streams = plan.streams and not c_transposed and columns % lanes == 0 and c.ctypes.data % cpu.vector_bytes == 0

    kernels = np.zeros(MAX_HEIGHT + 1, INT64)
    for height in layout.heights:
        if columns == 1:
            kernels[height] = load(VectorKernel(name_of(dtype), height, skips_zeros))
        else:
            strips = PanelKernel.strips(cpu, dtype, height, columns)
            kernels[height] = load(PanelKernel(name_of(dtype), height, *strips, plan.prefetch, streams, skips_zeros))
    pack = load(Transpose(dtype.itemsize, False) if b_transposed else Copy(dtype.itemsize)) if packs else 0
    unpack = load(Transpose(dtype.itemsize, True)) if c_transposed else 0
    driver = context.resources.jit.load(Driver(), context.stopwatch)

    b_strides, c_strides = (_strides(matrix) for matrix in (b, c))
    tasks = []
    for chunks, dense_columns in _shares(layout, columns, panel, lanes, context.threads):
        first_row, end_row = int(layout.chunk_rows[chunks.start]), int(layout.chunk_rows[chunks.stop])
        tasks.append(
            Task(
                steps=Address(layout.steps.ctypes.data),
                step_count=len(layout.steps),
                first_chunk=chunks.start,
                end_chunk=chunks.stop,
                first_row=first_row,
                row_count=end_row - first_row,
                kernels=Address(kernels.ctypes.data),
                columns=len(dense_columns),
                panel=panel,
                b=Address(b.ctypes.data + dense_columns.start * b_strides[1]),
                b_row_stride=b_strides[0],
                b_column_stride=b_strides[1],
                c=Address(c.ctypes.data + dense_columns.start * c_strides[1]),
                c_row_stride=c_strides[0],
                c_column_stride=c_strides[1],
                pack=pack,
                pack_transposes=b_transposed,
                packed_b=scratch(min(plan.blocking.stage, b.shape[0])) if packs else Address(0),
                unpack=unpack,
                packed_c=scratch(end_row - first_row) if c_transposed else Address(0),
                packed_stride=packed_columns * dtype.itemsize,
            )
        )
    table = np.array(tasks, INT64)
    return Launch([partial(driver.call, task.ctypes.data) for task in table], context, (*alive, kernels, driver, table))


def _strides(matrix: Array) -> tuple[int, int]:
    """NumPy's own are arbitrary for a dimension of size 1."""
    rows, columns = matrix.shape
    size = matrix.itemsize
    return (columns * size, size) if matrix.flags.c_contiguous else (size, rows * size)


def _shares(layout: Layout, columns: int, panel: int, lanes: int, threads: int) -> list[tuple[range, range]]:
    """A range of chunks and a range of dense columns for each thread."""
    work, chunks = int(layout.chunk_work[-1]), len(layout.chunk_rows) - 1
    threads = max(1, min(threads, work * -(-columns // lanes) // _WORK_PER_THREAD))
    if threads == 1:
        return [(range(chunks), range(columns))]
    # Threads that take different panels pack nothing twice, so cut the columns first, if that comes out even.
    panels = -(-columns // panel)
    across = max(
        count
        for count in range(1, threads + 1)
        if threads % count == 0 and (count == 1 or columns % (count * panel) == 0 or panels >= 8 * count)
    )
    column_cuts = [min(columns, panels * share // across * panel) for share in range(across + 1)]
    targets = np.linspace(0, work, threads // across + 1)
    middles = (layout.chunk_work[:-1] + layout.chunk_work[1:]) / 2
    chunk_cuts = np.unique(np.searchsorted(middles, targets)).tolist()
    return [
        (range(*chunk_range), range(*column_range))
        for chunk_range in pairwise(chunk_cuts)
        for column_range in pairwise(column_cuts)
    ]
