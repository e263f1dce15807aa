"""The register micro-kernel. With a height of 1 it is the row-panel kernel; with more, the block kernel.

A tile of the result, `height` rows by one strip of `vectors`, stays in registers. For each column k of a segment,
the strip of row k of b is loaded once and meets the segment's `height` values, each broadcast.
"""

from dataclasses import dataclass

from tilemul_core.dtypes import DType

from ..jit.builder import Builder, Value, Variable
from ..jit.cpu import CACHE_LINE, Cpu
from ..jit.record import Fields
from .arithmetic import Arithmetic
from .records import KERNEL_PARAMETERS, Step

MAX_VECTORS = 8
_SUMS_IN_FLIGHT = 8  # Two multiply-adds start each cycle, and each takes four.


def strip_vectors(cpu: Cpu, dtype: DType, height: int) -> int:
    """The widest strip, a power of two, whose sums fit the registers beside the operands that they share."""
    vectors, spare = MAX_VECTORS, 3 if dtype.kind == "c" else 1
    while vectors > 1 and height * vectors + min(height, vectors) + spare > cpu.vector_registers:
        vectors //= 2
    return vectors


@dataclass(frozen=True)
class PanelKernel:
    dtype: str
    height: int
    vectors: int
    """In a whole strip; 0 if b is narrower than that."""
    tail_vectors: int
    """In the last strip of b, if it is narrower than the others."""
    tail_is_masked: bool
    prefetch: int = 0
    """How many columns ahead rows of b are fetched."""
    streams: bool = False
    """Whether the result is stored past the caches. Its rows must then be aligned."""
    skips_zeros: bool = False
    """Whether a stored zero is kept from meeting an infinity."""

    @staticmethod
    def strips(cpu: Cpu, dtype: DType, height: int, columns: int) -> tuple[int, int, bool]:
        """`vectors`, `tail_vectors` and `tail_is_masked` for a b with this many columns."""
        lanes, vectors = cpu.lanes(dtype.itemsize), strip_vectors(cpu, dtype, height)
        whole, tail = divmod(columns, vectors * lanes)
        return vectors if whole else 0, -(-tail // lanes), tail % lanes != 0

    def generate(self, cpu: Cpu) -> str:
        return _Generator(self, cpu).generate()


class _Generator:
    def __init__(self, kernel: PanelKernel, cpu: Cpu) -> None:
        self.kernel, self.cpu, self.b = kernel, cpu, Builder(*KERNEL_PARAMETERS)
        self.math = Arithmetic(self.b, kernel.dtype, cpu, kernel.skips_zeros)
        self.lanes = cpu.lanes(self.math.itemsize)
        address, self.dense, self.dense_stride, self.result, self.result_stride, self.width = self.b.arguments
        self.step = Fields(self.b, address, Step)
        self.columns, self.values = self.step.columns, self.step.values

    def generate(self) -> str:
        b, kernel, itemsize = self.b, self.kernel, self.math.itemsize
        rows, bounds, nbytes = self.step.rows, self.step.bounds, self.width * itemsize
        strip_bytes = kernel.vectors * self.cpu.vector_bytes
        whole = nbytes - nbytes % strip_bytes if kernel.vectors else nbytes * 0
        mask = None
        if kernel.tail_is_masked:
            mask = b.first_lanes(self.width % self.lanes * self.math.parts, self.lanes * self.math.parts)
        with b.loop(0, self.step.segments, name="segment") as segment:
            header = b.load_index(rows, segment, 32)
            result, adds = self.result + (header >> 1) * self.result_stride, (header & 1) > 0
            start, end = b.load_index(bounds, segment), b.load_index(bounds, segment + 1)
            if kernel.vectors:
                with b.loop(0, whole, strip_bytes, name="strip") as offset:
                    self.tile(self.dense + offset, result + offset, adds, start, end, [None] * kernel.vectors)
            if kernel.tail_vectors:
                with b.when(whole < nbytes):
                    masks: list[Value | None] = [*[None] * (kernel.tail_vectors - 1), mask]
                    self.tile(self.dense + whole, result + whole, adds, start, end, masks)
        return b.finish()

    def tile(
        self, dense: Value, result: Value, adds: Value, start: Value, end: Value, masks: list[Value | None]
    ) -> None:
        b, vector_bytes = self.b, self.cpu.vector_bytes
        places = [
            (result + self.result_stride * row + vector * vector_bytes, mask)
            for row in range(self.kernel.height)
            for vector, mask in enumerate(masks)
        ]
        # A narrow tile has too few sums to hide the latency of each, so successive columns feed separate copies.
        copies = min(4, max(1, _SUMS_IN_FLIGHT // len(places)))
        sums = [[b.variable(self.math.zero(self.lanes)) for _ in places] for _ in range(copies)]
        with b.when(adds):
            for total, (address, mask) in zip(sums[0], places, strict=True):
                total.set(b.load(address, self.math.type(self.lanes), mask))
        if copies > 1:
            unrolled_end = end - (end - start) % copies
            with b.loop(start, unrolled_end, copies, name="p") as p:
                for offset, copy in enumerate(sums):
                    self.column(p + offset, dense, copy, masks)
            start = unrolled_end
        with b.loop(start, end, name="p") as p:
            self.column(p, dense, sums[0], masks)
        for (address, mask), first, *others in zip(places, *sums, strict=True):
            value = sum((other.get() for other in others), first.get())
            if self.kernel.streams:
                b.stream(address, value, vector_bytes)
            else:
                b.store(address, value, mask)

    def column(self, p: Value, dense: Value, sums: list[Variable], masks: list[Value | None]) -> None:
        b, math, height, vector_bytes = self.b, self.math, self.kernel.height, self.cpu.vector_bytes
        if self.kernel.prefetch:
            ahead = dense + b.load_index(self.columns, p + self.kernel.prefetch, 32) * self.dense_stride
            for line in range(0, len(masks) * vector_bytes, CACHE_LINE):
                b.prefetch(ahead + line)
        strip, values = (
            dense + b.load_index(self.columns, p, 32) * self.dense_stride,
            self.values + p * (height * math.itemsize),
        )
        # Load each operand at its first use, and finish with the longer side one by one, so that few stay live.
        pairs = [(row, vector) for row in range(height) for vector in range(len(masks))]
        if len(masks) > height:
            pairs.sort(key=lambda pair: pair[1])
        broadcasts: dict[int, Value] = {}
        loads: dict[int, Value] = {}
        for row, vector in pairs:
            if row not in broadcasts:
                broadcasts[row] = math.broadcast(values + row * math.itemsize, self.lanes)
            if vector not in loads:
                loads[vector] = b.load(strip + vector * vector_bytes, math.type(self.lanes), masks[vector])
            total = sums[row * len(masks) + vector]
            total.set(math.multiply_add(broadcasts[row], loads[vector], total.get()))
