"""The 1x1 convolutions. Their inputs are gathered in scratch, a few channels at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from dehaze_sdk.jit.convolutions import Direct
from dehaze_sdk.jit.fields import Field, Kernel
from dehaze_sdk.jit.layout import Block, Layout, Scope, Spot
from dehaze_sdk.jit.vectors import FLOATS, LANES, Index, Memory, Value
from dehaze_sdk.jit.words import AVX2_SHORTS, Words, balance, multiply, to_shorts

_WORTH_ROUNDING = 16  # inputs and outputs; with fewer, INT16 costs more than it saves
# Their product is far enough under 2^31 to leave room for what rounding adds to each.
_INPUT_LENGTH, _WEIGHT_LENGTH = 32_700, 64_000


class Projection(Direct):
    def __init__(
        self, layout: Layout, kernel: Kernel, words: Words, packed: np.ndarray, planes: int
    ) -> None:
        super().__init__(layout, kernel, words, packed)
        self._plane, self._operands = layout.plane, layout.scratch(planes * layout.plane)

    def begin(self, scope: Scope) -> None:
        """Before any input."""

    @abstractmethod
    def take(self, scope: Scope, number: int, channel: Index, block: Block) -> None:
        """Keep some channels of one input."""

    def end(self, scope: Scope) -> None:
        """After the last input."""

    def _at(self, scope: Scope, plane: Index) -> Memory:
        return scope.scratch + (plane * self._plane + self._operands)

    def _sum(
        self,
        scope: Scope,
        sums: list[Value],
        spots: Sequence[Spot],
        weights: Memory,
        channel: Index,
    ) -> None:
        for word in scope.code.range(0, self._each, carry=sums):
            plane = self._at(scope, word)
            operands = [plane + spot * LANES for spot in range(len(spots))]
            multiply(self.words, sums, operands, weights + word * self._group)


def plan(layout: Layout, field: Field, words: Words) -> Projection:
    wide = min(field.detail.weight.shape[:2]) >= _WORTH_ROUNDING
    if layout.target.precision == "int16" and wide:
        return _Scaled(layout, field)
    return _Plain(layout, field, words)


class _Plain(Projection):
    """Each input starts a new word."""

    def __init__(self, layout: Layout, field: Field, words: Words) -> None:
        ends = list(accumulate(source.channels for source in field.inputs))
        parts = np.split(field.detail.weight[:, :, 0, 0], ends[:-1], 1)
        packed = [words.pack_array(part) for part in parts]
        self._firsts = [0, *accumulate(part.shape[1] for part in packed)]
        super().__init__(layout, field.detail, words, np.hstack(packed), self._firsts[-1])

    def take(self, scope: Scope, number: int, channel: Index, block: Block) -> None:
        start = self._operands + self._firsts[number] * self._plane
        for word, packed in self.words.pack_block(channel, block):
            plane = scope.scratch + (word * self._plane + start)
            for spot, value in enumerate(packed):
                (plane + spot * LANES).store(value)


class _Scaled(Projection):
    """INT16 products for AVX2, which has one spot.

    Each pixel's inputs are scaled to one length, and each output's weights to another. No sum can
    exceed the product of the two, so nothing overflows and nothing needs calibration. Inputs wait
    as FP32 until the last has come, and are then packed where they lie.
    """

    def __init__(self, layout: Layout, field: Field) -> None:
        sizes = balance(field.detail.weight)
        weight = field.detail.weight[:, :, 0, 0] / sizes
        least = np.linalg.norm(weight, axis=1) / _WEIGHT_LENGTH
        levels, steps = to_shorts(weight, least, _INPUT_LENGTH)
        packed = AVX2_SHORTS.pack_array(levels)
        kernel = replace(field.detail, steps=steps / _INPUT_LENGTH)
        super().__init__(layout, kernel, AVX2_SHORTS, packed, 2 * packed.shape[1])
        self._firsts = [0, *accumulate(source.channels for source in field.inputs)]
        self._balance = layout.constant(sizes)
        self._length = layout.scratch(layout.plane)  # squared, until the inputs are packed

    def begin(self, scope: Scope) -> None:
        (scope.scratch + self._length).store(scope.code.constant(1e-30))
        self._at(scope, 2 * self._each - 1).store(scope.code.constant(0))  # pads an odd count

    def take(self, scope: Scope, number: int, channel: Index, block: Block) -> None:
        slot, first = scope.scratch + self._length, channel + self._firsts[number]
        squares = slot.load()
        for n, (value,) in enumerate(block):
            balanced = value * (scope.constants + (first + (self._balance + n))).spread()
            self._at(scope, first + n).store(balanced)
            squares = balanced * balanced + squares
        slot.store(squares)

    def end(self, scope: Scope) -> None:
        code, slot = scope.code, scope.scratch + self._length
        length = code.call("llvm.sqrt.v16f32", FLOATS, slot.load())
        slot.store(length)
        scale = _INPUT_LENGTH / length
        for word in code.range(0, self._each):
            pair = [self._at(scope, word * 2 + n).load() * scale for n in (0, 1)]
            self._at(scope, word).store(self.words.pack(pair))

    def _to_floats(self, scope: Scope, total: Value) -> Value:
        return total.to_floats() * (scope.scratch + self._length).load()
