"""The ways to pack neighbouring channels into a 32-bit word, and to multiply such words."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np
from llvmlite import ir

from dehaze_sdk.jit.vectors import FLOATS, INT, INTS, LANES, Index, Memory, Value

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

    def pack_block(
        self, channel: Index, block: Sequence[Sequence[Value]]
    ) -> Iterator[tuple[Index, list[Value]]]:
        """Yield the number of each word, and its value at each spot."""
        for n in range(0, len(block), self.channels):
            spots = zip(*block[n : n + self.channels], strict=True)
            yield (channel + n) // self.channels, [self.pack(values) for values in spots]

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


class _Avx2Shorts(_Shorts):
    def dot(self, total: Value, a: Value, b: Value) -> Value:
        code, half = a.code, LANES // 2
        shorts, ints = ir.VectorType(ir.IntType(16), LANES), ir.VectorType(INT, half)
        low, high = (
            code.call(
                "llvm.x86.avx2.pmadd.wd",
                ints,
                *(_lanes(v, v, side).bits_as(shorts) for v in (a, b)),
            )
            for side in (range(half), range(half, LANES))
        )
        return total + _lanes(low, high, range(LANES))


def _lanes(a: Value, b: Value, chosen: range) -> Value:
    mask = ir.VectorType(INT, len(chosen))(list(chosen))
    return Value(a.code, a.code.builder.shuffle_vector(a.raw, b.raw, mask))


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


FP32, BF16, BYTES = Words(), _Bf16(), _Bytes()
SHORTS, AVX2_SHORTS = _Shorts(), _Avx2Shorts()


def multiply(words: Words, sums: list[Value], operands: Sequence[Memory], weights: Memory) -> None:
    """Add each operand times each of the next few weights to `sums`, which go weight by weight."""
    loaded = [operand.load(INTS) for operand in operands]
    for index in range(len(sums)):
        number, position = divmod(index, len(loaded))
        if position == 0:
            weight = (weights + number).spread(INT)
        sums[index] = words.dot(sums[index], loaded[position], weight)


def balance(weight: np.ndarray) -> np.ndarray:
    """A scale for each input, by its weights' size, so that in INT16 each errs as it matters."""
    return _size(weight / _size(weight, 0), 1).ravel()


def to_shorts(weight: np.ndarray, least: np.ndarray, peak: int) -> tuple[np.ndarray, np.ndarray]:
    """Round each row to levels within `peak`, in steps of `least` or more. Return both."""
    steps = np.maximum(np.maximum(least, np.abs(weight).max(-1) / peak), 1e-30)
    return np.round(weight / steps[..., None]), steps


def _size(weight: np.ndarray, axis: int) -> np.ndarray:
    """The norm of each output's weights, or each input's."""
    others = tuple(other for other in range(4) if other != axis)
    return np.maximum(np.sqrt(np.square(weight, dtype=float).sum(others, keepdims=True)), 1e-20)
