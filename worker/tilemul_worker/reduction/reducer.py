"""What the nine operations mean: their types, implicit zeros, and integers that never wrap."""

from dataclasses import dataclass

import numpy as np

from tilemul_core.dtypes import (
    DTYPES,
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    DType,
    arithmetic_type,
    cast,
    is_half,
    is_integral,
    largest_magnitude,
    nonzero_mask,
)
from tilemul_core.errors import DoesNotFit, InvalidOption, blame
from tilemul_core.operations.reduce import ReduceOptions

from ..context import Context
from .groups import UFUNCS, Blocks, Groups, Runs
from .windows import Windows

_BITWISE, _ORDERED = ("and", "or", "xor"), ("min", "max")
_UINT64 = np.dtype(np.uint64)


@dataclass(frozen=True)
class Reducer:
    op: str
    working: DType
    is_asked: bool
    """Whether the caller chose the working type, so that even a float must fit it."""

    @staticmethod
    def of(options: ReduceOptions, a: DType, c: DType | None) -> "Reducer":
        op, dtypes = options.op, [INT64 if options.op == "count" else a, *([] if c is None else [c])]
        if op == "mean" and c is not None:
            raise InvalidOption("a mean cannot be combined with c; use op=sum, or leave c out", "c")
        if options.accumulate_dtype is not None:
            working = DTYPES[options.accumulate_dtype]
        elif op in _BITWISE + _ORDERED:
            working = _common_type(dtypes)
        else:
            working = FLOAT64 if op == "mean" and is_integral(a) else arithmetic_type(*dtypes)
        if op in _BITWISE and not is_integral(working):
            way_out = "if its values are whole, give accumulate_dtype=int64"
            raise InvalidOption(f"{op} is bitwise, so it takes bool and integers, not {working.name}; {way_out}", "op")
        if op in _ORDERED and working.kind == "c":
            raise InvalidOption(f"complex numbers have no {op}", "op")
        return Reducer(op, working, options.accumulate_dtype is not None)

    def reduce(self, groups: Groups, values: Array, elements: Array | float, context: Context) -> Array:
        """One result for each group. Its window has this many elements, of which those that it lacks are zeros."""
        op, keeps_type = self.op, self.op in _BITWISE + _ORDERED
        if op == "count":
            return self._fitted(_non_zeros(groups, values, context))
        # Sums and products widen their terms anyway, so they seldom need a copy of them.
        must_cast = self.is_asked or keeps_type or is_integral(values.dtype) > is_integral(self.working)
        if must_cast and values.dtype != self.working:
            context.budget.check_array(values.shape, self.working, f"the values as {self.working.name}")
            values = self.cast(values, "a")
        values = _plain(values)
        if keeps_type:
            results = groups.fold(op, values, context)
            if op not in ("or", "xor") and (has_zeros := _lacking(groups, len(values), elements, context)) is not False:
                UFUNCS[op](results, 0, out=results, where=has_zeros)
            return results.astype(self.working, copy=False)
        with np.errstate(all="ignore"):
            if op == "mean":
                means = self._total("sum", groups, values, None, context) / elements
                return means if is_integral(self.working) else self._fitted(means)
            # A sparse operand's zero, stored or not, makes a product zero whatever else is in it.
            absorbs = op == "prod" and not isinstance(groups, Blocks)
            zeros = _non_zeros(groups, values, context) < elements if absorbs else None
            return self._fitted(self._total(op, groups, values, zeros, context))

    def combine(self, results: Array, c: Array, sparse: tuple[bool, bool], context: Context) -> Array:
        """With c, of the same length. `sparse` says whether the zeros of each are those of a sparse operand."""
        sides = [results, self.cast(c, "c")]
        if self.op == "prod":
            is_zero = np.any([~nonzero_mask(side) & flag for side, flag in zip(sides, sparse, strict=True)], axis=0)
            sides = [np.where(is_zero, np.zeros((), self.working), side) for side in sides]
        if not len(results):
            return results
        reducer = Reducer("sum", self.working, self.is_asked) if self.op == "count" else self
        return reducer.reduce(Blocks(Windows((2, len(c)), (2, 1))), np.concatenate(sides), 2.0, context)

    def of_nothing(self) -> Array:
        if self.op in _ORDERED:
            raise InvalidOption(f"there is no {self.op} along a dimension of size 0", "axis")
        if self.op == "mean":
            return np.array(np.nan, FLOAT64 if is_integral(self.working) else self.working)
        return np.array(~np.zeros((), self.working) if self.op == "and" else self.op == "prod", self.working)

    def cast(self, values: Array, name: str) -> Array:
        with blame("accumulate_dtype" if self.is_asked else name):
            return cast(values, self.working)

    def _total(self, op: str, groups: Groups, values: Array, zeros: Array | None, context: Context) -> Array:
        def fold(terms: Array) -> Array:
            totals = groups.fold(op, terms, context)
            return totals if zeros is None else np.where(zeros, 0, totals)

        if values.dtype.kind == "c" and op == "sum":
            parts = [fold(np.ascontiguousarray(part)) for part in (values.real, values.imag)]
            return np.column_stack(parts).view(np.complex128).reshape(-1)
        totals = fold(values)
        if not is_integral(values.dtype):
            return totals
        if op == "sum" and len(values) * (2**32 if values.itemsize < 8 else largest_magnitude(values)) < 2**63:
            return totals
        # The wrapped total is right modulo 2**64, so it is right if it lies near an estimate. That is NaN only where
        # a zero met an overflow, and there the wrapped product is zero too.
        totals, estimates = totals.view(_UINT64 if self.working == _UINT64 else INT64), fold(values.astype(FLOAT64))
        if (wrong := abs(estimates - totals) >= 2.0**62).any():
            raise DoesNotFit(
                f"a {'product' if op == 'prod' else op} of about {estimates[wrong.argmax()]:.4g} overflows "
                f"{self.working.name}; to compute in floating point, give accumulate_dtype=float64"
            )
        return totals

    def _fitted(self, totals: Array) -> Array:
        return self.cast(totals, "a") if self.is_asked else totals.astype(self.working, copy=False)


def _non_zeros(groups: Groups, values: Array, context: Context) -> Array:
    mask = nonzero_mask(values)
    if isinstance(groups, Runs) and np.count_nonzero(mask) == len(mask):
        return groups.lengths
    return groups.fold("sum", mask.view(np.uint8), context)


def _lacking(groups: Groups, stored: int, elements: Array | float, context: Context) -> Array | bool:
    """Which windows have implicit zeros."""
    if isinstance(groups, Blocks):
        return False
    if isinstance(elements, float) and stored < elements:
        return True
    lengths = groups.lengths if isinstance(groups, Runs) else groups.fold("sum", np.ones(stored, np.uint8), context)
    return lengths < elements


def _plain(values: Array) -> Array:
    """In a type that the kernels read."""
    return (
        values.astype(FLOAT32) if is_half(values.dtype) else values.view(np.uint8) if values.dtype == bool else values
    )


def _common_type(dtypes: list[DType]) -> DType:
    if len(set(dtypes)) == 1:
        return dtypes[0]
    common = np.result_type(*(FLOAT32 if is_half(dtype) else dtype for dtype in dtypes))
    return INT64 if all(map(is_integral, dtypes)) and not is_integral(common) else common  # uint64 and a signed type.
