"""The rows around the current ones, with their margins, copied to where the cache keeps them."""

from collections.abc import Callable

from llvmlite import ir

from dehaze_sdk.jit.fields import Field
from dehaze_sdk.jit.layout import Layout, Scope
from dehaze_sdk.jit.vectors import INT, INTS, LANES, Index, Memory, Value
from dehaze_sdk.jit.words import BYTES, Words


class Window:
    """A ring of rows that slides down a strip of a stored tensor.

    A row is dealt out into `phases` lines, so that every second or fourth pixel is one load.
    """

    def __init__(
        self,
        layout: Layout,
        source: Field,
        words: Words,
        *,
        step: tuple[int, int],  # the rows and vectors of the source that one step covers
        margin: int,
        reflect: bool,
        phases: int,
    ) -> None:
        self.source, self.words, self.count = source, words, words.count(source.channels)
        self._advance, self._vectors = step
        self.margin, self._reflect, self._phases = margin, reflect, phases
        self.rows = self._advance + 2 * margin
        self._pixels = self._vectors * LANES + 2 * margin
        self._line = -(-self._pixels // (phases * LANES)) * LANES
        self.word_words = phases * self._line  # from one word of channels to the next
        # One vector more keeps the rows from all falling in the same sets of the cache.
        self._row_words = self.count * self.word_words + LANES
        self._ring = layout.scratch(self.rows * self._row_words)
        self._edges = layout.scratch((self._vectors + 2) * self.count * LANES)
        layout.tensor(source)

    def row(self, scope: Scope, row: Value) -> Memory:
        """`row` is counted from the top of the margin."""
        return scope.scratch + (row % self.rows * self._row_words + self._ring)

    def offset(self, pixel: int) -> int:
        """Where a pixel is in a row, counted from the left of the margin."""
        return pixel % self._phases * self._line + pixel // self._phases

    def slide(self, scope: Scope, top: Value, column: Value, is_first: Value) -> None:
        """Copy in the rows that the step at the source's row `top` lacks."""
        code = scope.code
        first = is_first.choose(top, top + 2 * self.margin)
        for row in code.range(first, top + self.rows):
            y = row - self.margin
            sources = [
                self._fetch(scope, y, column + (number - 1), number)
                for number in range(self._vectors + 2)
            ]
            ring = self.row(scope, row)
            for word in code.range(0, self.count):
                loaded = [(source + word * LANES).load(INTS) for source in sources]
                line = ring + word * self.word_words
                for phase in range(self._phases):
                    for start in range(phase, self._line * self._phases, LANES * self._phases):
                        pixels = range(start, start + LANES * self._phases, self._phases)
                        lanes = [min(x, self._pixels - 1) + LANES - self.margin for x in pixels]
                        (line + self.offset(start)).store(code.shuffle(loaded, lanes))

    def prefetch(self, scope: Scope, top: Value, column: Value, turn: Value, turns: int) -> None:
        """Ask for one of `turns` shares of the next step's rows, while this step computes."""
        lines = self._advance * self.count
        share = -(-lines // turns)
        for number in range(-1, self._vectors + 1):
            start = scope.tensors[self.source].at(
                top + (self._advance + self.margin), column + number
            )
            for line in range(share):
                (start + (turn * share + line).at_most(lines - 1) * LANES).prefetch()

    def _fetch(self, scope: Scope, y: Value, column: Value, number: int) -> Memory:
        """Return the words of one vector. One that leaves the frame is first made up in scratch."""
        code, tensor = scope.code, scope.tensors[self.source]
        row = _mirror(y, tensor.height)
        outside = (column < 0) | ((column + 1) * LANES > tensor.width)
        beyond_rows = (y < 0) | (y >= tensor.height)
        if not self._reflect:
            outside |= beyond_rows
        made_up = scope.scratch + (self._edges + number * self.count * LANES)
        with code.only_if(outside):
            xs = (column * LANES).spread() + code.constant(list(range(LANES)), INTS)
            width = tensor.width.spread()
            mirrored = _mirror(xs, width)
            left = mirrored.lane(0).at_most(mirrored.lane(LANES - 1)).to_index() // LANES
            right = (left + 1).at_most((tensor.width - 1) // LANES)
            pick = _picker(scope, mirrored - (left * LANES).spread())
            pair = [tensor.at(row, side) for side in (left, right)]
            for word in code.range(0, self.count):
                value = pick(*((side + word * LANES).load(INTS) for side in pair))
                if not self._reflect:
                    zero = value.like(-0x7F7F7F80 if self.words is BYTES else 0)  # 128 a byte
                    value = beyond_rows.choose(zero, ((xs < 0) | (xs >= width)).choose(zero, value))
                (made_up + word * LANES).store(value)
        return tensor.at(row, column).unless(outside, made_up)


def _mirror(position: Value, size: Value) -> Value:
    """Reflect once. What lies further out is never used, and only has to be inside the tensor."""
    position = position.at_least(0 - position)
    return position.at_most((size - 1) * 2 - position).at_least(0)


def _picker(scope: Scope, lanes: Value) -> Callable[[Value, Value], Value]:
    """Return a function that picks `lanes`, which are known only at run time, from two vectors."""
    code = scope.code
    if scope.target.wide:
        return lambda a, b: code.call("llvm.x86.avx512.vpermi2var.d.512", INTS, a, lanes, b)
    chosen: list[Index] = [lanes.lane(lane) for lane in range(LANES)]

    def pick(a: Value, b: Value) -> Value:
        every = ir.VectorType(INT, 2 * LANES)(list(range(2 * LANES)))
        both, result = Value(code, code.builder.shuffle_vector(a.raw, b.raw, every)), a.raw
        for lane, source in enumerate(chosen):
            result = code.builder.insert_element(result, both.lane(source).raw, INT(lane))
        return Value(code, result)

    return pick
