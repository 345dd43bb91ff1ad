"""RRA-Net's block in one pass over memory."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.library import triton_op, wrap_triton

from dehaze_export.models.blocks import LEAK

BLOCK = 128  # pixels for each program


@triton.jit
def gated_conv_kernel(
    x_ptr: tl.tensor,
    branch_ptr: tl.tensor,
    gate_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    spatial_ptr: tl.tensor,
    stream_ptr: tl.tensor,
    out_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    C: tl.constexpr,
    FOLD: tl.constexpr,
    SLOPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """3x3, LeakyReLU, spatial gate and channel sums, as nine matrix products.

    With FOLD the input is `x + branch * gate`, the residual that the block before left undone. It
    is formed as it is loaded, and stored to `stream`.
    """
    tile, image = tl.program_id(0), tl.program_id(1)
    pixel = tile * BLOCK + tl.arange(0, BLOCK)
    row, column = pixel // width, pixel % width
    inside = row < height
    channel = tl.arange(0, C)
    at = (image * height * width + pixel)[:, None] * C + channel[None, :]
    if FOLD:
        gate = tl.load(gate_ptr + image * C + channel)[None, :]
    total = tl.zeros((BLOCK, C), tl.float32)
    for tap in range(9):
        dy, dx = tap // 3 - 1, tap % 3 - 1
        valid = inside & (row + dy >= 0) & (row + dy < height)
        valid = (valid & (column + dx >= 0) & (column + dx < width))[:, None]
        shifted = at + (dy * width + dx) * C
        values = tl.load(x_ptr + shifted, valid, other=0.0)
        if FOLD:
            values += tl.load(branch_ptr + shifted, valid, other=0.0) * gate
        kernel = tl.load(weight_ptr + (tap * C + channel[:, None]) * C + channel[None, :])
        total = tl.dot(values, kernel, total)
    if FOLD:
        here = inside[:, None]
        tl.store(
            stream_ptr + at, tl.load(x_ptr + at, here) + tl.load(branch_ptr + at, here) * gate, here
        )
    total += tl.load(bias_ptr + channel).to(tl.float32)[None, :]
    total = tl.where(total > 0, total, total * SLOPE)

    unit = tl.arange(0, 8)  # `spatial` holds the gate's 8 weights, 8 biases, 8 weights and 1 bias
    hidden = tl.max(total, 1)[:, None] * tl.load(spatial_ptr + unit)[None, :]
    hidden = tl.maximum(hidden + tl.load(spatial_ptr + 8 + unit)[None, :], 0.0)
    logit = tl.sum(hidden * tl.load(spatial_ptr + 16 + unit)[None, :], 1) + tl.load(
        spatial_ptr + 24
    )
    total *= tl.where(inside, tl.sigmoid(logit), 0.0)[:, None]
    tl.store(out_ptr + at, total.to(out_ptr.dtype.element_ty), inside[:, None])
    tl.store(sums_ptr + (image * tl.num_programs(0) + tile) * C + channel, tl.sum(total, 0))


@triton_op("dehaze::gated_conv", mutates_args={})
def gated_conv(
    x: Tensor,
    branch: Tensor | None,
    gate: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    spatial: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Take (N, H, W, C). Return the residual stream (if folded), the gated branch and its sums."""
    count, height, width, channels = x.shape
    tiles, fold = (height * width + BLOCK - 1) // BLOCK, branch is not None
    stream, out = torch.empty_like(x) if fold else x.new_empty(1), torch.empty_like(x)
    sums = x.new_empty((count, tiles, channels), dtype=torch.float32)
    pending = (branch, gate) if fold else (x, x)
    wrap_triton(gated_conv_kernel)[(tiles, count)](
        x,
        *pending,
        weight,
        bias,
        spatial,
        stream,
        out,
        sums,
        height,
        width,
        channels,
        fold,
        LEAK,
        BLOCK,
    )
    return stream, out, sums


class TritonBlocks(nn.Module):
    """A chain of FusedBlocks."""

    def __init__(self, blocks: list[Any], fold: bool) -> None:
        super().__init__()
        self.fold = fold
        self.channel_gates = nn.ModuleList(block.attention.channel for block in blocks)
        for index, block in enumerate(blocks):
            spatial = [p.flatten() for p in block.attention.spatial.parameters()]
            self.register_buffer(
                f"weight{index}", block.conv.weight.permute(2, 3, 1, 0).contiguous()
            )
            self.register_buffer(f"bias{index}", block.conv.bias)
            self.register_buffer(f"spatial{index}", torch.cat(spatial).float())

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1).contiguous()
        pending: tuple[Any, Any] = (None, None)
        for index, channel_gate in enumerate(self.channel_gates):
            weights = (getattr(self, f"{name}{index}") for name in ("weight", "bias", "spatial"))
            stream, branch, sums = gated_conv(x, *pending, *weights)
            x = x if pending[0] is None else stream
            mean = sums.sum(1) / (x.shape[1] * x.shape[2])
            gate = channel_gate(mean.to(x.dtype)[:, :, None, None]).flatten(1).contiguous()
            if self.fold and index + 1 < len(self.channel_gates):
                pending = branch, gate
            else:
                x = x + branch * gate[:, None, None]
        return x.permute(0, 3, 1, 2)
