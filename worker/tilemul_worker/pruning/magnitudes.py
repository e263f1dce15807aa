"""How large values are, without overflow in any type. NaN counts as the largest, so that pruning never hides one."""

import math

import numpy as np

from tilemul_core.dtypes import FLOAT64, Array, as_bits

_LARGEST_EXPONENT = 448  # 2**64 squares of this size still sum to a finite float64.


def size_keys(values: Array) -> Array:
    """Unsigned integers in the order of the magnitudes. The bits of a float without its sign are such."""
    if values.dtype.kind in "bu":
        return as_bits(values)
    if values.dtype.kind == "i":
        return as_bits(np.abs(values))  # The most negative integer wraps to itself, and is right as unsigned.
    bits = as_bits(_moduli(values) if values.dtype.kind == "c" else values)
    keys: Array = bits & (np.iinfo(bits.dtype).max >> 1)
    return keys


def energies(values: Array) -> Array:
    """The squared magnitudes as float64, all scaled by one power of two."""
    sizes: Array = _moduli(values) if values.dtype.kind == "c" else values.astype(FLOAT64)
    if values.dtype.kind in "fc" and values.real.itemsize == 8:  # No other type's squares can leave the range.
        largest = np.abs(sizes).max(initial=0, where=np.isfinite(sizes))
        np.ldexp(sizes, _LARGEST_EXPONENT - math.frexp(largest)[1], out=sizes)
    return np.square(sizes, out=sizes)


def share_kept(energy: Array, keep: Array) -> float:
    """1 if nothing is lost, and otherwise NaN if the whole is not finite."""
    kept, lost = float(np.where(keep, energy, 0).sum()), float(np.where(keep, 0, energy).sum())
    return 1 if lost == 0 else kept / (kept + lost)


def _moduli(values: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        moduli: Array = np.abs(values.astype(np.complex128, copy=False))
        return np.abs(values / 2) if np.isinf(moduli).any() and np.isfinite(values).all() else moduli
