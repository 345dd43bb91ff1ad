"""A network as the kernels see it: fields, which have a value for each pixel and channel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dehaze_sdk.errors import DehazeError


class Unsupported(DehazeError):
    """These kernels cannot run this graph, or cannot run on this CPU."""

    def __init__(self, cause: str, option: str = "backend") -> None:
        super().__init__(cause, option)

    def __str__(self) -> str:
        cause, option = self.args
        return f'The llvm backend cannot run this model: {cause}. Use {option}="auto".'


@dataclass(frozen=True)
class Kernel:
    """A square convolution that keeps the frame's size, apart from its stride."""

    weight: np.ndarray  # (outputs, inputs, side, side); depthwise has one input
    bias: np.ndarray
    steps: np.ndarray | None  # in INT8, what one level of each output's sum is worth
    stride: int
    dilation: int
    margin: int
    reflect: bool  # the margin mirrors the frame, and is otherwise zero
    depthwise: bool

    @property
    def side(self) -> int:
        return self.weight.shape[-1]


@dataclass(eq=False)
class Field:
    """The ops, each with its `detail`:

    frame                     the input's bytes
    affine                    (scale, shift), each for every channel
    add, sub, mul             an input with one channel is broadcast
    leaky                     the slope below zero
    gelu, sigmoid, max        max is over channels
    byte                      rounded and clipped to 0..255
    slice                     the first channel
    conv                      a Kernel; the inputs are concatenated
    shuffle                   four channels become a 2x2 cell
    mean                      the name of the pooled tensor that it gives
    uniform                   the name of a pooled tensor; the inputs are the means behind it
    """

    op: str
    inputs: tuple["Field", ...]
    channels: int
    level: int  # its sides are the frame's, halved this many times
    detail: Any = None

    def then(self, op: str, detail: Any = None, channels: int | None = None) -> "Field":
        return Field(op, (self,), channels or self.channels, self.level, detail)

    @property
    def reads_neighbours(self) -> bool:
        return self.op == "conv" and self.detail.side > 1


def in_order(output: Field) -> list[Field]:
    """Every field behind `output`, each after its inputs. Deep networks rule out recursion."""
    done: dict[Field, None] = {}
    stack = [output]
    while stack:
        if waiting := [source for source in stack[-1].inputs if source not in done]:
            stack.append(waiting[0])
        else:
            done[stack.pop()] = None
    return list(done)
