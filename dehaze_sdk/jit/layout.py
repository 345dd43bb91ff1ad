"""Where things lie in memory: stored tensors, and each kernel's constants and scratch space."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dehaze_sdk.jit.fields import Field
from dehaze_sdk.jit.target import Target
from dehaze_sdk.jit.vectors import INDEX, LANES, Code, Index, Memory, Value
from dehaze_sdk.jit.words import BF16, BYTES, FP32, Words

_NARROW = 8  # fewer channels than this stay in FP32, which costs little

Block = list[list[Value]]  # by channel, then by spot


def words_for(fields: tuple[Field, ...], target: Target) -> Words:
    """How a tensor is stored, and how a convolution reads it."""
    if fields[0].op in ("frame", "byte"):
        return BYTES
    narrow = sum(field.channels for field in fields) < _NARROW
    return BF16 if target.precision == "bf16" and not narrow else FP32


class Placed(NamedTuple):
    """A stored tensor, as a kernel is told of it.

    It is cut into columns of 16 pixels. Down a column, each row has all its words in turn, so a
    kernel that walks down a strip of the frame reads and writes a few unbroken streams.
    """

    address: int
    column_words: int
    row_words: int
    width: int
    height: int


class Tensor:
    """Reads a `Placed` inside a kernel."""

    def __init__(self, entry: Memory) -> None:
        self._start = entry.follow()
        self._column_words, self._row_words, self.width, self.height = (
            (entry + 2 * n).load(INDEX) for n in range(1, len(Placed._fields))
        )

    def at(self, row: Index, column: Index) -> Memory:
        return self._start + (self._column_words * column + self._row_words * row)


class Layout:
    """Hands out offsets, in words, while a kernel is planned."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.plane = target.spots * LANES  # the words that one channel takes in scratch
        self._constants: list[np.ndarray] = [np.zeros(0, np.uint32)]
        self.scratch_words = 0
        self.tensors: list[Field] = []

    def constant(self, array: np.ndarray) -> int:
        """Anything but packed words is stored as FP32."""
        words = array if array.dtype == np.uint32 else FP32.pack_array(array)
        self._constants.append(words.ravel())
        return sum(map(len, self._constants[:-1]))

    def constants(self) -> np.ndarray:
        return np.concatenate(self._constants)

    def scratch(self, words: int) -> int:
        self.scratch_words += words
        return self.scratch_words - words

    def tensor(self, field: Field) -> None:
        if field not in self.tensors:
            self.tensors.append(field)


@dataclass
class Scope:
    """What every part of a kernel can see while its code is written."""

    code: Code
    target: Target
    constants: Memory
    scratch: Memory
    tensors: dict[Field, Tensor]


class Spot(NamedTuple):
    """Where one vector lies."""

    row: Value
    column: Value  # in the frame, counted in vectors
    across: Index  # the same, in the strip
