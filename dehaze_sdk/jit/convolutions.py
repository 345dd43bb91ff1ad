"""Convolutions. Each gives a few channels at a time, and leaves them in registers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from dehaze_sdk.jit.fields import Kernel
from dehaze_sdk.jit.layout import Block, Layout, Scope, Spot
from dehaze_sdk.jit.vectors import INTS, LANES, Index, Memory, Value
from dehaze_sdk.jit.windows import Window
from dehaze_sdk.jit.words import Words, multiply


def in_groups(array: np.ndarray, size: int) -> np.ndarray:
    """Split the outputs, on the first axis, into groups, and put each group's on the last axis."""
    padded = np.pad(array, [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1))
    return np.moveaxis(padded.reshape(-1, size, *array.shape[1:]), 1, -1)


class Stepwise(ABC):
    """Works out a whole step of a kernel into scratch, before any other field."""

    def __init__(
        self, layout: Layout, kernel: Kernel, window: Window, step: tuple[int, int]
    ) -> None:
        self.kernel, self.window, self._outputs = kernel, window, len(kernel.weight)
        self._rows, self._line = step[0], step[1] * LANES
        self._biases = layout.constant(kernel.bias)
        self._results = layout.scratch(self._rows * self._outputs * self._line)

    @abstractmethod
    def run(self, scope: Scope, top: Value, column: Value) -> None: ...

    def block(self, scope: Scope, spots: Sequence[Spot], channel: Index, count: int) -> Block:
        starts = [
            self._result(scope, s.row % self._rows, channel) + s.across * LANES for s in spots
        ]
        return [[(start + n * self._line).load() for start in starts] for n in range(count)]

    def _bias(self, scope: Scope, channel: Value) -> Value:
        return (scope.constants + (channel + self._biases)).spread()

    def _result(self, scope: Scope, row: Index, channel: Index) -> Memory:
        return scope.scratch + ((row * self._outputs + channel) * self._line + self._results)


class Direct(ABC):
    """Works out the channels when they are asked for."""

    def __init__(self, layout: Layout, kernel: Kernel, words: Words, packed: np.ndarray) -> None:
        """`packed` has a row of words for each output, in the order that `_sum` reads them."""
        self.kernel, self.words, self._each = kernel, words, packed[0].size
        self._group = layout.target.group
        self._weights = layout.constant(in_groups(packed, self._group))
        self._bias = layout.constant(kernel.bias)
        self._steps = None if kernel.steps is None else layout.constant(kernel.steps)

    def block(self, scope: Scope, spots: Sequence[Spot], channel: Index, count: int) -> Block:
        biases = [(scope.constants + channel + (self._bias + n)).spread() for n in range(count)]
        starts = biases if self._steps is None else [scope.code.constant(0, INTS)] * count
        weights = scope.constants + (channel * self._each + self._weights)
        sums = [start for start in starts for _ in spots]
        self._sum(scope, sums, spots, weights, channel)
        block = [sums[at : at + len(spots)] for at in range(0, len(sums), len(spots))]
        if self._steps is not None:
            for n, bias in enumerate(biases):
                step = (scope.constants + channel + (self._steps + n)).spread()
                block[n] = [self._to_floats(scope, total) * step + bias for total in block[n]]
        return block

    def _to_floats(self, scope: Scope, total: Value) -> Value:
        return total.to_floats()

    @abstractmethod
    def _sum(
        self,
        scope: Scope,
        sums: list[Value],
        spots: Sequence[Spot],
        weights: Memory,
        channel: Index,
    ) -> None: ...


class Spatial(Direct):
    def __init__(self, layout: Layout, kernel: Kernel, window: Window) -> None:
        super().__init__(layout, kernel, window.words, self._pack(kernel, window.words))
        self.window = window

    def _pack(self, kernel: Kernel, words: Words) -> np.ndarray:
        return words.pack_array(kernel.weight.transpose(0, 2, 3, 1)).transpose(0, 1, 3, 2)

    def _taps(self, scope: Scope, spots: Sequence[Spot], y: Value) -> list[list[Memory]]:
        """For each tap of the kernel's row `y`, where each spot's first word lies."""
        kernel, window = self.kernel, self.window
        inset = window.margin - kernel.margin
        down = y * kernel.dilation + inset
        rows = {spot.row: window.row(scope, spot.row * kernel.stride + down) for spot in spots}
        return [
            [
                rows[spot.row] + (window.offset(inset + x * kernel.dilation) + spot.across * LANES)
                for spot in spots
            ]
            for x in range(kernel.side)
        ]

    def _sum(
        self,
        scope: Scope,
        sums: list[Value],
        spots: Sequence[Spot],
        weights: Memory,
        channel: Index,
    ) -> None:
        side, window = self.kernel.side, self.window
        for y in scope.code.range(0, side, carry=sums):
            taps = self._taps(scope, spots, y)
            for word in scope.code.range(0, window.count, carry=sums):
                line = weights + (y * window.count + word) * (side * self._group)
                along = word * window.word_words
                for x, tap in enumerate(taps):
                    multiply(
                        self.words, sums, [spot + along for spot in tap], line + x * self._group
                    )


class Depthwise(Spatial):
    """A channel's weight is a word that is zero for the others, so nothing is unpacked."""

    def _pack(self, kernel: Kernel, words: Words) -> np.ndarray:
        own = np.eye(words.channels)[np.arange(len(kernel.weight)) % words.channels]
        return words.pack_array(kernel.weight[:, 0, :, :, None] * own[:, None, None])

    def _sum(
        self,
        scope: Scope,
        sums: list[Value],
        spots: Sequence[Spot],
        weights: Memory,
        channel: Index,
    ) -> None:
        side, window, per_word = self.kernel.side, self.window, self.words.channels
        share = per_word * len(spots)  # the sums that read one word
        for y in scope.code.range(0, side, carry=sums):
            line = weights + y * (side * self._group)
            for x, tap in enumerate(self._taps(scope, spots, y)):
                for word, start in enumerate(range(0, len(sums), share)):
                    along = (channel // per_word + word) * window.word_words
                    part = sums[start : start + share]
                    own = line + (x * self._group + word * per_word)
                    multiply(self.words, part, [spot + along for spot in tap], own)
                    sums[start : start + share] = part
