"""Dilated depthwise convolutions for AVX2, where loading each tap costs more than its product.

Rows that lie a dilation apart read nearly the same inputs, so they are worked out together.
"""

from dehaze_sdk.jit.convolutions import Stepwise
from dehaze_sdk.jit.fields import Field, Kernel
from dehaze_sdk.jit.layout import Layout, Scope
from dehaze_sdk.jit.target import Target
from dehaze_sdk.jit.vectors import Value
from dehaze_sdk.jit.windows import Window
from dehaze_sdk.jit.words import FP32, Words

_TOGETHER = 4  # rows, whose sums and weights fit in registers


def suits(field: Field, words: Words, target: Target) -> bool:
    kernel: Kernel = field.detail
    plain = kernel.depthwise and kernel.stride == 1 and words is FP32
    return plain and kernel.dilation > 1 and not target.wide


def step(kernel: Kernel) -> tuple[int, int]:
    """In rows and vectors."""
    return _TOGETHER * kernel.dilation, 1


class Dilated(Stepwise):
    def __init__(self, layout: Layout, kernel: Kernel, window: Window) -> None:
        super().__init__(layout, kernel, window, step(kernel))
        self._weights = layout.constant(kernel.weight[:, 0].transpose(0, 2, 1))

    def run(self, scope: Scope, top: Value, column: Value) -> None:
        code, window, side, apart = scope.code, self.window, self.kernel.side, self.kernel.dilation
        inset = window.margin - self.kernel.margin
        for first in code.range(0, apart):
            downs = range(inset, inset + (_TOGETHER + side - 1) * apart, apart)
            rows = [window.row(scope, top + first + down) for down in downs]
            for channel in code.range(0, window.count):
                if not inset:  # once for all that share the window
                    turn = first * window.count + channel
                    window.prefetch(scope, top, column, turn, apart * window.count)
                lines = [row + channel * window.word_words for row in rows]
                sums = [self._bias(scope, channel)] * _TOGETHER
                for x in range(side):
                    taps = scope.constants + ((channel * side + x) * side + self._weights)
                    weights = [(taps + y).spread() for y in range(side)]
                    for n, line in enumerate(lines):
                        value = (line + window.offset(inset + x * apart)).load()
                        for level in range(max(0, n + 1 - side), min(n + 1, _TOGETHER)):
                            sums[level] = value * weights[n - level] + sums[level]
                for level, total in enumerate(sums):
                    self._result(scope, first + level * apart, channel).store(total)
