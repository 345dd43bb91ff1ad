"""What one pass's kernel does, and where it keeps things. Planning is quick, and writes no code."""

from collections import defaultdict
from dataclasses import astuple

import numpy as np

from dehaze_sdk.jit import dilated, projections, winograd
from dehaze_sdk.jit.convolutions import Depthwise, Direct, Spatial, Stepwise
from dehaze_sdk.jit.fields import Field
from dehaze_sdk.jit.layout import Layout, words_for
from dehaze_sdk.jit.schedule import Pass
from dehaze_sdk.jit.target import Target
from dehaze_sdk.jit.vectors import LANES
from dehaze_sdk.jit.windows import Window

_GATHERERS = ("mean", "max")  # these take in all of their input before they have a value


class Plan:
    """A kernel walks down a strip of the frame in steps of `rows` by `vectors`.

    A field that has one plain reader is worked out in registers, inside that reader's loop. Each
    other field is a root, with a loop over its channels that feeds all that need it.
    """

    def __init__(self, work: Pass, target: Target) -> None:
        self.work, self.target, self.layout = work, target, Layout(target)
        self.readers: dict[Field, list[Field]] = defaultdict(list)
        for field in work.fields:
            for source in () if field.reads_neighbours else field.inputs:
                self.readers[source].append(field)
        self._members = set(work.fields)
        self.fields = [field for field in self.readers if field not in self._members] + work.fields
        self.rows, self.vectors = 2, 2
        self.windows: list[tuple[Window, int]] = []  # each with the stride of its readers
        self.convolutions: dict[Field, Direct | Stepwise] = {}
        self._plan_convolutions()

        self.offsets: dict[Field, int] = {}  # into the constants, or for a mean into the sums
        self.buffers: dict[Field, int] = {}
        self.roots: list[Field] = []
        self.sum_words = 0
        for field in self.fields:
            self._plan_field(field)
        self.constants = self.layout.constants()

    @property
    def cost(self) -> int:
        """Roughly, in multiply-accumulates a pixel. Moving a value counts as a hundred."""
        kernels = [field.detail for field in self.work.fields if field.op == "conv"]
        moved = sum(field.channels for field in self.layout.tensors)
        return sum(kernel.weight.size for kernel in kernels) + 100 * moved

    def is_loaded(self, field: Field) -> bool:
        return field not in self._members and field.op != "uniform"

    def _plan_convolutions(self) -> None:
        layout, target = self.layout, self.target
        convolutions = [field for field in self.work.fields if field.op == "conv"]
        words = {field: words_for(field.inputs, target) for field in convolutions}
        tiled = next((f for f in convolutions if winograd.suits(f, words[f])), None)
        stacked = [f for f in convolutions if dilated.suits(f, words[f], target)]
        if tiled is not None:
            self.rows, self.vectors = winograd.step(tiled.detail, target)
        elif stacked:
            self.rows, self.vectors = dilated.step(stacked[0].detail)
        sharing = defaultdict(list)
        for field in convolutions:
            kernel = field.detail
            if field.reads_neighbours:
                alike = field.inputs[0], kernel.stride, kernel.reflect, field is tiled
                sharing[alike].append(field)
            else:
                self.convolutions[field] = projections.plan(layout, field, words[field])
        for (source, stride, reflect, is_tiled), fields in sharing.items():
            window = Window(
                layout,
                source,
                words[fields[0]],
                step=(self.rows * stride, self.vectors * stride),
                margin=max(field.detail.margin for field in fields),
                reflect=reflect,
                phases=self.vectors if is_tiled else stride,
            )
            self.windows.append((window, stride))
            for field in fields:
                kind: type[Spatial | winograd.Winograd | dilated.Dilated]
                if is_tiled:
                    kind = winograd.Winograd
                elif field in stacked and dilated.step(field.detail) == (self.rows, self.vectors):
                    kind = dilated.Dilated
                else:
                    kind = Depthwise if field.detail.depthwise else Spatial
                self.convolutions[field] = kind(layout, field.detail, window)

    def _plan_field(self, field: Field) -> None:
        layout, loaded, stored = self.layout, self.is_loaded(field), field in self.work.stored
        if loaded or stored:
            layout.tensor(field)
        if field.op == "uniform":
            self.offsets[field] = layout.constant(np.zeros(field.channels))
            return
        if not loaded and field.op == "affine":
            self.offsets[field] = layout.constant(np.column_stack(field.detail))
        if not loaded and field.op == "mean":
            self.offsets[field] = self.sum_words
            self.sum_words += field.channels * LANES
            return
        readers = self.readers[field]
        plain = [reader for reader in readers if reader.op not in ("conv", *_GATHERERS)]
        out_of_step = any(r.channels != field.channels or r.op == "shuffle" for r in plain)
        is_root = stored or plain != readers or out_of_step or (len(plain) > 1 and not loaded)
        if is_root:
            self.roots.append(field)
        is_max = field.op == "max" and not loaded
        if is_max or out_of_step or (is_root and plain and not loaded):
            self.buffers[field] = layout.scratch(field.channels * layout.plane)

    def signature(self) -> str:
        """Equal for passes that differ only in their weights, and so can share their code."""
        known = dict.fromkeys([*self.fields, *self.layout.tensors])
        numbers = {field: number for number, field in enumerate(known)}

        def describe(field: Field) -> tuple[object, ...]:
            if field not in self._members:
                return (
                    field.op == "uniform",
                    field.channels,
                    words_for((field,), self.target).channels,
                )
            detail = field.detail if field.op in ("leaky", "slice") else None
            if field.op == "conv":
                kernel = field.detail
                shape = kernel.weight.shape
                detail = shape, kernel.stride, kernel.dilation, kernel.margin, kernel.reflect
            inputs = [numbers[source] for source in field.inputs]
            return field.op, field.channels, inputs, detail, field in self.work.stored

        return repr((astuple(self.target), [describe(field) for field in known]))
