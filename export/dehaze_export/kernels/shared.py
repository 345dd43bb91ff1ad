"""What the kernels of both networks use."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor, nn


@triton.jit
def reflect(index: tl.tensor, size: tl.int32) -> tl.tensor:
    """An index more than `size` outside gives 0, so that it can be loaded and then ignored."""
    index = tl.where(index < 0, -index, index)
    return tl.where(index < size, index, tl.where(index < 2 * size - 2, 2 * size - 2 - index, 0))


def tiles(count: int, block: int) -> int:
    return (count + block - 1) // block


def pixels(x: Tensor) -> Tensor:
    """(N, C, H, W) to (N, H, W, C)."""
    return x.permute(0, 2, 3, 1).contiguous()


class _Dense(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.register_buffer("weight", conv.weight.flatten(1).float())
        self.register_buffer("bias", conv.bias.float())

    def forward(self, x: Tensor) -> Tensor:
        return (x[:, None] * self.weight).sum(2) + self.bias


def on_means(*layers: nn.Module) -> nn.Module:
    """A gate's layers for FP32 (N, C), as sums, which the compiler joins to their activations."""
    return nn.Sequential(*(_Dense(x) if isinstance(x, nn.Conv2d) else x for x in layers))
