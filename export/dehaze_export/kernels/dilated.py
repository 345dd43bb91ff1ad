"""MixDehazeNet's three dilated depthwise convolutions in one pass over memory."""

import triton
import triton.language as tl
from torch import Tensor
from torch.library import triton_op, wrap_triton

from dehaze_export.kernels.shared import reflect, tiles
from dehaze_export.models.mixdehazenet import DILATION

BLOCK = 512  # elements of a row for each program
ROWS = 4  # rows that it writes, a dilation apart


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
    ROWS: tl.constexpr,
) -> None:
    """The 7x7, 5x5 and 3x3 share a dilation, so one set of loads serves all three, and ROWS rows.

    `weight` is (7, 7, 3, C), with the smaller kernels centred. Nothing is padded.
    """
    height, width = tl.cast(height, tl.int32), tl.cast(width, tl.int32)
    element = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    column = element // C
    channel = tl.max_contiguous(tl.multiple_of(element % C, 8), 8)
    top = tl.program_id(1) // STEP * STEP * ROWS + tl.program_id(1) % STEP
    first = tl.program_id(2) * height
    totals = ()  # type: tuple[tl.tensor, ...]
    for scale in tl.static_range(3):
        for _ in tl.static_range(ROWS):
            totals += (tl.load(bias_ptr + scale * C + channel),)
    for j in tl.static_range(7):
        source = reflect(column + (j - 3) * STEP, width) * C + channel
        source = tl.max_contiguous(tl.multiple_of(source, 8), 8)
        values = ()  # type: tuple[tl.tensor, ...]
        for i in tl.static_range(ROWS + 6):
            line = (first + reflect(top + (i - 3) * STEP, height)) * width * C
            values += (tl.load(x_ptr + line + source).to(tl.float32),)
        for i in tl.static_range(7):
            updated = ()  # type: tuple[tl.tensor, ...]
            for scale in tl.static_range(3):
                if (i - scale) * (i + scale - 6) <= 0 and (j - scale) * (j + scale - 6) <= 0:
                    tap = tl.load(weight_ptr + ((i * 7 + j) * 3 + scale) * C + channel)
                    for r in tl.static_range(ROWS):
                        updated += (totals[scale * ROWS + r] + values[i + r] * tap,)
                else:
                    for r in tl.static_range(ROWS):
                        updated += (totals[scale * ROWS + r],)
            totals = updated
    target = tl.max_contiguous(tl.multiple_of(column * 3 * C + channel, 8), 8)
    for r in tl.static_range(ROWS):
        row = top + r * STEP
        for scale in tl.static_range(3):
            tl.store(
                out_ptr + (first + row) * width * 3 * C + scale * C + target,
                totals[scale * ROWS + r].to(out_ptr.dtype.element_ty),
                tl.where(element < width * C, height, 0) > row,
            )


@triton_op("dehaze::dilated", mutates_args={})
def dilated(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(N, H, W, C) to (N, H, W, 3C)."""
    count, height, width, channels = x.shape
    out = x.new_empty((count, height, width, 3 * channels))
    grid = (tiles(width * channels, BLOCK), tiles(height, ROWS * DILATION) * DILATION, count)
    wrap_triton(dilated_kernel)[grid](
        x, weight, bias, out, height, width, channels, DILATION, BLOCK, ROWS
    )
    return out
