"""Conversion between any two encodings and element types."""

from dataclasses import replace

import numpy as np

from . import direct
from .budget import Budget
from .dtypes import Array, DType, cast, nonzero_mask
from .encoding import Encoding
from .entries import pack, unpack
from .formats import encoding_for
from .tensor import Tensor


def convert(tensor: Tensor, encoding: Encoding, budget: Budget, keep_zeros: bool = False) -> Tensor:
    """`tensor` in this encoding, with only the stored zeros that it needs unless `keep_zeros`."""
    if tensor.encoding.is_row_major and encoding.is_row_major:
        return Tensor.of(tensor.shape, encoding, tensor.levels, tensor.values)
    if encoding.is_row_major:
        return replace(Tensor.dense(to_array(tensor, budget)), encoding=encoding)
    if keep_zeros or is_tidy(tensor):
        if tensor.encoding == encoding:
            return replace(tensor, encoding=encoding)
        if converted := direct.convert(tensor, encoding, budget):
            return converted
    # Between two dense layouts even the sign of a zero survives.
    all_dense = not (tensor.encoding.is_sparse or encoding.is_sparse)
    return pack(unpack(tensor, keep_zeros or all_dense), encoding, budget)


def to_format(tensor: Tensor, format: str, budget: Budget, keep_zeros: bool = False) -> Tensor:
    return convert(tensor, encoding_for(format, tensor.rank), budget, keep_zeros)


def to_dtype(tensor: Tensor, dtype: DType, budget: Budget) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    budget.check_array(tensor.values.shape, dtype, f"the values as {dtype.name}")
    return tensor.with_values(cast(tensor.values, dtype))


def to_array(tensor: Tensor, budget: Budget) -> Array:
    if tensor.encoding.is_row_major:
        return tensor.array
    array = budget.zeros(tensor.shape, tensor.dtype, "the dense tensor")
    entries = unpack(tensor, keep_zeros=not tensor.encoding.is_sparse)
    array[entries.indices] = entries.values
    return array


def is_tidy(tensor: Tensor) -> bool:
    """Whether every position of every sparse level has a non-zero below it."""
    if not tensor.encoding.is_sparse:
        return True
    occupied = nonzero_mask(tensor.values)
    levels = list(tensor.walk())
    while any(not level.type.is_full for level, _, _ in levels):
        level, arrays, extent = levels.pop()
        if level.type.is_full:
            occupied = np.asarray(occupied.reshape(extent.parents, extent.size).any(axis=1))
        elif occupied.all():
            occupied = np.diff(level.type.first_children(arrays, extent, np.arange(extent.parents + 1))) > 0
        else:
            return False
    return True
