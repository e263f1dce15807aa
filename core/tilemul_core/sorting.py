"""A stable sort by several integer keys, at the speed of NumPy's SIMD sort of one."""

from collections.abc import Iterator, Sequence

import numpy as np

from .dtypes import Array
from .levels import coordinate_type

_FEW = 256  # Below this, lexsort's one call is quicker.

Field = tuple[Array, int, int]
"""Some bits of a key: the key, the lowest of them, and how many they are."""


def stable_order(keys: Sequence[Array], sizes: Sequence[int]) -> Array | None:
    """The order that sorts by these keys, each below its size, the first foremost. None if they are sorted."""
    if is_sorted(keys):
        return None
    count = len(keys[0])
    if count < _FEW:
        return np.lexsort(keys[::-1])
    # A radix sort with very wide digits. Each entry's number, in a word's low bits, keeps equal digits in order.
    bits, order = (count - 1).bit_length(), None
    for digit in _digits(keys, sizes, 64 - bits):
        words = np.zeros(count, np.uint64)
        for key, low, width in digit:
            words <<= width
            np.bitwise_or(words, _bits(key if order is None else key.take(order), low, width), out=words)
        words <<= bits
        words |= _unsigned(np.arange(count, dtype=coordinate_type(count)))
        words.sort()
        words &= (1 << bits) - 1
        order = words.view(np.int64) if order is None else order.take(words.view(np.int64))
    return order


def is_sorted(keys: Sequence[Array]) -> bool:
    tied = None
    for key in keys:
        falls, equal = key[1:] < key[:-1], key[1:] == key[:-1]
        if (falls if tied is None else falls & tied).any():
            return False
        tied = equal if tied is None else equal & tied
    return True


def _digits(keys: Sequence[Array], sizes: Sequence[int], capacity: int) -> Iterator[list[Field]]:
    """The keys' bits in groups of `capacity`, the least significant group first."""
    digit: list[Field] = []
    room = capacity
    for key, size in zip(reversed(keys), reversed(sizes), strict=True):
        low, high = 0, min((size - 1).bit_length(), 8 * key.itemsize)
        while low < high:
            width = min(high - low, room)
            digit.insert(0, (key, low, width))
            low, room = low + width, room - width
            if not room:
                yield digit
                digit, room = [], capacity
    if digit:
        yield digit


def _bits(key: Array, low: int, width: int) -> Array:
    bits: Array = _unsigned(key) >> low
    bits &= (1 << width) - 1
    return bits


def _unsigned(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")
