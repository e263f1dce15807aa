"""What the cost model needs to know of a pattern, gathered in one pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilemul_core.dtypes import INT64, Array
from tilemul_core.passes import compiled

from .groups import Groups

_OCTAVES = 64


@dataclass(frozen=True)
class PartProfile:
    """Of the groups of one height. An entry is one column of one group: one use of a row of b."""

    height: int
    groups: int
    entries: int
    columns_used: int
    segment_counts: tuple[int, ...]
    """The segments that blocks of 1, 2, 4, ... columns would make."""
    miss_curve: tuple[tuple[float, float], ...]
    """Rising cache sizes, in rows of b, each with the share of entries that would miss in the rows' own order."""

    def segments(self, block: int) -> float:
        octave, between = divmod(math.log2(block), 1)
        low, high = (self.segment_counts[min(int(octave) + step, _OCTAVES - 1)] for step in (0, 1))
        return low + (high - low) * between

    def miss_ratio(self, capacity: float) -> float:
        sizes, ratios = zip(*self.miss_curve, strict=True)
        return float(np.interp(capacity, sizes, ratios))


@dataclass(frozen=True)
class Profile:
    rows: int
    inner: int
    parts: tuple[PartProfile, ...]


def profile_of(parts: Sequence[Groups], rows: int, inner: int) -> Profile:
    return Profile(rows, inner, tuple(_profile_part(groups, inner) for groups in parts))


def _profile_part(groups: Groups, inner: int) -> PartProfile:
    entries, (splits, reuses) = len(groups.columns), np.zeros((2, _OCTAVES), INT64)
    _tally(groups.bounds, groups.columns, np.zeros(inner, INT64), splits, reuses)
    # A cache holds what was used lately, and d entries bring in as many rows as there are reuses longer than each
    # of 1, ..., d (the idea of Eklov and Hagersten's StatStack).
    longer = 1 - np.cumsum(reuses) / max(entries, 1)
    octaves = entries.bit_length()
    footprints = np.cumsum((np.append(1, longer[:-1]) + longer)[:octaves] / 2 * 2.0 ** np.arange(octaves))
    return PartProfile(
        height=groups.height,
        groups=len(groups.rows),
        entries=entries,
        columns_used=entries - int(reuses.sum()),
        segment_counts=tuple((len(groups.rows) + np.cumsum(splits[::-1])[::-1]).tolist()),
        miss_curve=((0, 1), *zip(footprints.tolist(), longer.tolist(), strict=False)),
    )


@compiled
def _octave(number: int) -> int:
    """floor(log2(number)), read from a float's exponent."""
    return int((np.float64(number).view(np.int64) >> 52) - 1023)


@compiled
def _tally(bounds: Array, columns: Array, last_used: Array, splits: Array, reuses: Array) -> None:
    """By octave: the highest bit in which neighbouring columns differ, and the entries since a column's last use."""
    for group in range(len(bounds) - 1):
        for p in range(bounds[group], bounds[group + 1]):
            column = np.uint64(columns[p])
            if p > bounds[group]:
                splits[np.uint64(_octave(columns[p] ^ columns[p - 1]))] += 1
            if last_used[column]:
                reuses[np.uint64(_octave(p + 1 - last_used[column]))] += 1
            last_used[column] = p + 1
