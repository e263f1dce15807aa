"""The one tensor type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .dtypes import Array, DType
from .encoding import Encoding, Level
from .formats import encoding_for
from .levels import Extent, LevelArrays, coordinate_type


@dataclass(frozen=True, eq=False)
class Tensor:
    """A shape, an encoding, each level's arrays, and flat values.

    Kernels trust a Tensor, so arrays from outside become one only through `intake`. Then all coordinates are in
    range, sorted and free of duplicates, and padding is zero. Stored zeros may remain. Positions are int64 and run
    through all batches; coordinates have the `coordinate_type` of their level; every array is contiguous and read-only.
    """

    shape: tuple[int, ...]
    encoding: Encoding
    levels: tuple[LevelArrays, ...]
    values: Array

    @staticmethod
    def of(shape: Sequence[int], encoding: Encoding, levels: Sequence[LevelArrays], values: Array) -> "Tensor":
        """A tensor from trusted arrays, brought to the standard types."""
        standard = tuple(
            LevelArrays(
                frozen(arrays.positions, np.dtype(np.int64)),
                frozen(arrays.coordinates, coordinate_type(level.size(shape))),
            )
            if level.type.arrays
            else arrays
            for level, arrays in zip(encoding.levels, levels, strict=True)
        )
        return Tensor(tuple(shape), encoding, standard, frozen(values.reshape(-1), values.dtype))

    @staticmethod
    def dense(array: Array) -> "Tensor":
        """A trusted array as a dense tensor, without a copy if it is in C order."""
        return Tensor.of(array.shape, encoding_for("dense", array.ndim), [LevelArrays()] * array.ndim, array)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def format(self) -> str:
        return str(self.encoding)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(arrays.positions.nbytes + arrays.coordinates.nbytes for arrays in self.levels)

    @property
    def array(self) -> Array:
        """The values of a row-major dense tensor, in its shape."""
        assert self.encoding.is_row_major
        return self.values.reshape(self.shape)

    def with_values(self, values: Array) -> "Tensor":
        return replace(self, values=frozen(values, values.dtype))

    def transposed(self) -> "Tensor":
        """The same arrays with the last two dimensions swapped: CSR becomes CSC."""
        last = self.rank - 1
        swap = {last: last - 1, last - 1: last}
        levels = tuple(
            replace(level, dimension=swap.get(level.dimension, level.dimension)) for level in self.encoding.levels
        )
        encoding = replace(self.encoding, levels=levels, name=None)
        return replace(self, shape=(*self.shape[:-2], self.shape[-1], self.shape[-2]), encoding=encoding)

    def walk(self) -> Iterator[tuple[Level, LevelArrays, Extent]]:
        """The levels from the root down."""
        parents = 1
        for level, arrays in zip(self.encoding.levels, self.levels, strict=True):
            extent = Extent(parents, level.size(self.shape))
            yield level, arrays, extent
            parents = level.type.count(arrays, extent)


def frozen(array: Array, dtype: DType) -> Array:
    """A contiguous, aligned, read-only view or copy. Numba compiles a pass anew for each such property."""
    view = np.ascontiguousarray(array, dtype).view()
    if not view.flags.aligned:
        view = view.copy()
    view.flags.writeable = False
    return view
