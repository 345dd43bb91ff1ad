"""MixDehazeNet's two MLPs, each with the work around it in one pass over memory.

A tile has LANES columns, the power of two above C. Weights are padded to match, with zeros.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.library import triton_op, wrap_triton

from dehaze_export.kernels.shared import reflect, tiles

BLOCK = 64  # pixels for each program
STAGES = 1  # a pipeline takes the widest MLP past 99 KB of shared memory
CHUNK = 32  # hidden units handled at once


@triton.jit
def _gelu(x: tl.tensor) -> tl.tensor:
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@triton.jit
def _mlp(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    w1_ptr: tl.tensor,
    b1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    b2_ptr: tl.tensor,
    C: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tensor:
    """`GELU([a b c] w1 + b1) w2 + b2`. The 4C-wide tensor lives only in registers."""
    LANES: tl.constexpr = a.shape[1]
    lane = tl.arange(0, LANES)
    total = tl.zeros(a.shape, tl.float32)
    for start in range(0, 4 * C, CHUNK):
        unit = start + tl.arange(0, CHUNK)
        w1 = w1_ptr + lane[:, None] * 4 * C + unit[None, :]
        hidden = tl.dot(a, tl.load(w1))
        hidden = tl.dot(b, tl.load(w1 + LANES * 4 * C), hidden)
        hidden = tl.dot(c, tl.load(w1 + LANES * 8 * C), hidden)
        hidden = _gelu(hidden + tl.load(b1_ptr + unit)[None, :]).to(a.dtype)
        total = tl.dot(hidden, tl.load(w2_ptr + unit[:, None] * LANES + lane[None, :]), total)
    return total + tl.load(b2_ptr + lane)[None, :]


@triton.jit
def merge_kernel(
    scales_ptr: tl.tensor,
    x_ptr: tl.tensor,
    w1_ptr: tl.tensor,
    b1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    b2_ptr: tl.tensor,
    wv_ptr: tl.tensor,
    bv_ptr: tl.tensor,
    out_ptr: tl.tensor,
    value_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    area: tl.int32,
    C: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """`x + mlp(scales)`, with the result's channel sums and the 1x1 of its value branch."""
    area, image = tl.cast(area, tl.int32), tl.program_id(1)
    pixel = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    lane = tl.arange(0, LANES)[None, :]
    valid, first = (pixel < area) & (lane < C), (image * area + pixel) * C
    a = tl.load(scales_ptr + 3 * first + lane, valid, other=0.0)
    b = tl.load(scales_ptr + 3 * first + C + lane, valid, other=0.0)
    c = tl.load(scales_ptr + 3 * first + 2 * C + lane, valid, other=0.0)
    x = tl.load(x_ptr + first + lane, valid, other=0.0)
    total = x + _mlp(a, b, c, w1_ptr, b1_ptr, w2_ptr, b2_ptr, C, CHUNK)
    tl.store(out_ptr + first + lane, total.to(x.dtype), valid)
    sums = tl.sum(tl.where(valid, total, 0.0), 0)[None, :]
    tl.store(sums_ptr + (image * tl.num_programs(0) + tl.program_id(0)) * C + lane, sums, lane < C)
    wv = tl.load(wv_ptr + tl.arange(0, LANES)[:, None] * LANES + lane)
    value = tl.dot(total.to(x.dtype), wv) + tl.load(bv_ptr + lane)
    tl.store(value_ptr + first + lane, value.to(x.dtype), valid)


@triton.jit
def attend_kernel(
    x_ptr: tl.tensor,
    value_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    taps_ptr: tl.tensor,
    wp_ptr: tl.tensor,
    pixel_gate_ptr: tl.tensor,
    w1_ptr: tl.tensor,
    b1_ptr: tl.tensor,
    w2_ptr: tl.tensor,
    b2_ptr: tl.tensor,
    out_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    C: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """The three attentions, then `x + mlp2` of them.

    `gates` is (N, 3, C): the value's gate, and the channel branch's scale and shift. `taps` is the
    value's depthwise 3x3, then its bias. `pixel_gate` is 16 biases, 16 weights and a bias.
    """
    height, width, image = tl.cast(height, tl.int32), tl.cast(width, tl.int32), tl.program_id(1)
    pixel = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    row, column = pixel // width, pixel % width
    lane, unit = tl.arange(0, LANES)[None, :], tl.arange(0, 16)[None, :]
    valid, at = (row < height) & (lane < C), (image * height * width + pixel) * C + lane
    x = tl.load(x_ptr + at, valid, other=0.0)
    value = tl.zeros((BLOCK, LANES), tl.float32) + tl.load(taps_ptr + 9 * LANES + lane)
    for tap in tl.static_range(9):
        line = image * height + reflect(row + tap // 3 - 1, height)
        source = (line * width + reflect(column + tap % 3 - 1, width)) * C + lane
        seen = tl.load(value_ptr + source, valid, other=0.0)
        value += seen * tl.load(taps_ptr + tap * LANES + lane)
    gates = gates_ptr + image * 3 * C + lane
    value *= tl.load(gates, lane < C, other=0.0)
    scaled = x * tl.load(gates + C, lane < C, other=0.0)
    scaled += tl.load(gates + 2 * C, lane < C, other=0.0)
    hidden = tl.dot(x, tl.load(wp_ptr + tl.arange(0, LANES)[:, None] * 16 + unit))
    hidden = _gelu(hidden + tl.load(pixel_gate_ptr + unit)) * tl.load(pixel_gate_ptr + 16 + unit)
    gate = tl.sigmoid(tl.sum(hidden, 1) + tl.load(pixel_gate_ptr + 32))[:, None]
    gated = (tl.where(lane == C, 1.0, x) * gate).to(x.dtype)  # the gate is an input too
    change = _mlp(
        value.to(x.dtype), scaled.to(x.dtype), gated, w1_ptr, b1_ptr, w2_ptr, b2_ptr, C, CHUNK
    )
    tl.store(out_ptr + at, (x + change).to(x.dtype), valid)


@triton_op("dehaze::merge", mutates_args={})
def merge(scales: Tensor, x: Tensor, weights: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    count, height, width, channels = x.shape
    grid = (tiles(height * width, BLOCK), count)
    sums = x.new_empty((count, grid[0], channels), dtype=torch.float32)
    results = torch.empty_like(x), torch.empty_like(x), sums
    sizes = height * width, channels, triton.next_power_of_2(channels), BLOCK, CHUNK
    wrap_triton(merge_kernel)[grid](scales, x, *weights, *results, *sizes, num_stages=STAGES)
    return results


@triton_op("dehaze::attend", mutates_args={})
def attend(x: Tensor, value: Tensor, gates: Tensor, weights: list[Tensor]) -> Tensor:
    count, height, width, channels = x.shape
    grid, out = (tiles(height * width, BLOCK), count), torch.empty_like(x)
    sizes = height, width, channels, triton.next_power_of_2(channels), BLOCK, CHUNK
    wrap_triton(attend_kernel)[grid](x, value, gates, *weights, out, *sizes, num_stages=STAGES)
    return out
