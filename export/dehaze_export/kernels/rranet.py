"""The fused RRA-Net with its weights laid out for our kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dehaze_export import fusion
from dehaze_export.kernels import ends
from dehaze_export.kernels.rep import gated_conv
from dehaze_export.kernels.shared import on_means, pixels
from dehaze_export.models.blocks import LEAK
from dehaze_export.models.rranet import centre_and_pad

Pending = tuple[Tensor, Tensor] | tuple[None, None]  # a branch and its gate, yet to be added


class _Layer(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.contiguous())
        self.register_buffer("bias", bias.float())


class _GatedConv(_Layer):
    """A 3x3 and its attention, on cells that hold `groups` pixels."""

    spatial: Tensor

    def __init__(self, kernel: fusion.Kernel, attention: Any, groups: int, slope: float) -> None:
        super().__init__(kernel.weight.permute(2, 3, 1, 0), kernel.bias)
        spatial = torch.cat([p.flatten() for p in attention.spatial.parameters()])
        self.register_buffer("spatial", spatial.float())
        self.channel, self.groups, self.slope = on_means(*attention.channel), groups, slope

    def forward(self, x: Tensor, pending: Pending) -> tuple[Tensor, Pending]:
        keep = pending[0] is not None and self.groups == 1
        stream, branch, sums = gated_conv(
            x, *pending, self.weight, self.bias, self.spatial, keep, self.groups, self.slope
        )
        mean = sums.sum(1).unflatten(1, (self.groups, -1)).mean(1) / (x.shape[1] * x.shape[2])
        return stream if keep else x, (branch, self.channel(mean).repeat(1, self.groups))


def _to_cells(conv: nn.Conv2d) -> fusion.Kernel:
    """A full-size convolution as one of stride 2, whose output is a cell's pixels in turn."""
    weight, bias = (
        part.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1)
        for part in fusion.polyphase(fusion.Kernel(conv.weight, conv.bias))  # type: ignore[arg-type]
    )
    return fusion.Kernel(weight, bias)


def _head(weight: Tensor, bias: Tensor) -> _Layer:
    return _Layer(F.pad(weight.permute(2, 3, 1, 0), (0, 0, 0, 1, 0, 3)), bias)


def _tail(conv: Any) -> _Layer:
    """The fused tail gives a cell. Each cell of the column gets a copy, two rows lower."""
    spare = ends.TAIL_ROWS - 2
    cell = F.pad(conv.weight.unflatten(0, (3, 4)).permute(3, 4, 2, 1, 0), (0, 1))
    copies = [F.pad(cell, (*[0] * 8, top, spare - top)) for top in range(0, spare + 1, 2)]
    bias = F.pad(conv.bias.view(3, 4).T, (0, 1)).flatten()
    return _Layer(torch.stack(copies, 3).flatten(3), bias.repeat(len(copies)))


class TritonRRANet(nn.Module):
    def __init__(self, fused: Any) -> None:
        super().__init__()
        self.down = _head(fused.down.weight, fused.down.bias)
        skip = _to_cells(fused.skip)
        self.skip = _head(F.pad(skip.weight, (1, 0, 1, 0)), skip.bias)
        # A 5x5 after a pixel shuffle is a 3x3 before it, so it runs as a seventh block.
        refine = _to_cells(fused.refine)
        refine = refine._replace(weight=F.pixel_unshuffle(refine.weight, 2))
        self.convs = nn.ModuleList(
            _GatedConv(fusion.Kernel(b.conv.weight, b.conv.bias), b.attention, 1, LEAK)
            for b in fused.blocks
        ).append(_GatedConv(refine, fused.attention, 4, 1.0))
        self.tail = _tail(fused.tail)

    def forward(self, image: Tensor) -> Tensor:
        padded = F.pad(pixels(centre_and_pad(image)), (0, 1))
        pending: Pending = (None, None)
        x = ends.head(padded, self.down.weight, self.down.bias, *pending)
        for conv in self.convs:
            x, pending = conv(x, pending)
        mixed = ends.head(padded, self.skip.weight, self.skip.bias, *pending)
        change = ends.tail(mixed, self.tail.weight, self.tail.bias)
        return image + change[..., :3].permute(0, 3, 1, 2)
