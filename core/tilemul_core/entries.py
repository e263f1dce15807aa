"""The general conversion: any tensor to a list of entries, and entries to any encoding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .budget import Budget
from .dtypes import FLOAT32, INT64, Array, cast, is_half, is_integral, largest_magnitude, nonzero_mask
from .encoding import Encoding
from .errors import DoesNotFit
from .levels import Extent, Overfull, coordinate_type, run_starts
from .tensor import Tensor


@dataclass(frozen=True, eq=False)
class Entries:
    """Values with one array of indices per dimension, in any order, perhaps with duplicates."""

    shape: tuple[int, ...]
    indices: tuple[Array, ...]
    values: Array

    def select(self, which: Array) -> "Entries":
        return Entries(self.shape, tuple(axis[which] for axis in self.indices), self.values[which])

    def inside(self) -> Array:
        """False for the entries that lie in a ragged block's padding."""
        mask = np.ones(len(self.values), bool)
        for axis, size in zip(self.indices, self.shape, strict=True):
            mask &= (axis >= 0) & (axis < size)  # An index in the padding may have wrapped past 2**63.
        return mask

    def index(self, entry: int) -> list[int]:
        return [int(axis[entry]) for axis in self.indices]


def entries_at(tensor: Tensor, positions: Array) -> Entries:
    """The entries whose values lie at these positions."""
    values = tensor.values[positions]
    indices: dict[int, Array] = {}
    for level, arrays, extent in reversed(list(tensor.walk())):
        positions, coordinates = level.type.ascend(arrays, extent, positions)
        if level.operator is None:
            indices[level.dimension] = coordinates.astype(coordinate_type(extent.size), copy=False)
        else:
            indices[level.dimension] = indices.get(level.dimension, 0) + coordinates.astype(INT64) * level.stride
    return Entries(tensor.shape, tuple(indices[dimension] for dimension in range(tensor.rank)), values)


def unpack(tensor: Tensor, keep_zeros: bool = False) -> Entries:
    """The non-zeros, or all that is stored except padding, in the order of storage."""
    if not keep_zeros:
        return entries_at(tensor, np.flatnonzero(nonzero_mask(tensor.values)))
    stored = entries_at(tensor, np.arange(len(tensor.values)))
    inside = stored.inside()
    return stored if inside.all() else stored.select(inside)


def pack(entries: Entries, encoding: Encoding, budget: Budget) -> Tensor:
    """Sort the entries, sum their duplicates, and store them all, zeros included."""
    sizes = [level.size(entries.shape) for level in encoding.levels]
    coordinates = [level.coordinates(entries.indices[level.dimension]) for level in encoding.levels]
    values = entries.values
    order, starts = sort_order(coordinates, sizes, len(values))
    if order is not None:
        coordinates, values = [axis[order] for axis in coordinates], values[order]
    if not starts.all():
        coordinates, values = [axis[starts] for axis in coordinates], sum_runs(values, np.flatnonzero(starts))

    levels, count, positions = [], 1, np.zeros(len(values), INT64)
    for level, size, level_coordinates in zip(encoding.levels, sizes, coordinates, strict=True):
        extent = Extent(count, size)
        try:
            arrays, positions = level.type.assemble(positions, level_coordinates, extent, budget)
        except Overfull as error:
            entry = int(np.flatnonzero(starts)[error.entry])
            where = entries.index(entry if order is None else order[entry])
            raise DoesNotFit(f"the element at {where} does not fit {encoding}: {error}") from None
        levels.append(arrays)
        count = level.type.count(arrays, extent)
    if count != len(values):
        padded = budget.zeros([count], values.dtype, f"the values of {encoding}")
        padded[positions] = values
        values = padded
    tensor = Tensor.of(entries.shape, encoding, levels, values)
    budget.check(tensor.nbytes, f"the tensor as {encoding}")
    return tensor


def sort_order(keys: Sequence[Array], sizes: Sequence[int], count: int) -> tuple[Array | None, Array]:
    """The stable order that sorts by these keys (None if they are sorted), and where each run of equal keys starts."""
    span = math.prod(max(size, 1) for size in sizes)
    if span >= 2**63:
        order = np.lexsort(keys[::-1])
        return order, run_starts(*(key[order] for key in keys))
    linear = np.zeros(count, INT64)
    for key, size in zip(keys, sizes, strict=True):
        linear *= size
        linear += key
    if (linear[1:] >= linear[:-1]).all():
        return None, run_starts(linear)
    bits = count.bit_length()
    if span << bits >= 2**63:
        order = np.argsort(linear, kind="stable")
        return order, run_starts(linear[order])
    # With each entry's number in the low bits, NumPy's SIMD sort is stable, and several times faster than argsort.
    linear <<= bits
    linear |= np.arange(count)
    linear.sort()
    order = linear & ((1 << bits) - 1)
    linear >>= bits
    return order, run_starts(linear)


def sum_runs(values: Array, starts: Array) -> Array:
    """The sum of each run of values, in their own type if every sum fits it and otherwise in a wider one."""
    dtype = values.dtype
    if is_integral(dtype):
        may_wrap = largest_magnitude(values) * int(np.diff(starts, append=len(values)).max()) >= 2**63
        sums = np.add.reduceat(values.astype(object if may_wrap else INT64), starts)
        candidates = [dtype, INT64, np.dtype(np.uint64)]
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.add.reduceat(values.astype(np.complex128 if dtype.kind == "c" else np.float64), starts)
            # A 16-bit float stops counting at 256 or 2048, which is more than rounding to someone summing ones.
            exact = not is_half(dtype) or np.array_equal(sums.astype(dtype).astype(sums.dtype), sums, equal_nan=True)
        candidates = [dtype if exact else FLOAT32, sums.dtype]
    for candidate in candidates:
        try:
            return cast(sums, candidate)
        except DoesNotFit:
            continue
    raise DoesNotFit(f"duplicates sum to {max(sums, key=abs)}, which no integer type holds; send them as float64")
