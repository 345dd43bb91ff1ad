"""Winograd's convolution: 4 times fewer products for a 3x3, and up to 6.25 for a 5x5.

Its transforms magnify rounding too much for BF16, so 16-bit products are INT16, on a scale that
each step takes from the largest value in its own window. They need no calibration and cannot
overflow.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from dehaze_sdk.jit import tiles
from dehaze_sdk.jit.convolutions import Stepwise, in_groups
from dehaze_sdk.jit.fields import Field, Kernel
from dehaze_sdk.jit.layout import Layout, Scope
from dehaze_sdk.jit.target import Target
from dehaze_sdk.jit.vectors import FLOAT, INTS, LANES, Index, Memory, Value
from dehaze_sdk.jit.windows import Window
from dehaze_sdk.jit.words import (
    AVX2_SHORTS,
    BYTES,
    FP32,
    SHORTS,
    Words,
    balance,
    multiply,
    to_shorts,
)

_TOGETHER = 8  # outputs that are multiplied, and then interpolated, at a time
_WORTH_ROUNDING = 32  # inputs of a large tile; with fewer, FP32 is as fast as INT16
_INPUT_PEAK = 2**15 - 2
_WEIGHT_SUM = 2**16 - 2  # of one output's magnitudes, so that 31 bits hold any sum


def suits(field: Field, words: Words) -> bool:
    kernel: Kernel = field.detail
    plain = (kernel.stride, kernel.dilation, kernel.depthwise) == (1, 1, False)
    wide = all(n >= 16 and n % _TOGETHER == 0 for n in kernel.weight.shape[:2])
    return plain and wide and kernel.side in (3, 5) and words is not BYTES


def _tile(kernel: Kernel, target: Target) -> tiles.Tile:
    """The large tile rounds more coarsely, gains nothing for a 3x3 and is timed on AVX2 only."""
    return tiles.LARGE if kernel.side == 5 and not target.wide else tiles.SMALL


def step(kernel: Kernel, target: Target) -> tuple[int, int]:
    """In rows and vectors: one row of 16 tiles, or two where the registers hold their sums."""
    across = _tile(kernel, target).side + 1 - kernel.side
    return across * (2 if target.wide else 1), across


class Winograd(Stepwise):
    def __init__(self, layout: Layout, kernel: Kernel, window: Window) -> None:
        rows, self._across = step(kernel, layout.target)
        super().__init__(layout, kernel, window, (rows, self._across))
        tile = self._tile = _tile(kernel, layout.target)
        self._levels = rows // self._across
        self._words = {"fp32": FP32, "bf16": SHORTS, "int16": AVX2_SHORTS}[layout.target.precision]
        if tile is tiles.LARGE and window.source.channels < _WORTH_ROUNDING:
            self._words = FP32
        self._span = self._words.channels // window.words.channels
        self._count = self._words.count(window.source.channels)
        cells = tile.kernel_at_points(kernel.weight)
        if self._words is not FP32:
            sizes = balance(kernel.weight)
            cells = cells / sizes
            least = np.abs(cells).sum(2) / (_WEIGHT_SUM - cells.shape[2])
            cells, steps = to_shorts(cells, least, _INPUT_PEAK)
            self._balance = layout.constant(sizes)
            self._steps = layout.constant(steps * tile.growth / _INPUT_PEAK)
            self._rooms = layout.constant(_INPUT_PEAK / tile.growth)
        self._weights = layout.constant(in_groups(self._words.pack_array(cells), _TOGETHER))
        # Again one vector more for each cell, to spread them over the cache.
        self._cell_words = (self._count * self._levels + 1) * LANES
        self._inputs = layout.scratch(tile.cells * self._cell_words)
        self._halfway = layout.scratch(window.rows * tile.side * self._words.channels * LANES)
        self._sums = layout.scratch(_TOGETHER * self._levels * tile.cells * LANES)

    def run(self, scope: Scope, top: Value, column: Value) -> None:
        peak = self._peak(scope, top) if self._words is not FP32 else None
        self._transform_inputs(scope, top, peak)
        for first in scope.code.range(0, self._outputs, _TOGETHER):
            self._multiply(scope, first, top, column)
            self._transform_sums(scope, first, peak)

    def _balances(self, scope: Scope, word: Value) -> list[Value]:
        return [(scope.constants + (word * 2 + (self._balance + n))).spread() for n in (0, 1)]

    def _lines(self, scope: Scope, row: Value, word: Value) -> list[Memory]:
        """The lines of a window's row that hold the channels of one word of products."""
        start = self.window.row(scope, row) + word * (self._span * self.window.word_words)
        return [start + n * self.window.word_words for n in range(self._span)]

    def _peak(self, scope: Scope, top: Value) -> Value:
        """The largest balanced magnitude in the window, in every lane."""
        code, window = scope.code, self.window
        peak = [code.constant(1e-20)]
        for word in code.range(0, self._count, carry=peak):
            largest = [window.words.magnitudes(code.constant(0, INTS))] * self._span
            for row in code.range(0, window.rows, carry=largest):
                for n, line in enumerate(self._lines(scope, row, word)):
                    loaded = [(line + at).load(INTS) for at in range(0, window.word_words, LANES)]
                    most = reduce(Value.at_least, map(window.words.magnitudes, loaded))
                    largest[n] = largest[n].at_least(most)
            pair = [value for most in largest for value in window.words.unpack(most.bits_as(INTS))]
            for value, size in zip(pair, self._balances(scope, word), strict=True):
                peak[0] = peak[0].at_least(value * size)
        for distance in (8, 4, 2, 1):
            peak[0] = peak[0].at_least(code.shuffle(peak, [n ^ distance for n in range(LANES)]))
        return peak[0]

    def _half_done(self, scope: Scope, row: Index, x: Index, channel: int = 0) -> Memory:
        """Where a transform along one axis waits for the one along the other."""
        place = (row * self._tile.side + x) * self._words.channels + channel
        return scope.scratch + (place * LANES + self._halfway)

    def _transform_inputs(self, scope: Scope, top: Value, peak: Value | None) -> None:
        """Along each row once, since stacked tiles share some, and then down each column."""
        code = scope.code
        for word in code.range(0, self._count):
            scales = [] if peak is None else [b / peak for b in self._balances(scope, word)]
            for row in code.range(0, self.window.rows):
                for n, pixels in enumerate(self._by_channel(scope, top + row, word)):
                    for x, value in enumerate(self._tile.evaluate(pixels)):
                        scaled = value * scales[n] if scales else value
                        self._half_done(scope, row, x, n).store(scaled)
            for level in code.range(0, self._levels):
                for column in code.range(0, self._tile.side):
                    self._evaluate_column(scope, word, level, column)

    def _by_channel(self, scope: Scope, row: Value, word: Value) -> Iterator[Sequence[Value]]:
        for line in self._lines(scope, row, word):
            loaded = [(line + self.window.offset(x)).load(INTS) for x in range(self._tile.side)]
            yield from zip(*map(self.window.words.unpack, loaded), strict=True)

    def _evaluate_column(self, scope: Scope, word: Value, level: Value, x: Value) -> None:
        tile, start = self._tile, (word * self._levels + level) * LANES + self._inputs
        rows = [level * self._across + y for y in range(tile.side)]
        columns = [
            tile.evaluate([self._half_done(scope, row, x, n).load() for row in rows])
            for n in range(self._words.channels)
        ]
        for y, values in enumerate(zip(*columns, strict=True)):
            cell = x * tile.side + y
            if self._words is not FP32:
                room = (scope.constants + (cell + self._rooms)).spread()
                values = tuple(value * room for value in values)
            (scope.scratch + start + cell * self._cell_words).store(self._words.pack(values))

    def _sum_at(self, scope: Scope, output: Index, level: Index, cell: Index) -> Memory:
        place = (output * self._levels + level) * self._tile.cells + cell
        return scope.scratch + (place * LANES + self._sums)

    def _multiply(self, scope: Scope, first: Value, top: Value, column: Value) -> None:
        code, count, cells, levels = scope.code, self._count, self._tile.cells, self._levels
        block = _TOGETHER if scope.target.wide else _TOGETHER // 2  # whose sums fit in registers
        for cell in code.range(0, cells):
            turn, turns = first // _TOGETHER * cells + cell, self._outputs // _TOGETHER * cells
            self.window.prefetch(scope, top, column, turn, turns)
            weights = scope.constants + ((first * cells + cell * _TOGETHER) * count + self._weights)
            inputs = scope.scratch + (cell * self._cell_words + self._inputs)
            for start in range(0, _TOGETHER, block):
                places = list(product(range(start, start + block), range(levels)))
                sums = [code.constant(0, self._words.sums)] * len(places)
                for word in code.range(0, count, carry=sums):
                    operands = [inputs + (word * levels + level) * LANES for level in range(levels)]
                    multiply(self._words, sums, operands, weights + (word * _TOGETHER + start))
                for place, total in zip(places, sums, strict=True):
                    self._sum_at(scope, *place, cell).store(total)

    def _transform_sums(self, scope: Scope, first: Value, peak: Value | None) -> None:
        """Down each column, and then along each row."""
        code, across, tile = scope.code, self._across, self._tile
        for number in code.range(0, _TOGETHER):
            output = first + number
            for level in code.range(0, self._levels):
                for column in code.range(0, tile.side):
                    self._interpolate_column(scope, first, number, level, column)
                for y in code.range(0, across):
                    halfway = [self._half_done(scope, y, x).load() for x in range(tile.side)]
                    row, bias = tile.interpolate(halfway, across), self._bias(scope, output)
                    row = [(value if peak is None else value * peak) + bias for value in row]
                    line = self._result(scope, level * across + y, output)
                    for at in range(0, self._line, LANES):
                        lanes = [x % across * LANES + x // across for x in range(at, at + LANES)]
                        (line + at).store(code.shuffle(row, lanes))

    def _interpolate_column(
        self, scope: Scope, first: Value, number: Value, level: Value, x: Value
    ) -> None:
        tile, cell = self._tile, x * self._tile.side
        start = self._sum_at(scope, number, level, cell)
        sums = [(start + y * LANES).load(self._words.sums) for y in range(tile.side)]
        if self._words is not FP32:
            steps = scope.constants + ((first + number) * tile.cells + cell + self._steps)
            sums = [v.to_floats() * (steps + y).spread(FLOAT) for y, v in enumerate(sums)]
        for y, value in enumerate(tile.interpolate(sums, self._across)):
            self._half_done(scope, y, x).store(value)
