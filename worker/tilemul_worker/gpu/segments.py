"""The row kernel's work, balanced by non-zeros.

A row is cut into segments of bounded length. A row of one segment is summed straight into the result. The segments
of a longer one go to spare rows below the result, and a further pass sums those in order, as if they were a row.
"""

from typing import NamedTuple

import numpy as np

from tilemul_core.dtypes import INT32, INT64, Array

from .plan import RowPlan

_PARTIAL_SUMS = 64  # Per segment of a later pass.


class Pass(NamedTuple):
    """Longest first, so that a program's segments are alike and no long one starts last."""

    starts: Array
    lengths: Array
    targets: Array
    """Rows of the output, or -1 for the padding of the last program."""


def cut(positions: Array, plan: RowPlan) -> tuple[list[Pass], int]:
    """The passes over these rows of a CSR matrix, and how many rows their output needs."""
    starts, lengths, targets = positions[:-1], np.diff(positions), np.arange(len(positions) - 1)
    passes, height, limit = [], len(targets), plan.max_length
    while len(targets):
        counts = np.maximum(-(-lengths // limit), 1)
        owner = np.repeat(np.arange(len(counts)), counts)
        number = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        begin, end = (lengths[owner] * edge // counts[owner] for edge in (number, number + 1))
        is_split, written = counts > 1, targets[owner]
        spare = np.flatnonzero(is_split[owner])
        written[spare] = height + np.arange(len(spare))
        passes.append(_ordered(starts[owner] + begin, end - begin, written, plan))

        lengths, targets = counts[is_split], targets[is_split]
        starts = height + np.cumsum(lengths) - lengths
        height, limit = height + len(spare), _PARTIAL_SUMS
    return passes, height


def _ordered(starts: Array, lengths: Array, targets: Array, plan: RowPlan) -> Pass:
    # Segments that take equally many steps keep their order, since neighbours tend to read the same rows of x.
    order = np.argsort((-lengths // plan.unroll).astype(np.int16), kind="stable")
    padding = 0, -len(order) % plan.segments
    return Pass(
        np.pad(starts[order].astype(INT64), padding),
        np.pad(lengths[order].astype(INT32), padding),
        np.pad(targets[order].astype(INT64), padding, constant_values=-1),
    )
