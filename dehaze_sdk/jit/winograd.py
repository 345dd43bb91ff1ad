"""Winograd's convolution on 6x6 tiles: 4 times fewer products for a 3x3, and 2.8 for a 5x5.

A tile and the kernel are each evaluated at six points along both axes, multiplied there, and
interpolated back (Lavin and Gray, 2016). That magnifies rounding too much for BF16, so 16-bit
products are INT16, on a scale that each step takes from the largest value in its own window. They
need no calibration and cannot overflow.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from dehaze_sdk.jit.convolutions import in_groups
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

TILE = 6
STACK = 2  # a step is this many rows of 16 tiles
_CELLS = TILE * TILE
_TOGETHER = 8  # outputs that are multiplied, and then interpolated, at a time
_NEAR, _FAR = 0.625, 1.5  # the points are 0, these on either side, and infinity
_INPUT_PEAK = 2**15 - 2
_WEIGHT_SUM = 2**16 - 2  # of one output's magnitudes, so that 31 bits hold any sum


def suits(field: Field, words: Words) -> bool:
    kernel: Kernel = field.detail
    plain = (kernel.stride, kernel.dilation, kernel.depthwise) == (1, 1, False)
    wide = all(n >= 16 and n % _TOGETHER == 0 for n in kernel.weight.shape[:2])
    return plain and wide and kernel.side in (3, 5) and words is not BYTES


def outputs_across(kernel: Kernel) -> int:
    return TILE + 1 - kernel.side


def evaluate(d: Sequence[Any]) -> list[Any]:
    """Six inputs to six points. Each pair of opposite points shares its even and odd halves."""
    near, far = _NEAR**2, _FAR**2
    points = [d[0] * (near * far) + (d[2] * -(near + far) + d[4])]
    for point, other in ((_NEAR, far), (_FAR, near)):
        even, odd = d[2] * -other + d[4], d[1] * -other + d[3]
        points += [odd * point + even, odd * -point + even]
    return [*points, d[1] * (near * far) + (d[3] * -(near + far) + d[5])]


def interpolate(m: Sequence[Any], count: int) -> list[Any]:
    halves = [(m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])]
    results = [m[0] + halves[0][0] + halves[0][1]]
    for n in range(1, count):
        near, far = halves[n % 2]
        rest = near * _NEAR**n + m[5] if n == count - 1 else near * _NEAR**n
        results.append(far * _FAR**n + rest)
    return results


def _both_ways(transform: Callable[[Sequence[Any]], list[Any]], rows: Sequence[Any]) -> list[Any]:
    """Return the results column by column."""
    return [transform(column) for column in zip(*map(transform, rows), strict=True)]


def kernel_at_points(weight: np.ndarray) -> np.ndarray:
    """Return (outputs, cells, inputs), with the cells column by column."""
    points, side = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR]), weight.shape[-1]
    products = (points[:, None] - points + np.eye(5)).prod(1)
    matrix = np.vstack([points[:, None] ** np.arange(side) / products[:, None], np.eye(side)[-1]])
    cells = weight.reshape(-1, side * side) @ np.kron(matrix, matrix).T
    return (
        cells.reshape(*weight.shape[:2], TILE, TILE)
        .transpose(0, 3, 2, 1)
        .reshape(len(weight), _CELLS, -1)
    )


# How much each cell can exceed the tile's largest value.
_GROWTH = np.outer(*[np.abs(evaluate(list(np.eye(TILE)))).sum(1)] * 2).ravel()


class Winograd:
    """Works out a whole step into scratch, at `results`, as (row, channel, pixel)."""

    def __init__(self, layout: Layout, kernel: Kernel, window: Window) -> None:
        self.window, self._across, self._outputs = (
            window,
            outputs_across(kernel),
            len(kernel.weight),
        )
        self._words = {"fp32": FP32, "bf16": SHORTS, "int16": AVX2_SHORTS}[layout.target.precision]
        self._span = self._words.channels // window.words.channels
        self._count = self._words.count(window.source.channels)
        cells = kernel_at_points(kernel.weight)
        if self._words is not FP32:
            sizes = balance(kernel.weight)
            cells = cells / sizes
            least = np.abs(cells).sum(2) / (_WEIGHT_SUM - cells.shape[2])
            cells, steps = to_shorts(cells, least, _INPUT_PEAK)
            self._balance = layout.constant(sizes)
            self._steps = layout.constant(steps * _GROWTH / _INPUT_PEAK)
        self._weights = layout.constant(in_groups(self._words.pack_array(cells), _TOGETHER))
        self._bias = layout.constant(kernel.bias)
        # Again one vector more for each cell, to spread them over the cache.
        self._cell_words = (self._count * STACK + 1) * LANES
        self._inputs = layout.scratch(_CELLS * self._cell_words)
        self._rows = layout.scratch(window.rows * TILE * self._words.channels * LANES)
        self._sums = layout.scratch(_TOGETHER * STACK * _CELLS * LANES)
        self.line = self._across * LANES
        self.results = layout.scratch(STACK * self._across * self._outputs * self.line)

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

    def _transform_inputs(self, scope: Scope, top: Value, peak: Value | None) -> None:
        """Along each row once, since the stacked tiles share some, and then down each column."""
        code, window, channels = scope.code, self.window, range(self._words.channels)

        def half_done(row: Index, x: int, channel: int) -> Memory:
            return scope.scratch + (
                ((row * TILE + x) * len(channels) + channel) * LANES + self._rows
            )

        def by_channel(row: Value, word: Value) -> Iterator[Sequence[Value]]:
            for line in self._lines(scope, row, word):
                loaded = [(line + window.offset(x)).load(INTS) for x in range(TILE)]
                yield from zip(*map(window.words.unpack, loaded), strict=True)

        for word in code.range(0, self._count):
            for row in code.range(0, window.rows):
                for n, pixels in enumerate(by_channel(top + row, word)):
                    for x, value in enumerate(evaluate(pixels)):
                        half_done(row, x, n).store(value)
            scales = [] if peak is None else [b / peak for b in self._balances(scope, word)]
            for level in code.range(0, STACK):
                cells = scope.scratch + ((word * STACK + level) * LANES + self._inputs)
                for x in range(TILE):
                    columns = [
                        evaluate(
                            [half_done(level * self._across + y, x, n).load() for y in range(TILE)]
                        )
                        for n in channels
                    ]
                    for cell, values in enumerate(zip(*columns, strict=True), x * TILE):
                        if scales:
                            room = _INPUT_PEAK / _GROWTH[cell]
                            values = tuple(
                                v * (s * room) for v, s in zip(values, scales, strict=True)
                            )
                        (cells + cell * self._cell_words).store(self._words.pack(values))

    def _sum_at(self, scope: Scope, output: Index, level: Index, cell: Index) -> Memory:
        return scope.scratch + (((output * STACK + level) * _CELLS + cell) * LANES + self._sums)

    def _multiply(self, scope: Scope, first: Value, top: Value, column: Value) -> None:
        code, count = scope.code, self._count
        for cell in code.range(0, _CELLS):
            turn, turns = (
                first // _TOGETHER * _CELLS + cell,
                self._outputs // _TOGETHER * _CELLS,
            )
            self.window.prefetch(scope, top, column, turn, turns)
            weights = scope.constants + (
                (first * _CELLS + cell * _TOGETHER) * count + self._weights
            )
            inputs = scope.scratch + (cell * self._cell_words + self._inputs)
            for outputs, levels in _blocks(scope.target):
                places = list(product(outputs, levels))
                sums = [code.constant(0, self._words.sums)] * len(places)
                for word in code.range(0, count, carry=sums):
                    operands = [inputs + (word * STACK + level) * LANES for level in levels]
                    line = weights + word * _TOGETHER
                    multiply(self._words, sums, operands, line + outputs[0])
                for place, total in zip(places, sums, strict=True):
                    self._sum_at(scope, *place, cell).store(total)

    def _transform_sums(self, scope: Scope, first: Value, peak: Value | None) -> None:
        code, across = scope.code, self._across
        for number in code.range(0, _TOGETHER):
            output = first + number
            bias = (scope.constants + (output + self._bias)).spread()
            for level in code.range(0, STACK):
                start = self._sum_at(scope, number, level, 0)
                sums = [(start + cell * LANES).load(self._words.sums) for cell in range(_CELLS)]
                if peak is not None:
                    steps = scope.constants + (output * _CELLS + self._steps)
                    sums = [v.to_floats() * (steps + n).spread(FLOAT) for n, v in enumerate(sums)]
                columns = [sums[at : at + TILE] for at in range(0, _CELLS, TILE)]
                for y, row in enumerate(_both_ways(lambda m: interpolate(m, across), columns)):
                    row = [(value if peak is None else value * peak) + bias for value in row]
                    line = ((level * across + y) * self._outputs + output) * self.line
                    for at in range(0, self.line, LANES):
                        lanes = [x % across * LANES + x // across for x in range(at, at + LANES)]
                        (scope.scratch + line + (self.results + at)).store(code.shuffle(row, lanes))


def _blocks(target: Target) -> list[tuple[range, range]]:
    """Split a cell's outputs and levels into blocks whose sums fit in registers."""
    if target.wide:
        return [(range(_TOGETHER), range(STACK))]
    halves = range(_TOGETHER // 2), range(_TOGETHER // 2, _TOGETHER)
    return [(half, range(level, level + 1)) for half in halves for level in range(STACK)]
