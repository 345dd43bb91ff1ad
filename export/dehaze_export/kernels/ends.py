"""The layers of RRA-Net that read and write the image, whose three channels suit no library.

A cell is 2x2 pixels. The network's full-size tensors are kept as cells of 4 x 16 channels.
"""

import triton
import triton.language as tl
from torch import Tensor
from torch.library import triton_op, wrap_triton

from dehaze_export.kernels.shared import reflect, tiles

HEAD_BLOCK = 128  # cells for each program
TAIL_BLOCK = 128  # columns of cells for each program
TAIL_ROWS = 8  # pixel rows that the tail writes at once


@triton.jit
def head_kernel(
    image_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    branch_ptr: tl.tensor,
    gate_ptr: tl.tensor,
    out_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    ADD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A 5x5 of stride 2 from a padded image of 4 channels to cells. ADD adds `branch * gate`."""
    height, width = tl.cast(height, tl.int32), tl.cast(width, tl.int32)
    image = tl.program_id(1)
    cell = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    inside = cell < height * width
    k, channel = tl.arange(0, 32), tl.arange(0, 64)[None, :]
    pitch = (width + 2) * 8
    corner = (image * (height + 2) + cell // width) * 2 * pitch + cell % width * 8
    total = tl.zeros((BLOCK, 64), tl.float32)
    for row in range(5):
        window = image_ptr + corner + row * pitch + k[None, :]
        values = tl.load(window, inside & (k < 24)[None, :], other=0.0)
        total = tl.dot(values, tl.load(weight_ptr + (row * 32 + k[:, None]) * 64 + channel), total)
    total += tl.load(bias_ptr + channel)
    at = (image * height * width + cell) * 64 + channel
    if ADD:
        total += tl.load(branch_ptr + at, inside) * tl.load(gate_ptr + image * 64 + channel)
    tl.store(out_ptr + at, total.to(out_ptr.dtype.element_ty), inside)


@triton.jit
def tail_kernel(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A reflected 7x7 from cells to an image of 4 channels.

    One row of the product is a column of ROWS x 2 pixels, which share most of what they read.
    """
    height, width = tl.cast(height, tl.int32), tl.cast(width, tl.int32)
    image = tl.program_id(1)
    place = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    top, column = place // width * ROWS, place % width
    k, n = tl.arange(0, 64), tl.arange(0, ROWS * 8)[None, :]
    total = tl.zeros((BLOCK, ROWS * 8), tl.float32)
    for step in range(2 * (ROWS + 6)):
        y = reflect(top + step // 2 - 3, 2 * height)
        x = reflect(2 * column + step % 2 * 4 + k[None, :] // 16 - 3, 2 * width)
        pixel = ((image * height + y // 2) * width + x // 2) * 4 + y % 2 * 2 + x % 2
        at = tl.max_contiguous(tl.multiple_of(pixel * 16 + k[None, :] % 16, (1, 16)), (1, 16))
        kernel = tl.load(weight_ptr + (step * 64 + k[:, None]) * ROWS * 8 + n)
        total = tl.dot(tl.load(x_ptr + at), kernel, total)
    total += tl.load(bias_ptr + n)
    row = top + n // 8
    target = out_ptr + ((image * 2 * height + row) * width + column) * 8 + n % 8
    tl.store(target, total.to(out_ptr.dtype.element_ty), row < 2 * height)


@triton_op("dehaze::head", mutates_args={})
def head(
    padded: Tensor, weight: Tensor, bias: Tensor, branch: Tensor | None, gate: Tensor | None
) -> Tensor:
    """(N, 2H + 4, 2W + 4, 4) to (N, H, W, 64)."""
    count, height, width = padded.shape[0], padded.shape[1] // 2 - 2, padded.shape[2] // 2 - 2
    out, add = padded.new_empty((count, height, width, 64)), branch is not None
    tensors = (padded, weight, bias, *((branch, gate) if add else (padded, padded)), out)
    wrap_triton(head_kernel)[(tiles(height * width, HEAD_BLOCK), count)](
        *tensors, height, width, add, HEAD_BLOCK
    )
    return out


@triton_op("dehaze::tail", mutates_args={})
def tail(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(N, H, W, 64) to (N, 2H, 2W, 4)."""
    count, height, width, _ = x.shape
    out = x.new_empty((count, 2 * height, 2 * width, 4))
    wrap_triton(tail_kernel)[(tiles(tiles(2 * height, TAIL_ROWS) * width, TAIL_BLOCK), count)](
        x, weight, bias, out, height, width, TAIL_ROWS, TAIL_BLOCK
    )
    return out
