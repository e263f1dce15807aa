"""A tensor's values grouped by window, in the cheapest way that its format allows."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from tilemul_core.direct import CSC, CSR, fits_a_table
from tilemul_core.dtypes import Array, name_of, nonzero_mask
from tilemul_core.entries import Entries, unpack
from tilemul_core.formats import encoding_for
from tilemul_core.tensor import Tensor

from ..context import Context
from ..jit.record import address_of
from ..patterns import Numbering, numbered
from ..sharing import cut, invoke
from .kernels import RunKernel, ScatterKernel, Task, identity, total_type
from .windows import Windows

UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_VALUES_PER_THREAD = 1 << 20
_LONG_RUN = 64  # Shorter runs cost more to finish than to read, so other dimensions go first and leave fewer of them.
_BLOCK = 128  # NumPy sums along an outer axis one term after another, so longer sums go block by block.


class Groups(Protocol):
    name: ClassVar[str]

    def fold(self, op: str, values: Array, context: Context) -> Array:
        """For each group, one of `UFUNCS` over its values, in their `total_type`. Only `prod` takes complex ones."""

    def threads(self, context: Context) -> int: ...


@dataclass(frozen=True, eq=False)
class Runs:
    """Group g lies at bounds[g] <= p < bounds[g + 1]."""

    name: ClassVar[str] = "reduce-runs"
    bounds: Array

    def fold(self, op: str, values: Array, context: Context) -> Array:
        count = len(self.bounds) - 1
        if op == "prod":
            return Scattered(np.arange(count).repeat(self.lengths), count).fold(op, values, context)
        if count == 1 and op != "sum":  # NumPy is as fast on one run, and quicker to call.
            return np.array([UFUNCS[op].reduce(values, initial=identity(op, values.dtype))])
        code = context.resources.jit.load(RunKernel(op, name_of(values.dtype)), context.stopwatch)
        results = np.empty(count, total_type(op, values.dtype))
        fields = address_of(self.bounds), address_of(values), address_of(results), count
        shares = cut(self.bounds, range(count), self.threads(context))
        context.in_parallel([partial(invoke, code, Task(runs.start, runs.stop, *fields)) for runs in shares])
        return results

    @property
    def lengths(self) -> Array:
        lengths: Array = self.bounds[1:] - self.bounds[:-1]
        return lengths

    def threads(self, context: Context) -> int:
        return _threads(len(self.bounds) - 1, int(self.bounds[-1]), context)


@dataclass(frozen=True, eq=False)
class Scattered:
    """Value p belongs to the group places[p]."""

    name: ClassVar[str] = "reduce-scatter"
    places: Array
    count: int

    def fold(self, op: str, values: Array, context: Context) -> Array:
        dtype = total_type(op, values.dtype)
        if op == "prod":
            products = np.ones(self.count, dtype)
            np.multiply.at(products, self.places, values.astype(dtype, copy=False))
            return products
        kernel = ScatterKernel(op, name_of(values.dtype), 8 * self.places.itemsize)
        places = np.ascontiguousarray(self.places)
        results = np.empty(self.count * (1 + kernel.compensates), dtype)
        results.fill(identity(op, dtype))
        code = context.resources.jit.load(kernel, context.stopwatch)
        invoke(code, Task(0, len(values), address_of(places), address_of(values), address_of(results), self.count))
        return results[: self.count]

    def threads(self, context: Context) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class Blocks:
    """The windows of a row-major array. Its last dimensions are reduced as runs, and the others one by one."""

    name: ClassVar[str] = "reduce-dense"
    windows: Windows

    def fold(self, op: str, values: Array, context: Context) -> Array:
        shape, sizes, dtype = self.windows.shape, self.windows.sizes, total_type(op, values.dtype)
        last, line, run = (len(shape), 1, 1) if op == "prod" else self._runs
        if run >= _LONG_RUN:
            values, run = _runs_of(len(values), line, run).fold(op, values, context), 1
        for axis in reversed(range(last)):
            if sizes[axis] > 1:
                array = values.reshape(math.prod(shape[:axis]), shape[axis], -1)
                values = _down_columns(UFUNCS[op], array, sizes[axis], dtype).reshape(-1)
        if run > 1:
            values = _runs_of(len(values), line, run).fold(op, values, context)
        return values.astype(dtype, copy=False)

    @property
    def _runs(self) -> tuple[int, int, int]:
        """From which dimension on a window's elements are adjacent, and the elements of the array and window there."""
        axis = max(self.windows.split_axes, default=0)
        return axis, math.prod(self.windows.shape[axis:]), math.prod(self.windows.sizes[axis:])

    def threads(self, context: Context) -> int:
        (_, line, run), count = self._runs, math.prod(self.windows.shape)
        if run < _LONG_RUN:
            count = math.prod(self.windows.grid[: self._runs[0]]) * line
        return _threads(count // line * -(-line // run), count, context) if run > 1 else 1


def _runs_of(count: int, line: int, run: int) -> Runs:
    """Each line of values is cut into runs, of which the last may be shorter."""
    if line % run == 0:
        return Runs(np.arange(0, count + 1, run))
    return Runs(np.append(np.arange(0, count, line)[:, None] + np.arange(0, line, run), count))


def _threads(runs: int, values: int, context: Context) -> int:
    return max(1, min(context.threads, runs, values // _VALUES_PER_THREAD))


def _down_columns(ufunc: np.ufunc, array: Array, size: int, dtype: np.dtype) -> Array:
    """Reduce each `size` rows of the last two dimensions to one."""
    *outer, rows, columns = array.shape
    whole = rows - rows % size
    parts: list[Array] = []
    for part in (array[..., :whole, :].reshape(*outer, -1, size, columns), array[..., None, whole:, :]):
        while part.shape[-2] > _BLOCK:
            part = _down_columns(ufunc, part, _BLOCK, dtype)
        if part.size:
            parts.append(ufunc.reduce(part, axis=-2, dtype=dtype))
    return np.concatenate(parts, axis=-2) if len(parts) > 1 else parts[0]


def grouped(a: Tensor, windows: Windows) -> tuple[Groups, Numbering, Array]:
    """The groups, the window of each, and the values. `a` has elements, and is row-major if it is dense."""
    if not a.encoding.is_sparse:
        return Blocks(windows), windows.all, a.values
    if a.encoding in (CSR, CSC) and windows.split_axes:
        (outer, inner), level = (level.dimension for level in a.encoding.levels), a.levels[1]
        if windows.grid[inner] == 1:
            step = windows.sizes[outer]
            bounds = level.positions if step == 1 else np.concatenate([level.positions[:-1:step], level.positions[-1:]])
            return Runs(bounds), windows.all, a.values
        if windows.grid[outer] == 1 and fits_a_table(a, windows.grid[inner]):
            places = _places(level.coordinates, windows.sizes[inner])
            return Scattered(places, windows.grid[inner]), windows.all, a.values
    if not windows.split_axes:
        is_padded = any(size % block for size, block in zip(a.shape, a.encoding.block_shape, strict=True))
        values = a.values[nonzero_mask(a.values)] if is_padded else a.values
        return Runs(np.array([0, len(values)])), windows.all, values
    entries = _stored(a)
    keys = [_places(entries.indices[axis], windows.sizes[axis]) for axis in windows.split_axes]
    numbering, places = numbered(keys, windows.all.sizes, len(entries.values))
    return Scattered(places, len(numbering)), numbering, entries.values


def _places(indices: Array, size: int) -> Array:
    return indices if size == 1 else indices // size


def _stored(a: Tensor) -> Entries:
    """All the non-zeros, and no padding."""
    if a.encoding == encoding_for("coo", a.rank):
        return Entries(a.shape, tuple(level.coordinates for level in a.levels), a.values)
    if a.encoding in (CSR, CSC):
        level = a.levels[1]
        indices = np.arange(len(level.positions) - 1).repeat(np.diff(level.positions)), level.coordinates
        return Entries(a.shape, indices if a.encoding == CSR else indices[::-1], a.values)
    return unpack(a)
