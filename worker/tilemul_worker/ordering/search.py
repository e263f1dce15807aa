"""Try several orderings, and refine the best. Every step is a bounded number of passes over the non-zeros."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from tilemul_core.dtypes import Array

from .exchange import exchanged
from .graphs import by_bandwidth, by_community
from .pattern import Pattern, identity, tiles_of
from .similarity import by_equality, by_similarity

_REGROUPINGS = 3
_ROUNDS = 12
_WORTH_A_ROUND = 0.003  # The share of the tiles that the last round must have saved.
_STEPS = 6 + _ROUNDS  # For progress: the methods, then the rounds.


@dataclass(frozen=True, eq=False)
class Ordering:
    method: str
    rows: Array
    columns: Array
    tiles: int


def search(
    pattern: Pattern, tile: tuple[int, int], symmetric: bool, checkpoint: Callable[[float], None]
) -> tuple[Ordering, dict[str, int]]:
    """The best ordering found, and the tiles that each method left. The tile is no larger than the matrix."""
    problem = _Problem(pattern, *tile, symmetric)
    best = problem.scored("original", identity(pattern.height), identity(pattern.width))
    tried = {best.method: best.tiles}
    # The zeros may be too few to empty even the smallest tile, which is in the corner.
    corner = math.prod(size % step or step for size, step in zip((pattern.height, pattern.width), tile, strict=True))
    is_full = pattern.height * pattern.width - len(pattern.columns) < corner
    fewest = best.tiles if is_full else -(-len(pattern.columns) // math.prod(tile))
    for start in problem.starts() if best.tiles > fewest else ():
        tried[start.method] = min(start.tiles, tried.get(start.method, start.tiles))
        best = start if start.tiles < best.tiles else best
        checkpoint(len(tried) / _STEPS)
    rng = np.random.default_rng(0)
    for done in range(_STEPS - _ROUNDS, _STEPS):
        if best.tiles == fewest:
            break
        refined = problem.refined(best, rng)
        saved = 1 - refined.tiles / best.tiles
        best = refined if saved > 0 else best
        if saved < _WORTH_A_ROUND:
            break
        checkpoint(done / _STEPS)
    return best, tried


@dataclass(frozen=True)
class _Problem:
    pattern: Pattern
    height: int
    width: int
    symmetric: bool

    def scored(self, method: str, rows: Array, columns: Array) -> Ordering:
        tiles = self.pattern.merged(rows, self.height, tiles_of(columns, self.width))
        return Ordering(method, rows, columns, len(tiles.columns))

    def starts(self) -> Iterator[Ordering]:
        pattern = self.pattern
        is_square = pattern.height == pattern.width
        if is_square:
            yield self.scored("bandwidth", *[by_bandwidth(self._undirected)] * 2)
            if self._is_directed:
                yield self.scored("bandwidth", *[by_bandwidth(pattern)] * 2)
        if self.symmetric:
            yield self.scored("equality", *[by_equality(self._both_ways, self._step)] * 2)
        else:
            yield self.scored(
                "equality", by_equality(pattern, self.height), by_equality(pattern.transposed, self.width)
            )
        if self.symmetric or (is_square and not self._is_directed):
            yield self.scored("community", *[by_community(self._undirected)] * 2)
        else:
            matrix = pattern.matrix()
            bipartite = Pattern.of(sp.block_array([[None, matrix], [matrix.T, None]], format="csr"))
            yield self.scored("bandwidth", *self._split(by_bandwidth(bipartite)))
            yield self.scored("community", *self._split(by_community(bipartite)))
        yield from self._by_similarity()

    def _by_similarity(self) -> Iterator[Ordering]:
        """Rows are grouped by the tiles of columns that they touch, then columns by the new tiles of rows."""
        pattern, ordering = self.pattern, None
        for _ in range(_REGROUPINGS):
            if self.symmetric:
                labels = identity(self._both_ways.width) if ordering is None else self._labels(ordering.rows)
                rows = columns = by_similarity(self._both_ways, labels, self._step)
            else:
                labels = identity(pattern.width) if ordering is None else tiles_of(ordering.columns, self.width)
                rows = by_similarity(pattern, labels, self.height)
                columns = by_similarity(pattern.transposed, tiles_of(rows, self.height), self.width)
            last, ordering = ordering, self.scored("similarity", rows, columns)
            yield ordering
            if last is not None and ordering.tiles >= last.tiles:
                break

    def refined(self, ordering: Ordering, rng: np.random.Generator) -> Ordering:
        pattern, rows, columns = self.pattern, ordering.rows, ordering.columns
        if self.symmetric:
            rows = columns = exchanged(self._both_ways, rows, self._step, self._labels(rows), True, rng)
        else:
            rows = _exchanged_alone(pattern, rows, self.height, tiles_of(columns, self.width), rng)
            columns = _exchanged_alone(pattern.transposed, columns, self.width, tiles_of(rows, self.height), rng)
        return self.scored("exchange" if ordering.method == "original" else ordering.method, rows, columns)

    @property
    def _step(self) -> int:
        """How many vertices make a group, when rows and columns move together."""
        short, long = sorted((self.height, self.width))
        return short if short > 1 else long

    @cached_property
    def _undirected(self) -> Pattern:
        return Pattern.of(self.pattern.matrix() + self.pattern.transposed.matrix())

    @property
    def _is_directed(self) -> bool:
        return len(self._undirected.columns) > len(self.pattern.columns)

    @cached_property
    def _both_ways(self) -> Pattern:
        """Each vertex's row, and beside it its column unless that is the same."""
        if not self._is_directed and self.height == self.width:
            return self.pattern
        return Pattern.of(sp.hstack([self.pattern.matrix(), self.pattern.transposed.matrix()], format="csr"))

    def _labels(self, order: Array) -> Array:
        """The tiles of the columns of `_both_ways`."""
        across = tiles_of(order, self.width)
        if self._both_ways is self.pattern:
            return across
        return np.concatenate([across, tiles_of(order, self.height) + across.max() + 1])

    def _split(self, order: Array) -> tuple[Array, Array]:
        """An order of the graph whose vertices are the rows and then the columns."""
        is_row = order < self.pattern.height
        return order[is_row], order[~is_row] - self.pattern.height


def _exchanged_alone(pattern: Pattern, order: Array, size: int, labels: Array, rng: np.random.Generator) -> Array:
    if size == 1:
        return order
    coarse = pattern.merged(identity(pattern.height), 1, labels)
    return exchanged(coarse, order, size, identity(coarse.width), False, rng)
