"""Writing the code for a few vectors of pixels, through every field of a pass."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce

from dehaze_sdk.jit import activations
from dehaze_sdk.jit.fields import Field
from dehaze_sdk.jit.layout import Block, Scope, Spot, words_for
from dehaze_sdk.jit.plan import Plan
from dehaze_sdk.jit.projections import Projection
from dehaze_sdk.jit.vectors import INTS, LANES, Index, Memory, Value


class SpotWriter:
    def __init__(
        self,
        plan: Plan,
        scope: Scope,
        spots: Sequence[Spot],
        inside: Sequence[Value],  # for each spot, the lanes that are in the frame
        sums: Memory,
    ) -> None:
        self.plan, self.scope, self.spots, self.inside, self.sums = plan, scope, spots, inside, sums
        self._plane = plan.layout.plane
        self._buffered: set[Field] = set()

    def write(self) -> None:
        lacking = {
            layer: set(field.inputs)
            for field, layer in self.plan.convolutions.items()
            if isinstance(layer, Projection)
        }
        for layer in lacking:
            layer.begin(self.scope)
        for field in self.plan.roots:
            if field.op == "shuffle" and not self.plan.is_loaded(field):
                self._shuffle(field)
                continue
            maxima = [reader for reader in self.plan.readers[field] if reader.op == "max"]
            for reader in maxima:
                least = [self.scope.code.constant(-3e38)] * len(self.spots)
                self._put(self._buffer(reader, 0), [least])
            for channel, count in self._groups(field.channels):
                self._feed(field, channel, self._block(field, channel, count))
            self._buffered |= {field, *maxima} & self.plan.buffers.keys()
            for layer, inputs in lacking.items():
                if inputs == {field}:
                    layer.end(self.scope)
                inputs.discard(field)

    def _groups(self, channels: int) -> Iterator[tuple[Index, int]]:
        group = self.plan.target.group
        whole = channels - channels % group
        if whole:
            yield from ((channel, group) for channel in self.scope.code.range(0, whole, group))
        if whole < channels:
            yield whole, channels - whole

    def _feed(self, field: Field, channel: Index, block: Block) -> None:
        """Give a root's channels to everything that reads them."""
        plan, scope = self.plan, self.scope
        if field in plan.buffers:
            self._put(self._buffer(field, channel), block)
        if field in plan.work.stored:
            words, starts = words_for((field,), plan.target), self._in_tensor(field)
            for word, packed in words.pack_block(channel, block):
                for start, value in zip(starts, packed, strict=True):
                    (start + word * LANES).store(value)
        for reader in dict.fromkeys(plan.readers[field]):
            if reader.op == "max":
                columns = zip(*self._get(self._buffer(reader, 0), 1), *block, strict=True)
                self._put(self._buffer(reader, 0), [[reduce(Value.at_least, c) for c in columns]])
            elif reader.op == "mean":
                for n, values in enumerate(block):
                    total = self.sums + ((channel + n) * LANES + plan.offsets[reader])
                    masked = (m.choose(v, 0) for m, v in zip(self.inside, values, strict=True))
                    total.store(reduce(operator.add, masked) + total.load())
            elif isinstance(layer := plan.convolutions.get(reader), Projection):
                for number, source in enumerate(reader.inputs):
                    if source is field:
                        layer.take(scope, number, channel, block)

    def _block(self, field: Field, channel: Index, count: int) -> Block:
        """Return `count` channels of a field, from wherever they are cheapest."""
        plan, scope = self.plan, self.scope
        if field in self._buffered:
            if field.channels == 1:
                return self._get(self._buffer(field, 0), 1) * count
            return self._get(self._buffer(field, channel), count)
        if plan.is_loaded(field):
            return self._load(field, channel, count)
        if field.op == "conv":
            return plan.convolutions[field].block(scope, self.spots, channel, count)
        if field.op == "uniform":
            start = scope.constants + (channel + plan.offsets[field])
            return [[(start + n).spread()] * len(self.spots) for n in range(count)]
        if field.op == "slice":
            return self._block(field.inputs[0], channel + field.detail, count)
        # A convolution goes first, since it needs the registers.
        order = sorted(field.inputs, key=lambda source: source not in plan.convolutions)
        blocks = {source: self._block(source, channel, count) for source in order}
        return [
            self._apply(field, channel + n, *(blocks[source][n] for source in field.inputs))
            for n in range(count)
        ]

    def _apply(
        self, field: Field, channel: Index, xs: list[Value], *more: list[Value]
    ) -> list[Value]:
        match field.op:
            case "affine":
                pair = self.scope.constants + (channel * 2 + self.plan.offsets[field])
                scale, shift = pair.spread(), (pair + 1).spread()
                return [x * scale + shift for x in xs]
            case "leaky":
                return [x.at_least(x * field.detail if field.detail else 0) for x in xs]
            case "gelu":
                return [activations.gelu(x, exact=self.plan.target.precision == "fp32") for x in xs]
            case "sigmoid":
                return [activations.sigmoid(x) for x in xs]
            case "byte":
                return [x.at_least(0).at_most(255) for x in xs]
        return list(map(getattr(operator, field.op), xs, *more))

    def _load(self, field: Field, channel: Index, count: int) -> Block:
        words, starts = words_for((field,), self.plan.target), self._in_tensor(field)
        block: Block = []
        for n in range(words.count(count)):
            offset = (channel // words.channels + n) * LANES
            unpacked = [words.unpack((start + offset).load(INTS)) for start in starts]
            block += map(list, zip(*unpacked, strict=True))
        return block[:count]

    def _shuffle(self, field: Field) -> None:
        """Each vector becomes two in each of two rows, in a tensor of twice the size."""
        code, tensor = self.scope.code, self.scope.tensors[field]
        words = words_for((field,), self.plan.target)
        weave = [n // 2 + n % 2 * LANES for n in range(2 * LANES)]
        for word in code.range(0, words.count(field.channels)):
            # An odd channel out is written twice; nothing reads its copy.
            channels = [
                (word * words.channels + n).at_most(field.channels - 1)
                for n in range(words.channels)
            ]
            cells = [self._block(field.inputs[0], channel * 4, 4) for channel in channels]
            for n, spot in enumerate(self.spots):
                packed = [words.pack([cell[corner][n] for cell in cells]) for corner in range(4)]
                for y, x in ((0, 0), (0, 1), (1, 0), (1, 1)):
                    value = code.shuffle(packed[2 * y :], weave[x * LANES :][:LANES])
                    (tensor.at(spot.row * 2 + y, spot.column * 2 + x) + word * LANES).store(value)

    def _in_tensor(self, field: Field) -> list[Memory]:
        return [self.scope.tensors[field].at(spot.row, spot.column) for spot in self.spots]

    def _buffer(self, field: Field, channel: Index) -> Memory:
        return self.scope.scratch + (channel * self._plane + self.plan.buffers[field])

    def _get(self, start: Memory, count: int) -> Block:
        return [
            [(start + (n * self._plane + spot * LANES)).load() for spot in range(len(self.spots))]
            for n in range(count)
        ]

    def _put(self, start: Memory, block: Block) -> None:
        for n, values in enumerate(block):
            for spot, value in enumerate(values):
                (start + (n * self._plane + spot * LANES)).store(value)
