"""Level types, as in MLIR's sparse tensor dialect.

A tensor is a tree with one level per loop. Each level numbers its nodes with *positions*; a node has a parent
position in the level above and a *coordinate*. The last level's positions index the values.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from .budget import Budget
from .dtypes import INT64, Array, DType
from .errors import DoesNotFit, InvalidTensor

ABSENT: Array = np.zeros(0, INT64)
ABSENT.flags.writeable = False


def coordinate_type(size: int) -> DType:
    return np.dtype(np.int32) if size <= 2**31 else INT64


@dataclass(frozen=True, eq=False)
class LevelArrays:
    """What one level stores. An array that its type does not use is empty."""

    positions: Array = field(default_factory=lambda: ABSENT)
    coordinates: Array = field(default_factory=lambda: ABSENT)


@dataclass(frozen=True)
class Extent:
    """A level's place in its tensor: the positions above it, and the number of coordinates that it ranges over."""

    parents: int
    size: int


class Overfull(DoesNotFit):
    """A level cannot hold the entry with this index. The caller knows its coordinates, and adds them."""

    entry: int = 0

    def at(self, entry: int) -> "Overfull":
        self.entry = entry
        return self


@dataclass(frozen=True)
class LevelType(ABC):
    unique: bool = True
    ordered: bool = True
    soa: bool = False

    keyword: ClassVar[str]
    arrays: ClassVar[tuple[str, ...]] = ()
    """Which of `positions` and `coordinates` it stores."""

    def __str__(self) -> str:
        flags = {"nonunique": not self.unique, "nonordered": not self.ordered, "soa": self.soa}
        properties = ", ".join(name for name, present in flags.items() if present)
        return f"{self.keyword}({properties})" if properties else self.keyword

    @property
    def is_full(self) -> bool:
        """Whether every coordinate is present under every parent."""
        return not self.arrays

    def count(self, arrays: LevelArrays, extent: Extent) -> int:
        """The number of positions."""
        return len(arrays.coordinates)

    @abstractmethod
    def first_children(self, arrays: LevelArrays, extent: Extent, parents: Array) -> Array:
        """Where each of these parents' children start. The parent one past the last gives `count`."""

    @abstractmethod
    def ascend(self, arrays: LevelArrays, extent: Extent, positions: Array) -> tuple[Array, Array]:
        """The parent and the coordinate of each of these positions."""

    @abstractmethod
    def assemble(self, parents: Array, coordinates: Array, extent: Extent, budget: Budget) -> tuple[LevelArrays, Array]:
        """Store sorted, distinct entries that have these parents and coordinates, and give each one's position."""

    @abstractmethod
    def validate(self, arrays: LevelArrays, extent: Extent) -> bool:
        """Refuse arrays that a walk cannot trust. True if they are also as `assemble` would have left them."""


@dataclass(frozen=True)
class Dense(LevelType):
    """Coordinate i of `parent` lies at p = parent * size + i."""

    keyword = "dense"

    def count(self, arrays: LevelArrays, extent: Extent) -> int:
        return extent.parents * extent.size

    def first_children(self, arrays: LevelArrays, extent: Extent, parents: Array) -> Array:
        return parents * extent.size

    def ascend(self, arrays: LevelArrays, extent: Extent, positions: Array) -> tuple[Array, Array]:
        parents = positions // max(extent.size, 1)
        return parents, positions - parents * extent.size

    def assemble(self, parents: Array, coordinates: Array, extent: Extent, budget: Budget) -> tuple[LevelArrays, Array]:
        # Whatever lies below needs at least a byte for each position.
        budget.check(extent.parents * extent.size, f"a dense level of {extent.parents:,} × {extent.size:,} positions")
        return LevelArrays(), parents * extent.size + coordinates

    def validate(self, arrays: LevelArrays, extent: Extent) -> bool:
        return True


@dataclass(frozen=True)
class Batch(Dense):
    """A dense level whose subtrees are written out one by one, so that they may differ in length."""

    keyword = "batch"


@dataclass(frozen=True)
class Compressed(LevelType):
    """The children of `parent` lie at positions[parent] <= p < positions[parent + 1]."""

    keyword = "compressed"
    arrays = ("positions", "coordinates")

    def first_children(self, arrays: LevelArrays, extent: Extent, parents: Array) -> Array:
        return arrays.positions.take(parents)

    def ascend(self, arrays: LevelArrays, extent: Extent, positions: Array) -> tuple[Array, Array]:
        parents = np.repeat(np.arange(extent.parents), np.diff(arrays.positions))
        return parents[positions], arrays.coordinates[positions]

    def assemble(self, parents: Array, coordinates: Array, extent: Extent, budget: Budget) -> tuple[LevelArrays, Array]:
        bounds = budget.zeros([extent.parents + 1], INT64, "a compressed level's positions")
        starts = run_starts(parents, coordinates) if self.unique else np.ones(len(parents), bool)
        if starts.all():
            positions = np.arange(len(parents))
        else:
            parents, coordinates, positions = parents[starts], coordinates[starts], np.cumsum(starts) - 1
        np.cumsum(np.bincount(parents, minlength=extent.parents), out=bounds[1:])
        return LevelArrays(bounds, coordinates), positions

    def validate(self, arrays: LevelArrays, extent: Extent) -> bool:
        bounds, coordinates = arrays.positions, arrays.coordinates
        _expect_length("positions", bounds, extent.parents + 1)
        if bounds[0] != 0:
            raise InvalidTensor(f"positions must start at 0, not {bounds[0]}")
        if (falls := bounds[1:] < bounds[:-1]).any():
            at = falls.argmax()
            raise InvalidTensor(
                f"positions must not decrease, but go from {bounds[at]} to {bounds[at + 1]} at {at + 1}"
            )
        if bounds[-1] != len(coordinates):
            raise InvalidTensor(f"positions end at {bounds[-1]}, but there are {len(coordinates)} coordinates")
        check_coordinates(coordinates, extent.size)
        rises = np.ones(len(coordinates) + 1, bool)
        np.greater(coordinates[1:], coordinates[:-1], out=rises[1:-1])
        rises[bounds] = True
        return self.unique and bool(rises.all())


@dataclass(frozen=True)
class Singleton(LevelType):
    """Each parent has one child, at p = parent."""

    keyword = "singleton"
    arrays = ("coordinates",)

    def first_children(self, arrays: LevelArrays, extent: Extent, parents: Array) -> Array:
        return parents

    def ascend(self, arrays: LevelArrays, extent: Extent, positions: Array) -> tuple[Array, Array]:
        return positions, arrays.coordinates[positions]

    def assemble(self, parents: Array, coordinates: Array, extent: Extent, budget: Budget) -> tuple[LevelArrays, Array]:
        if len(parents) == extent.parents:
            return LevelArrays(coordinates=coordinates), parents
        starts = run_starts(parents, coordinates)
        if (second := starts & ~run_starts(parents)).any():
            reason = "a singleton level holds one coordinate per parent; mark the level above it nonunique"
            raise Overfull(reason).at(int(second.argmax()))
        return LevelArrays(coordinates=coordinates[starts]), parents

    def validate(self, arrays: LevelArrays, extent: Extent) -> bool:
        _expect_length("coordinates", arrays.coordinates, extent.parents)
        check_coordinates(arrays.coordinates, extent.size)
        return True


def check_coordinates(coordinates: Array, size: int) -> None:
    if len(coordinates) and not 0 <= int(coordinates.min()) <= int(coordinates.max()) < size:
        at = ((coordinates < 0) | (coordinates >= size)).argmax()
        raise InvalidTensor(f"coordinate {coordinates[at]}, at position {at}, is out of range for a size of {size}")


def _expect_length(name: str, array: Array, length: int) -> None:
    if len(array) != length:
        raise InvalidTensor(f"expected {length} {name}, but there are {len(array)}")


def run_starts(*keys: Array) -> Array:
    """True at the first entry, and wherever a key differs from the entry before."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts
