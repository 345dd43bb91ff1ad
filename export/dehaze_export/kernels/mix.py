"""MixDehazeNet's dilated convolutions and MLPs, each in one pass over memory."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.library import triton_op, wrap_triton

from dehaze_export.models.mixdehazenet import DILATION

BLOCK = 64  # pixels for each program
STAGES = 2  # a deeper pipeline needs more shared memory than an RTX card has
CHUNK = 32  # channels handled at once


@triton.jit
def _reflect(index: tl.tensor, size: tl.int32) -> tl.tensor:
    index = tl.abs(index)
    return tl.minimum(index, 2 * size - 2 - index)


@triton.jit
def dilated_kernel(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    C: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """The 7x7, 5x5 and 3x3 share a dilation, so 49 loads serve all three. Nothing is padded.

    `weight` is (7, 7, 3, C), with the smaller kernels centred.
    """
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    channel = tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    first = tl.program_id(2) * height * width
    row, column = pixel // width, pixel % width
    real = (channel < C)[None, :]
    valid = (row < height)[:, None] & real
    lane = channel[None, :]
    large = tl.zeros((BLOCK, CHUNK), tl.float32) + tl.load(bias_ptr + lane, real)
    medium = tl.zeros((BLOCK, CHUNK), tl.float32) + tl.load(bias_ptr + C + lane, real)
    small = tl.zeros((BLOCK, CHUNK), tl.float32) + tl.load(bias_ptr + 2 * C + lane, real)
    for i in tl.static_range(7):
        line = first + _reflect(row + (i - 3) * STEP, height) * width
        for j in tl.static_range(7):
            source = line + _reflect(column + (j - 3) * STEP, width)
            values = tl.load(x_ptr + source[:, None] * C + lane, valid, other=0.0).to(tl.float32)
            taps = weight_ptr + (i * 7 + j) * 3 * C + lane
            large += values * tl.load(taps, real)
            if (i - 1) * (i - 5) <= 0 and (j - 1) * (j - 5) <= 0:
                medium += values * tl.load(taps + C, real)
            if (i - 2) * (i - 4) <= 0 and (j - 2) * (j - 4) <= 0:
                small += values * tl.load(taps + 2 * C, real)
    target = out_ptr + (first + pixel)[:, None] * 3 * C + lane
    tl.store(target, large.to(out_ptr.dtype.element_ty), valid)
    tl.store(target + C, medium.to(out_ptr.dtype.element_ty), valid)
    tl.store(target + 2 * C, small.to(out_ptr.dtype.element_ty), valid)


@triton.jit
def mlp_kernel(
    x_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    w1_ptr: tl.tensor,
    b1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    b2_ptr: tl.tensor,
    out_ptr: tl.tensor,
    pixels: tl.int32,
    K: tl.constexpr,
    C: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """`residual + GELU(x w1 + b1) w2 + b2`. The 4C-wide tensor lives only in registers."""
    pixel = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    inside = pixel < pixels
    lane, part = tl.arange(0, LANES)[None, :], tl.arange(0, CHUNK)
    total = tl.zeros((BLOCK, LANES), tl.float32)
    for start in range(0, 4 * C, CHUNK):
        unit = start + part
        hidden = tl.zeros((BLOCK, CHUNK), tl.float32) + tl.load(b1_ptr + unit)[None, :]
        for offset in tl.static_range(0, K, CHUNK):
            k = offset + part
            values = tl.load(x_ptr + pixel * K + k[None, :], inside & (k < K)[None, :], other=0.0)
            w1 = tl.load(w1_ptr + k[:, None] * 4 * C + unit[None, :], (k < K)[:, None], other=0.0)
            hidden = tl.dot(values, w1, hidden)
        hidden = 0.5 * hidden * (1 + tl.erf(hidden * 0.7071067811865476))
        w2 = tl.load(w2_ptr + unit[:, None] * C + lane, lane < C, other=0.0)
        total = tl.dot(hidden.to(w2.dtype), w2, total)
    valid = inside & (lane < C)
    total += tl.load(b2_ptr + lane, lane < C) + tl.load(residual_ptr + pixel * C + lane, valid).to(
        tl.float32
    )
    tl.store(out_ptr + pixel * C + lane, total.to(out_ptr.dtype.element_ty), valid)


@triton_op("dehaze::dilated", mutates_args={})
def dilated(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(N, H, W, C) to (N, H, W, 3C)."""
    count, height, width, channels = x.shape
    out = x.new_empty((count, height, width, 3 * channels))
    grid = ((height * width + BLOCK - 1) // BLOCK, (channels + CHUNK - 1) // CHUNK, count)
    wrap_triton(dilated_kernel)[grid](
        x, weight, bias, out, height, width, channels, DILATION, BLOCK, CHUNK
    )
    return out


@triton_op("dehaze::mlp", mutates_args={})
def mlp(x: Tensor, residual: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    count, height, width, channels = residual.shape
    out, pixels = torch.empty_like(residual), count * height * width
    lanes = triton.next_power_of_2(channels)
    wrap_triton(mlp_kernel)[((pixels + BLOCK - 1) // BLOCK,)](
        x,
        residual,
        w1,
        b1,
        w2,
        b2,
        out,
        pixels,
        x.shape[3],
        channels,
        lanes,
        BLOCK,
        CHUNK,
        num_stages=STAGES,
    )
    return out


def _pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


class _TritonMlp(nn.Module):
    def __init__(self, layers: Any) -> None:
        super().__init__()
        first, _, second = layers
        self.spare = -first.in_channels % 8  # rows of whole vectors load faster
        self.register_buffer("w1", F.pad(first.weight.flatten(1), (0, self.spare)).T.contiguous())
        self.register_buffer("b1", first.bias.float())
        self.register_buffer("w2", second.weight.flatten(1).T.contiguous())
        self.register_buffer("b2", second.bias.float())

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        x = F.pad(_pixels(x), (0, self.spare))
        return mlp(x, _pixels(residual), self.w1, self.b1, self.w2, self.b2).permute(0, 3, 1, 2)


class TritonMixBlock(nn.Module):
    """A FusedMixBlock. Its dense 5x5 stays with cuDNN and its gates with the compiler."""

    def __init__(self, block: Any, with_mlp: bool) -> None:
        super().__init__()
        self.block: Any = block
        self.mlps = nn.ModuleList(map(_TritonMlp, (block.mlp, block.mlp2) if with_mlp else ()))
        kernels = [F.pad(c.weight[:, 0], [(7 - c.kernel_size[0]) // 2] * 4) for c in block.dilated]
        self.register_buffer("taps", torch.stack(kernels).permute(2, 3, 0, 1).float().contiguous())
        self.register_buffer("biases", torch.cat([conv.bias for conv in block.dilated]).float())

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        scales = dilated(_pixels(block.head(x)), self.taps, self.biases).permute(0, 3, 1, 2)
        x = self.mlps[0](scales, x) if self.mlps else x + block.mlp(scales)
        return self.mlps[1](block.attend(x), x) if self.mlps else x + block.mlp2(block.attend(x))
