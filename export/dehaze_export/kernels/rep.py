"""RRA-Net's block in one pass over memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.library import triton_op, wrap_triton

from dehaze_export.kernels.shared import tiles

BLOCK = 64  # columns that a program reads; it writes two fewer
ROWS = 30  # rows that it writes


@triton.jit
def spatial_gate(x: tl.tensor, spatial_ptr: tl.tensor, GROUPS: tl.constexpr) -> tl.tensor:
    """Gate each group of channels by its largest. `spatial` is 8 + 8 + 8 + 1 parameters."""
    grouped = tl.reshape(x, (x.shape[0], GROUPS, x.shape[1] // GROUPS))
    peak = tl.max(grouped, 2)
    logit = tl.zeros_like(peak) + tl.load(spatial_ptr + 24)
    for unit in tl.static_range(8):
        hidden = peak * tl.load(spatial_ptr + unit) + tl.load(spatial_ptr + 8 + unit)
        logit += tl.maximum(hidden, 0.0) * tl.load(spatial_ptr + 16 + unit)
    return tl.reshape(grouped * tl.sigmoid(logit)[:, :, None], x.shape)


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
    KEEP: tl.constexpr,
    GROUPS: tl.constexpr,
    SLOPE: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """3x3, LeakyReLU, spatial gate and channel sums.

    A program walks down a strip. It loads each row once, one column to the right, shifts it twice
    by a matrix product, and adds it to the three output rows that it reaches.

    With FOLD the input is `x + branch * gate`, the residual that the block before left undone.
    KEEP stores that to `stream`.
    """
    height, width = tl.cast(height, tl.int32), tl.cast(width, tl.int32)
    image, top = tl.program_id(2), tl.program_id(1) * ROWS
    bottom = tl.minimum(top + ROWS, height)
    lane, channel = tl.arange(0, BLOCK)[:, None], tl.arange(0, C)[None, :]
    column = tl.program_id(0) * (BLOCK - 2) - 2 + lane
    readable = (column >= -1) & (column < width - 1)
    owned = (lane > 1) & (column < width)
    # The rows that each lane reads up to, and writes from and up to.
    last = tl.where(readable, tl.minimum(bottom + 1, height), 0)
    start, stop = tl.where(owned, top, height), tl.where(owned, bottom, 0)
    at = (image * height * width + column) * C + channel
    kind = x_ptr.dtype.element_ty
    shift = (lane - 1 == tl.arange(0, BLOCK)[None, :]).to(kind)
    taps = weight_ptr + tl.arange(0, C)[:, None] * C + channel
    w = ()  # type: tuple[tl.tensor, ...]
    for tap in tl.static_range(9):
        w += (tl.load(taps + tap * C * C),)
    gate = tl.load(gate_ptr + image * C + channel).to(kind)
    half_bias = tl.load(bias_ptr + channel) / 2
    above, level = tl.zeros((BLOCK, C), tl.float32), tl.zeros((BLOCK, C), tl.float32)
    sums = tl.zeros((BLOCK // 16, 8, C), tl.float32)  # a thread holds rows 8 apart, and adds them
    x = tl.load(x_ptr + at + C + (top - 1) * width * C, tl.minimum(top, last) > 0, other=0.0)
    if FOLD:
        branch = tl.load(
            branch_ptr + at + C + (top - 1) * width * C, tl.minimum(top, last) > 0, other=0.0
        )
    for row in range(top - 1, bottom + 1):
        here = at + row * width * C
        right = x + branch * gate if FOLD else x
        x = tl.load(x_ptr + here + (width + 1) * C, last > row + 1, other=0.0)
        if FOLD:
            branch = tl.load(branch_ptr + here + (width + 1) * C, last > row + 1, other=0.0)
        centre = tl.dot(shift, right).to(kind)
        if KEEP:
            tl.store(stream_ptr + here, centre, (start <= row) & (stop > row))
        left = tl.dot(shift, centre).to(kind)
        done = tl.dot(right, w[8], tl.dot(left, w[6], tl.dot(centre, w[7], above)))
        # A product left in flight across rows makes Hopper's assembler serialise them all.
        # Adding half the bias to each of these ends it here.
        above = tl.dot(right, w[5], tl.dot(left, w[3], tl.dot(centre, w[4], level))) + half_bias
        level = tl.dot(right, w[2], tl.dot(left, w[0], tl.dot(centre, w[1]))) + half_bias
        done = spatial_gate(tl.maximum(done, done * SLOPE), spatial_ptr, GROUPS)
        sums += tl.sum(tl.reshape(tl.where(start < row, done, 0.0), (BLOCK // 16, 2, 8, C)), 1)
        tl.store(out_ptr + here - width * C, done.to(kind), start < row)
    program = (image * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0)
    total = tl.sum(tl.sum(sums, 1), 0)[None, :]
    tl.store(sums_ptr + (program + tl.program_id(0)) * C + channel, total)


@triton_op("dehaze::gated_conv", mutates_args={})
def gated_conv(
    x: Tensor,
    branch: Tensor | None,
    gate: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    spatial: Tensor,
    keep: bool,
    groups: int,
    slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Take (N, H, W, C). Return the residual stream (if kept), the gated branch and its sums."""
    count, height, width, channels = x.shape
    grid = (tiles(width, BLOCK - 2), tiles(height, ROWS), count)
    stream, out = torch.empty_like(x) if keep else x.new_empty(8), torch.empty_like(x)
    sums = x.new_empty((count, grid[0] * grid[1], channels), dtype=torch.float32)
    fold = branch is not None
    tensors = (x, *((branch, gate) if fold else (x, x)), weight, bias, spatial, stream, out, sums)
    wrap_triton(gated_conv_kernel)[grid](
        *tensors, height, width, channels, fold, keep, groups, slope, BLOCK, ROWS, num_stages=1
    )
    return stream, out, sums
