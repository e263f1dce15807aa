"""Multiply-add on vectors of one element type. A complex vector is a real one of (re, im) pairs."""

import numpy as np

from ..jit.builder import F32, F64, Builder, Type, Value, integer, vector
from ..jit.cpu import Cpu


class Arithmetic:
    def __init__(self, b: Builder, dtype: str, cpu: Cpu, skips_zeros: bool = False) -> None:
        self._b, self._fused, self._skips_zeros = b, cpu.has_fma, skips_zeros
        self.itemsize = np.dtype(dtype).itemsize
        self._kind = np.dtype(dtype).kind
        self.parts = 2 if self._kind == "c" else 1
        part_bytes = self.itemsize // self.parts
        self._part = integer(8 * part_bytes) if self._kind == "i" else {4: F32, 8: F64}[part_bytes]

    def type(self, lanes: int) -> Type:
        return vector(self._part, lanes * self.parts)

    def zero(self, lanes: int) -> Value:
        return self._b.value(0, self.type(lanes))

    def broadcast(self, address: Value, lanes: int) -> Value:
        return self._b.shuffle(self._b.load(address, self.type(1)), list(range(self.parts)) * lanes)

    def multiply_add(self, a: Value, x: Value, total: Value) -> Value:
        """total + a * x, where `a` comes from the sparse operand."""
        b = self._b
        if self._kind != "c":
            result = self._fma(a, x, total)
            return b.select(a.compare("!=", 0), result, total) if self._skips_zeros else result
        lanes = range(a.type.count)
        real, imaginary = b.shuffle(a, [lane & ~1 for lane in lanes]), b.shuffle(a, [lane | 1 for lane in lanes])
        signed = imaginary * b.constants([-1.0, 1.0] * (len(lanes) // 2), a.type)
        result = self._fma(signed, b.shuffle(x, [lane ^ 1 for lane in lanes]), self._fma(real, x, total))
        if self._skips_zeros:
            return b.select(real.compare("!=", 0) | imaginary.compare("!=", 0), result, total)
        return result

    def sum_lanes(self, value: Value) -> Value:
        """The sum of a power of two of elements, by halves."""
        while (half := value.type.count // 2) >= self.parts:
            value = self._b.shuffle(value, range(half)) + self._b.shuffle(value, range(half, 2 * half))
        return value

    def _fma(self, a: Value, x: Value, total: Value) -> Value:
        return self._b.math("fma", a, x, total) if self._fused and self._kind != "i" else total + a * x
