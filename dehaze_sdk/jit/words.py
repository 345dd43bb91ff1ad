"""The ways to pack neighbouring channels into a 32-bit word, and to multiply such words."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np
from llvmlite import ir

from dehaze_sdk.jit.vectors import FLOATS, INT, INTS, LANES, Memory, Value

# Adding this to a small float leaves its rounded value, in two's complement, in the low bits.
ROUNDER = 1.5 * 2**23


class Words:
    """One FP32 channel a word."""

    channels = 1
    sums: ir.Type = FLOATS
    dtype: type = np.float32

    def count(self, channels: int) -> int:
        return -(-channels // self.channels)

    def pack(self, values: Sequence[Value]) -> Value:
        """Missing channels are zero."""
        return values[0].bits_as(INTS)

    def unpack(self, word: Value) -> list[Value]:
        return [word.bits_as(FLOATS)]

    def dot(self, total: Value, a: Value, b: Value) -> Value:
        return a.bits_as(FLOATS) * b.bits_as(FLOATS) + total

    def magnitudes(self, word: Value) -> Value:
        """Return integers that are ordered as the channels' magnitudes are."""
        return word & 0x7FFFFFFF

    def pack_array(self, array: np.ndarray) -> np.ndarray:
        """Pack along the last axis."""
        spare = [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % self.channels)]
        return np.ascontiguousarray(self._convert(np.pad(array, spare))).view(np.uint32)

    def _convert(self, array: np.ndarray) -> np.ndarray:
        return array.astype(self.dtype)


class _Bf16(Words):
    channels = 2

    def pack(self, values: Sequence[Value]) -> Value:
        low, *high = (value.bits_as(INTS) + 0x8000 for value in values)
        return reduce(or_, [low >> 16, *(value & -0x10000 for value in high)])

    def unpack(self, word: Value) -> list[Value]:
        return [(word << 16).bits_as(FLOATS), (word & -0x10000).bits_as(FLOATS)]

    def dot(self, total: Value, a: Value, b: Value) -> Value:
        return a.code.call("llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, a, b)

    def magnitudes(self, word: Value) -> Value:
        return (word & 0x7FFF7FFF).bits_as(ir.VectorType(ir.IntType(16), 2 * LANES))

    def _convert(self, array: np.ndarray) -> np.ndarray:
        return ((array.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


class _Shorts(Words):
    channels, sums, dtype = 2, INTS, np.int16

    def pack(self, values: Sequence[Value]) -> Value:
        low, high = ((value + ROUNDER).bits_as(INTS) for value in values)
        return (low & 0xFFFF) | (high << 16)

    def dot(self, total: Value, a: Value, b: Value) -> Value:
        return a.code.call("llvm.x86.avx512.vpdpwssd.512", INTS, total, a, b)


class _Bytes(Words):
    """Fields are unsigned, and weights are signed."""

    channels, sums, dtype = 4, INTS, np.int8

    def pack(self, values: Sequence[Value]) -> Value:
        # With no sign to allow for, 2^23 rounds too, and its own bits all shift out.
        low, *rest = ((value + 2**23).bits_as(INTS) for value in values)
        return reduce(or_, [low & 0xFF, *(value << 8 * n for n, value in enumerate(rest, 1))])

    def unpack(self, word: Value) -> list[Value]:
        return [((word >> 8 * n) & 0xFF).to_floats() for n in range(4)]

    def dot(self, total: Value, a: Value, b: Value) -> Value:
        return a.code.call("llvm.x86.avx512.vpdpbusd.512", INTS, total, a, b)


FP32, BF16, SHORTS, BYTES = Words(), _Bf16(), _Shorts(), _Bytes()


def multiply(words: Words, sums: list[Value], operands: Sequence[Memory], weights: Memory) -> None:
    """Add each operand times each of the next few weights to `sums`, which go weight by weight."""
    loaded = [operand.load(INTS) for operand in operands]
    for index in range(len(sums)):
        number, position = divmod(index, len(loaded))
        if position == 0:
            weight = (weights + number).spread(INT)
        sums[index] = words.dot(sums[index], loaded[position], weight)
