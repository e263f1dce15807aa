"""The fast way through rows of numbers. It stops at any row that is unusual or wrong, and leaves that to `rows`."""

from functools import cache
from typing import Any

import numpy as np

from ..dtypes import Array
from ..passes import compiled
from .instructions import byte_at, high_product, leading_zeros

INDEX, VALUE, SKIPPED = b"iv-"
_TAB, _LF, _CR, _SPACE, _QUOTE, _PERCENT, _PLUS, _MINUS, _ZERO, _D, _E = b'\t\n\r "%+-0de'
_LOWER_CASE = 0x20
_LOWEST, _HIGHEST = -326, 308  # Beyond these powers of ten, 19 digits make no normal float64.
_U = np.uint64
_FULL = _U(10**18)  # From here on, one more digit might not fit.
_UNSURE = _U(2**64 - 1)


@cache
def powers_of_ten() -> Array:
    """For each, its leading 128 bits in two halves, and the biased exponent of the first bit."""
    table = []
    for power in range(_LOWEST, _HIGHEST + 1):
        scaled = (10 ** max(power, 0) << 1280) // 10 ** max(-power, 0)
        length = scaled.bit_length()
        table.append([*divmod(scaled >> (length - 128), 2**64), (length - 1281 + 1023) % 2**64])
    return np.array(table, _U)


@compiled
def _float_bits(digits: Any, is_cut: bool, power_high: Any, power_low: Any, power_exponent: Any) -> Any:
    """The float64 nearest to digits · power, after Eisel and Lemire, or _UNSURE near a tie or outside the normal range.

    The product's leading 128 bits fall short by less than 2, or by less than 17 · 2**64 if digits were cut off.
    """
    shift = leading_zeros(digits)
    digits <<= shift
    high, low = high_product(digits, power_high), digits * power_high
    carried = low + high_product(digits, power_low)
    high += _U(carried < low)
    spare = _U(10) + (high >> _U(63))
    half = _U(1) << (spare - _U(1))
    rest = high & (half + half - _U(1))
    if half - rest <= _U(20) and (is_cut or carried + _U(2) <= _U(2)):
        return _UNSURE
    exponent = power_exponent + spare + _U(53) - shift
    # The mantissa's first bit adds 1 to the exponent, and so does rounding up to a power of two.
    bits = ((exponent - _U(1)) << _U(52)) + (high >> spare) + _U(rest >= half)
    return bits if exponent - _U(1) < _U(2045) else _UNSURE


@compiled
def _integer_bits(digits: Any, power: int) -> Any:
    while power < 0 and digits % _U(10) == _U(0):
        digits //= _U(10)
        power += 1
    while power > 0 and digits < _FULL:
        digits *= _U(10)
        power -= 1
    return digits if power == 0 and digits < _U(2**63 - 1) else _UNSURE


@compiled
def _is_either(char: int, one: int, other: int) -> bool:
    return (char == one) | (char == other)


@compiled
def _is_digit(char: int) -> bool:
    return bool(_U(char - _ZERO) <= _U(9))


@compiled
def scan(
    text: Array, at: int, row: int, roles: Array, separator: int, point: int, whole: bool, flows: bool,
    powers: Array, indices: Array, values: Array,
) -> tuple[int, int]:  # fmt: skip
    """Fill in the bits of `indices[:, row:]` and `values[row:]`. Gives the end of the last row read, and the count.

    It is one function because passing an array to another costs two atomic operations.
    """
    blank = _SPACE if separator == _TAB else _TAB
    last = len(roles) - 1
    while row < len(values):
        start = at
        while _is_either(byte_at(text, at), _LF, _CR) | _is_either(byte_at(text, at), _SPACE, blank):
            if at >= len(text):
                return start, row
            at += 1
        index = value = 0
        for column in range(len(roles)):
            role = roles[_U(column)]
            is_quoted = (byte_at(text, at) == _QUOTE) & (not flows)
            if is_quoted:
                at += 1
            if role == SKIPPED:
                # The bytes up to % include the blanks, the quote and the comment marks.
                while (byte_at(text, at) > _PERCENT) & (byte_at(text, at) != separator):
                    at += 1
            else:
                is_negative = byte_at(text, at) == _MINUS
                at += _is_either(byte_at(text, at), _MINUS, _PLUS)
                first, digits, power, is_cut = at, _U(0), 0, False
                while _is_digit(byte_at(text, at)):
                    digits = digits * _U(10) + _U(byte_at(text, at) - _ZERO)
                    at += 1
                if at - first > 19:
                    return start, row
                if byte_at(text, at) == point:
                    at += 1
                    first += 1
                    while _is_digit(byte_at(text, at)) and digits < _FULL:
                        digits = digits * _U(10) + _U(byte_at(text, at) - _ZERO)
                        power -= 1
                        at += 1
                    while _is_digit(byte_at(text, at)):
                        is_cut |= byte_at(text, at) != _ZERO
                        at += 1
                if at == first:
                    return start, row
                if _is_either(byte_at(text, at) | _LOWER_CASE, _E, _D):
                    sign = byte_at(text, at + 1)
                    at += 1 + _is_either(sign, _MINUS, _PLUS)
                    first, exponent = at, 0
                    while _is_digit(byte_at(text, at)):
                        exponent = exponent * 10 + byte_at(text, at) - _ZERO
                        at += 1
                    if not 0 < at - first <= 4:
                        return start, row
                    power += -exponent if sign == _MINUS else exponent
                is_integer = (role == INDEX) | whole
                bits = _UNSURE
                if digits == _U(0):
                    bits = digits
                elif is_integer:
                    if not is_cut:
                        bits = _integer_bits(digits, power)
                elif _LOWEST <= power <= _HIGHEST:
                    entry = _U(power - _LOWEST)
                    bits = _float_bits(digits, is_cut, powers[entry, 0], powers[entry, 1], powers[entry, 2])
                if bits == _UNSURE:
                    return start, row
                if not is_integer:
                    bits |= _U(is_negative) << _U(63)
                elif is_negative:
                    bits = _U(0) - bits
                if role == INDEX:
                    indices[_U(index), _U(row)] = bits
                    index += 1
                else:
                    values[_U(row), _U(value)] = bits
                    value += 1
            if is_quoted:
                if byte_at(text, at) != _QUOTE:
                    return start, row
                at += 1
            end = at
            while _is_either(byte_at(text, at), _SPACE, blank):
                at += 1
            if column == last:
                while _is_either(byte_at(text, at), separator, _SPACE):
                    at += 1
                if not (_is_either(byte_at(text, at), _LF, _CR) or (flows and at > end)):
                    return start, row
            elif separator == _SPACE:
                if at == end:
                    return start, row
            else:
                if byte_at(text, at) != separator:
                    return start, row
                at += 1
                while _is_either(byte_at(text, at), _SPACE, blank):
                    at += 1
        row += 1
    return at, row
